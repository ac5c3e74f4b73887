"""A training run: collecting, the loop, checkpoints and reports."""
