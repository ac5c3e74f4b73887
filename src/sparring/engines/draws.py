from sparring.engines.pool import own_draws  # noqa: F401  # MOVED
