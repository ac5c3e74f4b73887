from sparring.engines.base import Forwarding  # noqa: F401  # MOVED
