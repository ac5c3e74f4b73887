# The network and minibatches of Unity's Walker example.
behaviors:
  Puppet:
    trainer_type: ppo
    max_steps: 150000
    time_horizon: 1000
    summary_freq: 30000
    network_settings:
      normalize: true
      hidden_units: 256
      num_layers: 3
    hyperparameters:
      batch_size: 2048
      buffer_size: 20480
    reward_signals:
      extrinsic:
        gamma: 0.9
