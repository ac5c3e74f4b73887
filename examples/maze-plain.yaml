# builtin:Maze's default settings without their curiosity, to show what it is worth.
# Compare it with:  sparring train --env builtin:Maze --preset default
behaviors:
  Maze:
    max_steps: 80000
    summary_freq: 4000
    hyperparameters: {batch_size: 128, buffer_size: 1024, learning_rate: 0.001, beta: 0.01}
    network_settings: {hidden_units: 64}
    reward_signals:
      extrinsic: {gamma: 0.97}
