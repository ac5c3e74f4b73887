"""Vectorised simulations of Unity's example scenes, and two team games of our own."""
