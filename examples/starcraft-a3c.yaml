# Select-then-move on MoveToBeacon, trained by two A3C workers.
env_settings:
  env_path: builtin:MoveToBeacon
  starcraft: {step_mul: 4}

default_settings:
  trainer_type: a3c
  max_steps: 80000
  summary_freq: 7680
  hyperparameters:
    workers: 2
    batch_size: 128
    learning_rate: 0.002
    # Early advantages are tiny, and A3C does not scale them: any entropy bonus would outweigh them.
    beta: 0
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
