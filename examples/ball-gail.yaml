# GAIL with no reward from the game. Record a trained policy first:
#   sparring record results/ppo --env builtin:3DBall --episodes 1 --output ball.demo
#   sparring train examples/ball-gail.yaml --env builtin:3DBall --run-id gail
behaviors:
  3DBall:
    max_steps: 240000
    time_horizon: 1000
    summary_freq: 12000
    hyperparameters: {batch_size: 256, buffer_size: 3072, learning_rate: 0.001, beta: 0.001}
    network_settings: {normalize: true, hidden_units: 64}
    reward_signals:
      gail:
        demo_path: ball.demo
        gamma: 0.98
        strength: 0.1
        network_settings: {normalize: true, hidden_units: 32}
