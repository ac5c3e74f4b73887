# The network and minibatches of Unity's Cooperative Push Block example, with a smaller buffer for a shorter run.
behaviors:
  Teams:
    trainer_type: poca
    max_steps: 30000
    time_horizon: 64
    summary_freq: 5000
    network_settings:
      hidden_units: 256
      num_layers: 2
    hyperparameters:
      batch_size: 1024
      buffer_size: 4096
      beta: 0.01
      learning_rate_schedule: constant
