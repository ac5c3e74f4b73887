# Each built-in scene's behavior settings, for whatever a config leaves out. --preset default trains with them as
# they are.

# max_steps for the scenes that the auto preset gives to its own learner, which needs fewer.
auto_steps: {3DBall: 12000, 3DBallHard: 30000, Basic: 5000, GridWorld: 80000, Hallway: 500000}

3DBall:
  trainer_type: ppo
  max_steps: 500000
  time_horizon: 1000
  summary_freq: 12000
  hyperparameters: {batch_size: 64, buffer_size: 12000, learning_rate: 0.0003, beta: 0.001, lambd: 0.99}
  network_settings: {normalize: true, hidden_units: 128, num_layers: 2}
  reward_signals:
    extrinsic: {gamma: 0.99}

3DBallHard:
  trainer_type: ppo
  max_steps: 500000
  time_horizon: 1000
  summary_freq: 12000
  hyperparameters: {batch_size: 120, buffer_size: 12000, learning_rate: 0.0003, beta: 0.001, lambd: 0.95}
  network_settings: {normalize: true, hidden_units: 128, num_layers: 2}
  reward_signals:
    extrinsic: {gamma: 0.99}

Basic:
  trainer_type: ppo
  max_steps: 30000
  time_horizon: 3
  summary_freq: 2000
  hyperparameters: {batch_size: 32, buffer_size: 256, learning_rate: 0.0003, beta: 0.005, lambd: 0.95}
  network_settings: {normalize: false, hidden_units: 20, num_layers: 1}
  reward_signals:
    extrinsic: {gamma: 0.9}

GridWorld:
  trainer_type: ppo
  max_steps: 500000
  time_horizon: 5
  summary_freq: 20000
  hyperparameters: {batch_size: 32, buffer_size: 256, learning_rate: 0.0003, beta: 0.005, lambd: 0.95}
  network_settings: {normalize: false, hidden_units: 128, num_layers: 1, vis_encode_type: simple}
  reward_signals:
    extrinsic: {gamma: 0.9}

Hallway:
  trainer_type: ppo
  max_steps: 10000000
  time_horizon: 64
  summary_freq: 10000
  hyperparameters: {batch_size: 128, buffer_size: 1024, learning_rate: 0.0003, beta: 0.03, lambd: 0.95}
  network_settings:
    normalize: false
    hidden_units: 128
    num_layers: 2
    memory: {sequence_length: 64, memory_size: 128}
  reward_signals:
    extrinsic: {gamma: 0.99}

Drawbridge:
  trainer_type: poca
  max_steps: 60000
  summary_freq: 5000
  hyperparameters: {batch_size: 256, buffer_size: 1536, learning_rate: 0.002}
  network_settings: {hidden_units: 32}
  reward_signals:
    extrinsic: {gamma: 0.95}

Sumo:
  trainer_type: ppo
  max_steps: 500000
  summary_freq: 25000
  hyperparameters: {batch_size: 256, buffer_size: 2048, learning_rate: 0.001, beta: 0.001}
  network_settings: {normalize: true, hidden_units: 64}
  self_play: {save_steps: 25000, swap_steps: 2000, window: 20}

Maze:
  trainer_type: ppo
  max_steps: 80000
  summary_freq: 4000
  hyperparameters: {batch_size: 128, buffer_size: 1024, learning_rate: 0.001, beta: 0.01}
  network_settings: {hidden_units: 64}
  reward_signals:
    extrinsic: {gamma: 0.97}
    curiosity:
      gamma: 0.95
      strength: 0.1
      learning_rate: 0.001
      network_settings: {normalize: true, hidden_units: 64, num_layers: 1}
