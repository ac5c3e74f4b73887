"""Optional quicker ways to run the built-in algorithms and networks. PyTorch is the specification of each."""
