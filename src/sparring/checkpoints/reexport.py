from sparring.checkpoints.archive import export_checkpoints as export_checkpoints  # MOVED
