"""Storing a run: its folder, checkpoints and replay, and starting from them."""
