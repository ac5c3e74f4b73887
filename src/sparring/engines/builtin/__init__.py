"""Vectorised simulations of Unity's example scenes, and a few games of our own."""
