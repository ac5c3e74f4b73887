# Self-play:  sparring train examples/connect-four.yaml --env pettingzoo:pettingzoo.classic.connect_four_v3
env_settings:
  num_envs: 32
default_settings:
  max_steps: 400000
  summary_freq: 20000
  checkpoint_interval: 50000
  keep_checkpoints: 0
  hyperparameters:
    batch_size: 256
    buffer_size: 2048
    num_epoch: 4
    learning_rate: 0.001
    beta: 0.03
  self_play:
    save_steps: 20000
    swap_steps: 1000
    team_change: 10000
    window: 20
    play_against_latest_model_ratio: 0.2
    favor_hard_opponents: true
