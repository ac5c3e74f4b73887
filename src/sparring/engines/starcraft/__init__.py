"""StarCraft II: the real game, simulations of its mini-games, and the agents that play either."""
