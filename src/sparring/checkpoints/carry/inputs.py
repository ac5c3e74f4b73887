from sparring.checkpoints.transfer import State  # noqa # MOVED
from sparring.checkpoints.transfer import carry_inputs  # noqa # MOVED
