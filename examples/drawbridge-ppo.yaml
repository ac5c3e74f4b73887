# builtin:Drawbridge's default settings with PPO in place of POCA, to show what credit after death is worth.
# Compare it with:  sparring train --env builtin:Drawbridge --preset default
behaviors:
  Drawbridge:
    max_steps: 60000
    summary_freq: 5000
    hyperparameters: {batch_size: 256, buffer_size: 1536, learning_rate: 0.002}
    network_settings: {hidden_units: 32}
    reward_signals:
      extrinsic: {gamma: 0.95}
