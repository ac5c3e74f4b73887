from sparring.checkpoints.checkpoint import load_replay as load_replay  # MOVED
