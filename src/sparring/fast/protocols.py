"""Moved."""

from sparring.fast.actors import Actor  # noqa  # MOVED
