"""Learning algorithms, one a file, and the functions that they share."""
