"""Accelerated acting and gradient steps, and the functions that pick them."""
