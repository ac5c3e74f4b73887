# The settings of StarCraft II's agents, for whatever a config leaves out. With no config, the flat one plays.

flat:
  env_settings:
    starcraft: {agent: flat, attacks: enemies}
  default_settings:
    trainer_type: ppo
    max_steps: 80000
    summary_freq: 7680
    hyperparameters:
      batch_size: 128
      buffer_size: 512
      num_epoch: 1
      learning_rate: 0.003
      beta: 0.003
      lambd: 0.8
      shared_critic: true
    network_settings:
      hidden_units: 64
      num_layers: 1
      convolutions: [{channels: 8, size: 3}, {channels: 8, size: 3}]
    reward_signals:
      extrinsic: {gamma: 0.9}

select_then_move:
  default_settings:
    trainer_type: ppo
    max_steps: 150000
    summary_freq: 7680
    hyperparameters:
      batch_size: 128
      buffer_size: 512
      num_epoch: 1
      learning_rate: 0.003
      beta: 0.02
      lambd: 0.8
      shared_critic: true
    network_settings:
      hidden_units: 64
      num_layers: 1
      convolutions: [{channels: 8, size: 3}, {channels: 16, size: 3, dilation: 2}]
    reward_signals:
      extrinsic: {gamma: 0.8, strength: 0.5}
  behaviors:
    Master:
      hyperparameters: {beta: 0.1}  # With less, it settles on one marine before Sub can steer.
      network_settings:
        convolutions: [{channels: 8, size: 1}]
