"""The message classes of `protocol.proto`, and how a behavior's spec is read from its first record.

The classes are built at run time from the descriptor set. Generated modules would tie the package to one range
of protobuf versions, and the default pool would clash with other packages' copies of the protocol.
"""

import math
import re
from dataclasses import dataclass
from importlib import resources
from typing import Any, Literal, Self

from google.protobuf import descriptor_pb2, message_factory

from sparring.errors import GameError
from sparring.spec import BehaviorSpec, Sensor

Message = Any  # A type checker cannot see the fields of a class that is built at run time.

PROTOCOL_VERSION = "1.5.0"
CARRY_ON, CLOSING = 200, 400  # Header.status

_descriptors = resources.files("sparring.engines.unity").joinpath("protocol.binpb").read_bytes()
# GetMessages puts the files in a new pool of their own.
_classes: dict[str, Any] = message_factory.GetMessages(
    list(descriptor_pb2.FileDescriptorSet.FromString(_descriptors).file)
)

Envelope = _classes["sparring.unity.Envelope"]
RecordList = _classes["sparring.unity.RecordList"]
ScalarRecordList = _classes["sparring.unity.ScalarRecordList"]
MergedRecordList = _classes["sparring.unity.MergedRecordList"]
ActionList = _classes["sparring.unity.ActionList"]
Capabilities = _classes["sparring.unity.Capabilities"]
Brain = _classes["sparring.unity.Brain"]
DemoHeader = _classes["sparring.unity.DemoHeader"]
DemoStep = _classes["sparring.unity.DemoStep"]
ScalarRecord = _classes["sparring.unity.ScalarRecord"]

MAX_SENSOR_VALUES = 1 << 26  # 4096 x 4096 x 4
MAX_ACTIONS = 1 << 20

PNG = 1  # Observation.compression
GOAL = 1  # Observation.purpose
_CHANNELS_FIRST = {(1, 2, 2): True, (2, 2, 1): False}  # by Observation.dimension_properties
_ENTITY_LIST = (4, 1)


def parse_version(text: str) -> tuple[int, ...]:
    """(3, 0, 0) for "3.0.0-exp.1"; empty if the text does not start with a version."""
    match = re.match(r"(\d{1,9})\.(\d{1,9})\.(\d{1,9})", text)
    return tuple(map(int, match.groups())) if match else ()


def split_key(key: str) -> tuple[str, int]:
    """The behavior name and team in "<name>?team=<number>". Names are free text."""
    match = re.fullmatch(r"(.*)\?team=(-?\d{1,10})", key, re.DOTALL)
    if match and -(2**31) <= int(match[2]) < 2**31:
        return match[1], int(match[2])
    return key, 0


@dataclass(frozen=True)
class ImageOrder:
    """What a record does not tell about its images."""

    shape_channels_first: bool  # for shapes that come without dimension properties
    floats_channels_first: bool

    @classmethod
    def of_package(cls, version: str, floats: Literal["auto", "chw", "hwc"] = "auto") -> Self:
        """Package 3.0.0 turned shapes to [C, H, W], but the floats followed only in 4.0.1."""
        package = parse_version(version)
        return cls(package >= (3,), package >= (4, 0, 1) if floats == "auto" else floats == "chw")


@dataclass(frozen=True)
class WireSensor:
    """A sensor, and the form in which the game sends it."""

    sensor: Sensor
    declared_shape: tuple[int, ...]
    channel_mapping: tuple[int, ...]
    channels_last: bool  # of an uncompressed image's floats

    @property
    def compressed(self) -> bool:
        return self.sensor.dtype == "uint8"

    @property
    def size(self) -> int:
        return math.prod(self.declared_shape)


def read_sensor(behavior: str, observation: Message, order: ImageOrder) -> WireSensor:
    """Describe the sensor that made `observation`, or refuse it."""
    declared = shape = tuple(observation.shape)
    properties = tuple(observation.dimension_properties)
    if problem := _unsupported(declared, properties, observation.compression):
        raise GameError(
            f"Behavior {behavior!r}: sensor {observation.name!r} has shape {list(declared)}. {problem}"
        )
    is_image = len(shape) == 3
    if is_image and not _CHANNELS_FIRST.get(properties, order.shape_channels_first):
        shape = (shape[2], shape[0], shape[1])
    dtype: Literal["float32", "uint8"] = "uint8" if observation.compression == PNG else "float32"
    sensor = Sensor(observation.name, shape, dtype, goal=observation.purpose == GOAL)
    channels_last = is_image and not order.floats_channels_first
    return WireSensor(sensor, declared, tuple(observation.channel_mapping), channels_last)


def read_spec(behavior: str, brain: Message, sensors: list[WireSensor]) -> BehaviorSpec:
    """Join a behavior's sensors to the actions that its Brain message declares."""
    continuous, branches = brain.action_spec.continuous, tuple(brain.action_spec.branches)
    if not continuous and not brain.action_spec.branch_count:
        sizes = tuple(brain.legacy_action_sizes)
        continuous, branches = (sum(sizes[:1]), ()) if brain.legacy_continuous else (0, sizes)
    if continuous < 0 or min(branches, default=1) < 1 or not 0 < continuous + sum(branches) <= MAX_ACTIONS:
        raise GameError(
            f"Behavior {behavior!r} has {continuous} continuous actions and branches {list(branches)}. "
            f"In its Behavior Parameters, give it from 1 to {MAX_ACTIONS:,} actions and no empty branch."
        )
    if not any(wire.size for wire in sensors):
        raise GameError(
            f"Behavior {behavior!r} observes nothing. "
            "Add a sensor, or set the vector observation's Space Size in its Behavior Parameters."
        )
    return BehaviorSpec(tuple(wire.sensor for wire in sensors), continuous, branches)


def check_same_spec(behavior: str, known: BehaviorSpec, other: BehaviorSpec, source: str) -> None:
    """Teams and players share one network. They may name their sensors differently."""
    if known.fits(other) and _forms(known) == _forms(other):
        return
    detail = f"has {other.describe()}, but it first had {known.describe()}"
    if known.fits(other):
        pairs = zip(other.sensors, _forms(known), _forms(other), strict=True)
        name = next(sensor.name for sensor, first, second in pairs if first != second)
        detail = f"has another compression or observation type for sensor {name!r} than it first had"
    raise GameError(
        f"Behavior {behavior!r} in {source} {detail}. "
        "Give all its agents the same sensors and actions, or give those that differ another Behavior Name."
    )


def _forms(spec: BehaviorSpec) -> list[tuple[str, bool]]:
    return [(sensor.dtype, sensor.goal) for sensor in spec.sensors]


def _unsupported(shape: tuple[int, ...], properties: tuple[int, ...], compression: int) -> str | None:
    if len(shape) not in (1, 2, 3) or (len(shape) == 2 and properties != _ENTITY_LIST):
        return "Only vectors, entity lists (BufferSensor) and images can be trained on: send one of those."
    least = 1 if len(shape) == 3 else 0  # A vector or buffer sensor is empty until someone gives it a size.
    if min(shape) < least or max(*shape, math.prod(shape)) > MAX_SENSOR_VALUES:
        return f"Give it from 1 to {MAX_SENSOR_VALUES:,} values."
    if compression and (compression != PNG or len(shape) != 3):
        return "Only images can be compressed, and only as PNG: set its compression type to None."
    return None
