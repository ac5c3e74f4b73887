# RND in place of curiosity:  sparring train examples/maze-rnd.yaml --env builtin:Maze
behaviors:
  Maze:
    max_steps: 80000
    summary_freq: 4000
    hyperparameters: {batch_size: 128, buffer_size: 1024, learning_rate: 0.001, beta: 0.01}
    network_settings: {hidden_units: 64}
    reward_signals:
      extrinsic: {gamma: 0.97}
      rnd: {gamma: 0.95, strength: 2, learning_rate: 0.0003, network_settings: {hidden_units: 32}}
