# The hyperparameters of Unity's GridWorld example.
behaviors:
  Crane:
    trainer_type: ppo
    max_steps: 30000
    time_horizon: 5
    summary_freq: 5000
    network_settings:
      num_layers: 1
    hyperparameters:
      batch_size: 32
      buffer_size: 256
    reward_signals:
      extrinsic:
        gamma: 0.9
