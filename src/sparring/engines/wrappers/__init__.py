"""A Unity game as a Gymnasium or PettingZoo environment."""
