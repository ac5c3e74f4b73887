# Three agents learn to cover three landmarks:
#   sparring train examples/simple-spread.yaml --env pettingzoo:mpe2.simple_spread_v4
env_settings:
  num_envs: 16
default_settings:
  max_steps: 600000
  summary_freq: 20000
  hyperparameters:
    batch_size: 256
    buffer_size: 2400
    learning_rate: 0.001
    num_epoch: 8
  network_settings:
    normalize: true
    hidden_units: 64
  reward_signals:
    extrinsic: {gamma: 0.9, strength: 0.3}
