"""Tools that judge a trained policy."""
