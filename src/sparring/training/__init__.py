"""Training: the `Trainer` that drivers talk to, its parts, and the driver that plays in this process."""
