"""ONNX models that Unity runs.

ONNX and its runtime take most of a second to import. What a run needs before it has started the game therefore
imports them only where it uses them.
"""

import os

# ONNX Runtime reports to Microsoft from the moment it is imported, unless this is set by then.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
