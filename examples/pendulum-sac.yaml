# SAC on a small control task:  sparring train examples/pendulum-sac.yaml --env gym:Pendulum-v1
default_settings:
  trainer_type: sac
  max_steps: 15000
  summary_freq: 1000
  hyperparameters:
    batch_size: 128
    learning_rate: 0.002
    buffer_init_steps: 500
    init_entcoef: 0.2
    tau: 0.02
  network_settings:
    hidden_units: 64
  reward_signals:
    extrinsic: {gamma: 0.98}
