"""Writing episodes as Unity's recorder does today."""

import io
import math
from collections.abc import Iterator

import numpy as np
from PIL import Image

from sparring.demos.framing import HEADER_BYTES, VERSION, delimited
from sparring.engines.unity.messages import GOAL, PNG, Brain, DemoHeader, DemoStep, Message
from sparring.spec import BehaviorSpec, Sensor, SensorKind
from sparring.steps import DECIDING, TRUNCATED, Actions, Array, Steps

_NAME_LENGTH = 16
_DIMENSION_PROPERTIES = {SensorKind.VECTOR: (1,), SensorKind.ENTITIES: (4, 1), SensorKind.IMAGE: (1, 2, 2)}


def encode_demo(name: str, spec: BehaviorSpec, steps: Steps, actions: Actions) -> Iterator[bytes]:
    """The pieces of a `.demo` file, in order.

    Args:
        steps: [N] whole episodes, one after another. `agent` must be from 0 to 2**31 - 1.
        actions: [N] what was done after each row. Those of endings are not read.
    """
    ends = steps.ending != DECIDING
    yield _header(name, len(steps), int(ends.sum()), float(steps.reward.sum(dtype=np.float64)))
    yield delimited(_brain(name, spec))
    for row, is_first in enumerate(np.append(True, ends[:-1]).tolist()):
        step = DemoStep()
        _fill_record(step.record, spec, steps, row)
        # A record holds the action that led to it, and zeros if none did.
        for field, values in zip((step.action.continuous, step.action.discrete), actions, strict=True):
            field.extend([0] * values.shape[1] if is_first else values[row - 1].tolist())
        yield delimited(step)


def _header(name: str, records: int, episodes: int, reward: float) -> bytes:
    header = DemoHeader(version=VERSION, steps=records, episodes=episodes, mean_reward=reward / episodes)
    header.name = name[:_NAME_LENGTH]
    while header.ByteSize() >= HEADER_BYTES:  # Large counts and non-ASCII names take more bytes.
        header.name = header.name[:-1]
    return delimited(header).ljust(HEADER_BYTES, b"\0")


def _brain(name: str, spec: BehaviorSpec) -> Message:
    actions = {"continuous": spec.continuous, "branch_count": len(spec.branches), "branches": spec.branches}
    return Brain(key=f"{name}?team=0", action_spec=actions, floats_channels_first=True)


def _fill_record(record: Message, spec: BehaviorSpec, steps: Steps, row: int) -> None:
    record.id = int(steps.agent[row])
    record.reward, record.group_reward = float(steps.reward[row]), float(steps.group_reward[row])
    ending = int(steps.ending[row])
    record.done, record.interrupted = ending != DECIDING, ending == TRUNCATED
    record.forbidden.extend((~steps.masks[row]).tolist())
    for sensor, column in zip(spec.sensors, steps.observations, strict=True):
        _fill_observation(record.observations.add(), sensor, column[row])


def _fill_observation(observation: Message, sensor: Sensor, values: Array) -> None:
    observation.name, observation.purpose = sensor.name, GOAL if sensor.goal else 0
    observation.shape.extend(sensor.shape)
    observation.dimension_properties.extend(_DIMENSION_PROPERTIES[sensor.kind])
    if values.dtype == np.uint8:
        observation.compression = PNG
        observation.png, mapping = _compress(values)
        observation.channel_mapping.extend(mapping)
    else:
        observation.floats.values.extend(values.ravel().tolist())


def _compress(image: Array) -> tuple[bytes, list[int]]:
    """A [C, H, W] image as RGB files back to back, and the channel of each of their planes."""
    channels = len(image)
    spare = 3 * math.ceil(channels / 3) - channels
    mapping = [0, 0, 0] if channels == 1 else [*range(channels), *[-1] * spare]
    planes, files = image[mapping], io.BytesIO()
    planes[np.less(mapping, 0)] = 0
    for start in range(0, len(planes), 3):
        Image.fromarray(planes[start : start + 3].transpose(1, 2, 0)).save(files, "PNG")
    return files.getvalue(), mapping
