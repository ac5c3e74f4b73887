"""What a model's tensors stand for: one JSON object among its metadata, which Unity does not read."""

import json
from dataclasses import replace
from pathlib import Path

import onnx
from pydantic import BaseModel

from sparring.errors import CheckpointError
from sparring.spec import BehaviorSpec, Leaf

KEY = "sparring"
VERSION = 1


class _Versioned(BaseModel):
    version: int


class _Metadata(_Versioned):
    sensors: list[str]  # the name of each obs_i
    one_hots: tuple[Leaf, ...]
    actions: tuple[Leaf, ...]


def write_metadata(model: onnx.ModelProto, spec: BehaviorSpec) -> None:
    names = [sensor.name for sensor in spec.sensors]
    metadata = _Metadata(version=VERSION, sensors=names, one_hots=spec.one_hots, actions=spec.actions)
    model.metadata_props.add(key=KEY, value=json.dumps(metadata.model_dump()))


def read_metadata(path: Path, model: onnx.ModelProto, spec: BehaviorSpec) -> BehaviorSpec | None:
    """`spec`, which the graph gave, with the names and meanings added. None if the model does not hold them."""
    text = next((entry.value for entry in model.metadata_props if entry.key == KEY), None)
    if text is None:
        return None
    damaged = CheckpointError(f"The metadata of {path} is damaged, or is another model's. Export it again.")
    try:
        fields = json.loads(text)
        if (version := _Versioned.model_validate(fields).version) != VERSION:
            raise CheckpointError(
                f"{path} has metadata of version {version}; this Sparring reads {VERSION}. Upgrade it."
            )
        metadata = _Metadata.model_validate(fields)
    except (ValueError, RecursionError) as error:
        raise damaged from error
    if not _describes(metadata, spec):
        raise damaged
    sensors = tuple(
        replace(each, name=name) for each, name in zip(spec.sensors, metadata.sensors, strict=True)
    )
    return replace(spec, sensors=sensors, actions=metadata.actions, one_hots=metadata.one_hots)


def _describes(metadata: _Metadata, spec: BehaviorSpec) -> bool:
    def choices(leaf: Leaf) -> list[float]:
        return [high - low + 1 for low, high in zip(leaf.low, leaf.high, strict=True)]

    if len(metadata.sensors) != len(spec.sensors):
        return False
    if any(len(leaf.low) != len(leaf.high) for leaf in metadata.actions + metadata.one_hots):
        return False
    shapes = {(name, sensor.shape) for name, sensor in zip(metadata.sensors, spec.sensors, strict=True)}
    if any(
        (leaf.name, (sum(choices(leaf)),)) not in shapes or min(choices(leaf), default=1) < 1
        for leaf in metadata.one_hots
    ):
        return False
    continuous = sum(len(leaf.low) for leaf in metadata.actions if not leaf.discrete)
    branches = tuple(size for leaf in metadata.actions if leaf.discrete for size in choices(leaf))
    return not metadata.actions or (continuous, branches) == (spec.continuous, spec.branches)
