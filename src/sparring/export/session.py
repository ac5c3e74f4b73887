"""ONNX Runtime, set up to share a machine with a game."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnxruntime

from sparring.export import unity
from sparring.steps import Array

_FATAL_ONLY = 4  # Errors still arrive as exceptions.


def open_session(model: bytes) -> Any:
    """A quiet session on one thread, which runs the graph as it is written."""
    onnxruntime.disable_telemetry_events()  # Some Windows builds ignore the environment variable.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.log_severity_level = _FATAL_ONLY
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def model_inputs(observations: Sequence[Array], masks: Array, memory: Array) -> dict[str, Array]:
    """A policy's arguments as a model takes them: named, float32, and with no empty ones."""
    inputs = {
        unity.observation_name(index): values / np.float32(255) if values.dtype == np.uint8 else values
        for index, values in enumerate(observations)
    }
    if masks.size:
        inputs[unity.MASKS] = masks
    if memory.size:
        inputs[unity.MEMORY_IN] = memory[:, None]
    return {name: np.ascontiguousarray(values, np.float32) for name, values in inputs.items()}
