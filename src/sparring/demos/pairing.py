from sparring.demos.recording import arrange  # noqa # MOVED
from sparring.demos.recording import detect_pairing  # noqa # MOVED
