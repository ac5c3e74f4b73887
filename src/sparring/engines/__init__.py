"""Games: Unity, built-in simulations, Gymnasium and PettingZoo."""
