"""Pure functions of arrays: returns, distributions and running moments."""
