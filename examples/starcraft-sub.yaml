# Trains the Sub that starcraft-frozen.yaml loads. It sees only what is near Master's goal, and neither a unit's
# type nor its size, so what it learns of beacons holds for shards.
env_settings:
  env_path: builtin:MoveToBeacon
  starcraft: {screen: 24, layers: [player_relative, selected], focus: 2}

checkpoint_settings:
  run_id: sub

default_settings:
  max_steps: 20000
  summary_freq: 3840
  hyperparameters:
    batch_size: 64
    buffer_size: 256
    num_epoch: 1
    learning_rate: 0.003
    beta: 0.01
    lambd: 0.8
    shared_critic: true
  network_settings:
    hidden_units: 64
    num_layers: 1
    convolutions: [{channels: 8, size: 1}]
  reward_signals:
    extrinsic: {gamma: 0.9}
