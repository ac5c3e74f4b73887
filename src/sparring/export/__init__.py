"""ONNX models that Unity runs."""
