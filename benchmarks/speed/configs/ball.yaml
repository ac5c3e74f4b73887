# The hyperparameters of Unity's 3DBall example.
behaviors:
  Balance:
    trainer_type: ppo
    max_steps: 200000
    time_horizon: 1000
    summary_freq: 12000
    network_settings:
      normalize: true
    hyperparameters:
      batch_size: 64
      buffer_size: 12000
      beta: 0.001
      lambd: 0.99
