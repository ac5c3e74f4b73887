from sparring.engines.checks import failure  # noqa: F401  # MOVED
