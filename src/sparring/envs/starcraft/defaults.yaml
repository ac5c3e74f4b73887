# The settings of every StarCraft II behavior, for runs without a config file.

default_settings:
  trainer_type: ppo
  max_steps: 100000
  summary_freq: 9600
  hyperparameters:
    batch_size: 64
    buffer_size: 512
    num_epoch: 1
    learning_rate: 0.003
    beta: 0.001
    lambd: 0.8
    shared_critic: true
  network_settings:
    hidden_units: 64
    num_layers: 1
    convolutions: [{channels: 8, size: 5}, {channels: 16, size: 3}]
  reward_signals:
    extrinsic: {gamma: 0.9}
