# Select-then-move on MoveToBeacon, with a move every 8 game loops: as often as the published agents act.
env_settings:
  env_path: builtin:MoveToBeacon
  starcraft: {step_mul: 4}

default_settings:
  max_steps: 38400
  summary_freq: 3840
  hyperparameters:
    batch_size: 128
    buffer_size: 512
    num_epoch: 1
    learning_rate: 0.002
    beta: 0.001
    lambd: 0.8
    shared_critic: true
  network_settings:
    hidden_units: 64
    num_layers: 1
    convolutions: [{channels: 8, size: 3}, {channels: 8, size: 3}]
  reward_signals:
    extrinsic: {gamma: 0.9}

behaviors:
  Master:  # It has one marine to choose from.
    network_settings:
      convolutions: [{channels: 2, size: 1}]
