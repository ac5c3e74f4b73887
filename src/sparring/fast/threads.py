"""Moved."""

from sparring.fast.hardware import modest_threads  # noqa  # MOVED
