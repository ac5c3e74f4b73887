from sparring.checkpoints.matching import Match  # noqa # MOVED
from sparring.checkpoints.matching import Misfit  # noqa # MOVED
