# MOVED
"""Moved to opponents.py."""

from sparring.selfplay.opponents import Snapshot  # noqa # MOVED
