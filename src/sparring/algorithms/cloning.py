"""Moved."""

from sparring.algorithms.imitation import LOSS  # noqa  # MOVED
