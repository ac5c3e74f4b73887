"""Reward streams."""
