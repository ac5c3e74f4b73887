from sparring.checkpoints.run import as_run as as_run  # MOVED
from sparring.checkpoints.run import untuned as untuned  # MOVED
from sparring.checkpoints.run import untuned_record as untuned_record  # MOVED
