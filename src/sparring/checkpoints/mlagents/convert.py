from sparring.checkpoints.mlagents_run import TOO_OLD  # noqa # MOVED
from sparring.checkpoints.mlagents_run import checkpoint_fields  # noqa # MOVED
from sparring.checkpoints.mlagents_run import is_theirs  # noqa # MOVED
from sparring.checkpoints.mlagents_run import weights_fit  # noqa # MOVED
