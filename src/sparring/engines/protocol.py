from sparring.engines.base import Env  # noqa: F401  # MOVED
