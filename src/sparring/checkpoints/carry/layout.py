from sparring.checkpoints.transfer import layout  # noqa # MOVED
