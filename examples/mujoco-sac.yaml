# SAC for Gymnasium's MuJoCo tasks:  sparring train examples/mujoco-sac.yaml --env gym:HalfCheetah-v4
env_settings:
  num_envs: 2
default_settings:
  trainer_type: sac
  max_steps: 1000000
  summary_freq: 10000
  hyperparameters:
    batch_size: 128
    buffer_size: 1000000
    learning_rate: 0.001
    buffer_init_steps: 5000
    steps_per_update: 2
    init_entcoef: 0.2
    tau: 0.01
  network_settings:
    normalize: true
