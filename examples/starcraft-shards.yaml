# Master and Sub learn CollectMineralShards together. On a small screen, Sub's convolutions reach further.
env_settings:
  env_path: builtin:CollectMineralShards
  starcraft: {screen: 16}

default_settings:
  max_steps: 250000
  summary_freq: 7680
  hyperparameters:
    batch_size: 64
    buffer_size: 256
    num_epoch: 1
    learning_rate: 0.003
    beta: 0.02
    lambd: 0.8
    shared_critic: true
  network_settings:
    hidden_units: 64
    num_layers: 1
    convolutions: [{channels: 16, size: 3}, {channels: 16, size: 3, dilation: 2}]
  reward_signals:
    extrinsic: {gamma: 0.8, strength: 0.5}

behaviors:
  Master:
    hyperparameters: {beta: 0.1}  # With less, it settles on one marine before Sub can steer.
    network_settings:
      convolutions: [{channels: 8, size: 1}]
