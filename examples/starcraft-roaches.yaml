# The flat agent on DefeatRoaches. Unlike select-then-move, it can order the whole army to attack.
env_settings:
  env_path: builtin:DefeatRoaches
  starcraft: {agent: flat, attacks: enemies, screen: 24}

default_settings:
  max_steps: 200000
  summary_freq: 10000
  hyperparameters:
    batch_size: 128
    buffer_size: 512
    num_epoch: 1
    learning_rate: 0.002
    beta: 0.003
    lambd: 0.9
    shared_critic: true
  network_settings:
    hidden_units: 64
    num_layers: 1
    convolutions: [{channels: 8, size: 3}, {channels: 8, size: 3}]
  reward_signals:
    extrinsic: {gamma: 0.97, strength: 0.1}
