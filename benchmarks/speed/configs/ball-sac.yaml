# The hyperparameters of Unity's 3DBall example for SAC.
behaviors:
  Balance:
    trainer_type: sac
    max_steps: 100000
    time_horizon: 1000
    summary_freq: 12000
    network_settings:
      normalize: true
      hidden_units: 64
    hyperparameters:
      batch_size: 64
      buffer_size: 200000
      steps_per_update: 10
      init_entcoef: 0.5
