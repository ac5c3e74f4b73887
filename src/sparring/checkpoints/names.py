from sparring.checkpoints.folder import file_name as file_name  # MOVED
