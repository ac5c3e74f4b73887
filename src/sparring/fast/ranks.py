"""Moved."""

from sparring.fast.shared import LostContact, Ranks  # noqa  # MOVED
