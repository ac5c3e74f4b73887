"""Vectorised simulations of Unity's example scenes."""
