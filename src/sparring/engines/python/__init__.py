"""Gymnasium and PettingZoo games as an `Env`."""
