"""Reward signals: the game's score, curiosity, RND, GAIL and the user's own."""
