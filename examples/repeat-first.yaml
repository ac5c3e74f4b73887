# Memory on a POPGym task:  sparring train examples/repeat-first.yaml --env gym:popgym:popgym-RepeatFirstEasy-v0
env_settings:
  num_envs: 32
default_settings:
  max_steps: 300000
  summary_freq: 10000
  hyperparameters:
    batch_size: 512
    buffer_size: 1600
    learning_rate: 0.003
    num_epoch: 4
    beta: 0.05  # With less, a run can settle on telling only some of the cards apart.
  network_settings:
    hidden_units: 32
    num_layers: 1
    memory: {sequence_length: 64, memory_size: 64}
  reward_signals:
    # Each answer is paid at once, so looking further ahead would only add noise.
    extrinsic: {gamma: 0.5}
