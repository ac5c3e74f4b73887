"""Searching for hyperparameters. `search.py` alone knows Optuna, and `trial.py` alone trains."""
