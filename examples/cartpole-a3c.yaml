# A3C with two workers:  sparring train examples/cartpole-a3c.yaml --env gym:CartPole-v1
env_settings:
  num_envs: 8
default_settings:
  trainer_type: a3c
  max_steps: 300000
  time_horizon: 1000
  summary_freq: 20000
  hyperparameters:
    batch_size: 128
    learning_rate: 0.002
  network_settings:
    normalize: true
    hidden_units: 64
  reward_signals:
    extrinsic: {strength: 0.1}
