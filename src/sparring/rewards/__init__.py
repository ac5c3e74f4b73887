"""Reward streams, and the curiosity, RND and GAIL models."""
