# Settings under which builtin:3DBall hardly learns, for `sparring sweep` to mend. See docs/sweep.md.
behaviors:
  3DBall:
    max_steps: 100000
    time_horizon: 1000
    hyperparameters: {batch_size: 1024, buffer_size: 20480, learning_rate: 0.00003, beta: 0.03}
    network_settings: {normalize: false}
    reward_signals:
      extrinsic: {gamma: 0.9}
env_settings:
  env_path: builtin:3DBall
