# PPO for Gymnasium's MuJoCo tasks:  sparring train examples/mujoco.yaml --env gym:Hopper-v4
env_settings:
  num_envs: 8
default_settings:
  max_steps: 1000000
  time_horizon: 1000
  summary_freq: 20000
  hyperparameters:
    batch_size: 64
    buffer_size: 2048
    num_epoch: 10
    beta: 0
  network_settings:
    normalize: true
    hidden_units: 64
  reward_signals:
    # Returns run into the hundreds. Scaled down, they are within the critic's reach from the start.
    extrinsic: {strength: 0.05}
behaviors:
  Hopper-v4:  # It has to look further ahead to see a fall coming.
    hyperparameters: {batch_size: 128, buffer_size: 4096, lambd: 0.97}
    reward_signals:
      extrinsic: {gamma: 0.995, strength: 0.03}
