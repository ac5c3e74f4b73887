"""What a run tells its user: console, live view, TensorBoard and the JSON logs."""
