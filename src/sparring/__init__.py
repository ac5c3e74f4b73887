"""Sparring: reinforcement learning for Unity games, Gymnasium and PettingZoo."""
