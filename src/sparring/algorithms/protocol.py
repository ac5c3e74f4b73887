"""Moved."""

from sparring.algorithms.base import Algorithm as Learner, Metrics  # noqa  # MOVED
