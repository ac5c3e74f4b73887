"""Training across processes: workers that play, and learners that share gradient steps."""
