"""One HTML page about some runs: reading their folders, and laying out what is in them."""
