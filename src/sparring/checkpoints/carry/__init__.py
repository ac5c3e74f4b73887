"""Carrying trained weights over to a game whose sensors or actions have changed."""
