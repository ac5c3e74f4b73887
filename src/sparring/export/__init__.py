"""ONNX models that Unity runs."""

import os

# ONNX Runtime reports to Microsoft from the moment it is imported, unless this is set by then.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
