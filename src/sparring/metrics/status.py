from sparring.metrics.run_logs import TrainingStatus as TrainingStatus  # MOVED
