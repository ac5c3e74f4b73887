from sparring.checkpoints.transfer import carry_actions  # noqa # MOVED
