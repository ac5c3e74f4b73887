# Master learns CollectMineralShards over a frozen Sub from MoveToBeacon. Train starcraft-sub.yaml first.
env_settings:
  env_path: builtin:CollectMineralShards
  starcraft: {screen: 24, layers: [player_relative, selected], step_mul: 4}

behaviors:
  Master:
    max_steps: 200000
    summary_freq: 7680
    hyperparameters:
      batch_size: 128
      buffer_size: 512
      num_epoch: 1
      learning_rate: 0.003
      beta: 0.02
      lambd: 0.9
      shared_critic: true
    network_settings:
      hidden_units: 64
      num_layers: 1
      convolutions: [{channels: 16, size: 1}]
    reward_signals:
      extrinsic: {gamma: 0.9, strength: 0.5}
  Sub:
    frozen: true
    init_path: results/sub/Sub/checkpoint.pt
    hyperparameters: {shared_critic: true}
    network_settings:
      deterministic: true  # Sampling, it would turn to another shard at every move.
      hidden_units: 64
      num_layers: 1
      convolutions: [{channels: 8, size: 1}]
