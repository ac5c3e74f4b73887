"""Pure functions of arrays: returns, losses, distributions and running moments."""
