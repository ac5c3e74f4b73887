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
