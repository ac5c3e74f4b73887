"""Trajectories as a linked table, and the ways to index it."""
