"""Moved."""

from sparring.algorithms.base import describe_tuning  # noqa  # MOVED
