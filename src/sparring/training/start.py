from sparring.checkpoints.run import Run as Run  # MOVED
from sparring.training.behavior import seed_behavior as seed_behavior  # MOVED
