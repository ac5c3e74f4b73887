"""Just enough of a `.demo` reader to hold the built-in scenes to Unity's recordings."""

import struct
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from tests.reference_data import reference

_HEADER_BYTES = 33


class Recording(NamedTuple):
    """One agent's `T` records, as stored.

    In the two ball recordings `action[t]` answers observation `t`. In Hallway's and GridWorld's it led to it.
    """

    observations: list  # a sensor: [T, *shape] float32
    action: np.ndarray  # [T, action size]; zero where the record has none
    reward: np.ndarray  # [T]
    done: np.ndarray  # [T] bool


def read_demo(name):
    """A recording with uncompressed observations, from the reference data's `unity/demos`."""
    data = reference(f"unity/demos/{name}.demo").read_bytes()
    count = _fields(_chunk(data, 0)[0])[3][0]
    _, at = _chunk(data, _HEADER_BYTES)  # the brain's parameters
    infos, actions = [], []
    for _ in range(count):
        record, at = _chunk(data, at)
        pair = _fields(record)
        infos.append(_fields(pair[1][0]))
        actions.append(_floats(b"".join(pair[2])))
    sensors = zip(*(info[13] for info in infos), strict=True)
    return Recording(
        [np.stack([_observation(message) for message in sensor]) for sensor in sensors],
        np.stack([action if len(action) else np.zeros_like(actions[0]) for action in actions]),
        np.array([sum(info[7]) for info in infos]),
        np.array([any(info[8]) for info in infos]),
    )


def _observation(message):
    fields = _fields(message)
    packed, shape, at = fields[1][0], [], 0
    while at < len(packed):
        size, at = _varint(packed, at)
        shape.append(size)
    return _floats(fields[4][0]).reshape(shape)


def _floats(message):
    """The packed floats in a message's first field."""
    return np.frombuffer(b"".join(_fields(message)[1]), "<f4")


def _fields(message):
    """A protobuf message's values by field number: integers, floats, or bytes."""
    fields, at = defaultdict(list), 0
    while at < len(message):
        tag, at = _varint(message, at)
        if tag & 7 == 5:
            value, at = struct.unpack_from("<f", message, at)[0], at + 4
        else:
            value, at = {0: _varint, 2: _chunk}[tag & 7](message, at)
        fields[tag >> 3].append(value)
    return fields


def _chunk(data, at):
    size, at = _varint(data, at)
    return data[at : at + size], at + size


def _varint(data, at):
    value = shift = 0
    while data[at] & 0x80:
        value |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
    return value | data[at] << shift, at + 1
