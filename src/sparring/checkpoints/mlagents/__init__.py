"""Reading the checkpoints and results folders of ML-Agents."""
