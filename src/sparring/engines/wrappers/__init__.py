"""Games in Gymnasium's terms: Unity as a Gymnasium or PettingZoo environment, and any game for a user's function."""
