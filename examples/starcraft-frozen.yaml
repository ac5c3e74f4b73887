# Master learns which shard to go for, over a frozen Sub from MoveToBeacon. Train starcraft-sub.yaml first.
env_settings:
  env_path: builtin:CollectMineralShards
  starcraft: {screen: 24, layers: [player_relative, selected], focus: 1, step_mul: 4}

behaviors:
  Master:
    max_steps: 50000
    summary_freq: 3840
    hyperparameters:
      batch_size: 64
      buffer_size: 256
      num_epoch: 1
      learning_rate: 0.003
      beta: 0.005
      lambd: 0.8
      shared_critic: true
    network_settings:
      hidden_units: 64
      num_layers: 1
      convolutions: [{channels: 8, size: 3}, {channels: 8, size: 3, dilation: 2}, {channels: 8, size: 3, dilation: 4}]
    reward_signals:
      extrinsic: {gamma: 0.8, strength: 0.5}
  Sub:
    frozen: true
    init_path: results/sub/Sub/checkpoint.pt
    hyperparameters: {shared_critic: true}
    network_settings:
      deterministic: true
      hidden_units: 64
      num_layers: 1
      convolutions: [{channels: 8, size: 1}]
