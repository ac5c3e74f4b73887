"""What an ML-Agents checkpoint does not say itself, from the files around it. Any of them may be missing."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from sparring.checkpoints.folder import NEWEST_CHECKPOINT, RunFolder
from sparring.config.behavior import BehaviorSettings
from sparring.config.validation import validate
from sparring.config.yaml_file import read_yaml
from sparring.errors import ConfigError
from sparring.export.unity import observation_name
from sparring.spec import Sensor


def behavior_name(checkpoint: Path) -> str:
    if checkpoint.name == NEWEST_CHECKPOINT:
        return checkpoint.absolute().parent.name
    return re.sub(r"-\d+$", "", checkpoint.stem)


def configured(checkpoint: Path) -> BehaviorSettings | None:
    """The behavior's settings in its run's configuration.yaml, which ML-Agents writes only at exit."""
    for folder in checkpoint.absolute().parents[:2]:
        try:
            values = read_yaml(RunFolder(folder).configuration).values
        except ConfigError:
            continue
        listed = values.get("behaviors")
        own = listed.get(behavior_name(checkpoint)) if isinstance(listed, dict) else None
        if written := own or values.get("default_settings"):
            return validate(BehaviorSettings, written).section
    return None


def status(checkpoint: Path) -> dict[str, dict[str, Any]]:
    """The sections of the run's training_status.json, by behavior or parameter."""
    try:
        path = RunFolder(checkpoint.absolute().parent.parent).logs / "training_status.json"
        return {name: dict(section) for name, section in json.loads(path.read_bytes()).items()}
    except (OSError, ValueError, TypeError, AttributeError, RecursionError):
        return {}


def exported_sensors(checkpoint: Path) -> Iterator[tuple[Sensor, ...]]:
    """The sensors of each model of this behavior, the likeliest first. A model does not name them."""
    name, folder = behavior_name(checkpoint), checkpoint.absolute().parent
    numbered = (path for path in folder.glob("*.onnx") if behavior_name(path) == name)
    newest_first = sorted(numbered, key=lambda path: (len(path.name), path.name), reverse=True)
    for path in (checkpoint.with_suffix(".onnx"), *newest_first, folder.parent / f"{name}.onnx"):
        try:
            graph = onnx.load_model_from_string(path.read_bytes()).graph
        except (OSError, DecodeError):
            continue
        axes = {value.name: value.type.tensor_type.shape.dim[1:] for value in graph.input}
        goals = _goal_inputs(graph)
        sensors: list[Sensor] = []
        while (key := observation_name(len(sensors))) in axes:
            sensors.append(Sensor("", tuple(axis.dim_value for axis in axes[key]), goal=key in goals))
        yield tuple(sensors)


def _goal_inputs(graph: onnx.GraphProto) -> set[str]:
    """Everything that flows into the first layer of the network that generates weights from goals."""
    found: set[str] = set()
    for node in reversed(graph.node):
        if found.intersection(node.output) or any(name.endswith("hypernet.0.weight") for name in node.input):
            found.update(node.input)
    return found
