# Self-play:  sparring train examples/tic-tac-toe.yaml --env pettingzoo:pettingzoo.classic.tictactoe_v3
env_settings:
  num_envs: 32
default_settings:
  max_steps: 300000
  summary_freq: 20000
  hyperparameters:
    batch_size: 128
    buffer_size: 1024
    num_epoch: 4
    learning_rate: 0.002
    # A policy that settles early never meets the positions that a careless opponent makes.
    beta: 0.1
  self_play:
    save_steps: 10000
    swap_steps: 200
    # One team always moves first, so each must have many turns.
    team_change: 2000
    window: 30
    play_against_latest_model_ratio: 0.3
