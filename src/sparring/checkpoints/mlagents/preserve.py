from sparring.checkpoints.mlagents_run import preserve_their_run  # noqa # MOVED
