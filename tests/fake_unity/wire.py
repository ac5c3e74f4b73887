"""Just enough protobuf for the game's side of the protocol."""

import functools
import io
import struct
from typing import NamedTuple
from uuid import UUID

import numpy as np

STATS_CHANNEL = UUID("a1d8f7b7-cec8-50f9-b78b-d3e165a78520")


def _base128(number):
    number %= 1 << 64
    digits = [number >> shift & 127 for shift in range(0, max(number.bit_length(), 1), 7)]
    return bytes([digit + 128 for digit in digits[:-1]] + digits[-1:])


def put(number, value):
    """One field, typed by its value. As in Unity's messages, zeros and empty lists are left out."""
    if isinstance(value, str):
        value = value.encode()
    if isinstance(value, bytes):
        return _base128(8 * number + 2) + _base128(len(value)) + value
    if not value:
        return b""
    if isinstance(value, float):
        return _base128(8 * number + 5) + struct.pack("<f", value)
    if isinstance(value, int):
        return _base128(8 * number) + _base128(value)
    return put(number, b"".join(_base128(int(item)) for item in value))


def message(fields):
    """A message from {field number: value}."""
    return b"".join(put(number, value) for number, value in fields.items())


def _take_number(data, at):
    end = at
    while data[end] >= 128:
        end += 1
    return sum((byte & 127) << 7 * place for place, byte in enumerate(data[at : end + 1])), end + 1


def spans(data):
    """Each field's number, value (an int, or bytes) and end."""
    at = 0
    while at < len(data):
        tag, at = _take_number(data, at)
        number, kind = divmod(tag, 8)
        value, at = _take_number(data, at) if kind in (0, 2) else ({1: 8, 5: 4}[kind], at)
        if kind:
            value, at = data[at : at + value], at + value
        yield number, value, at


def every(data, number):
    """The values of a repeated field."""
    return [value for found, value, _ in spans(data) if found == number]


def get(data, *path, default=b""):
    """The value at a path of field numbers."""
    for number in path:
        if not (values := every(data, number)):
            return default
        data = values[-1]
    return data


def numbers(packed):
    values, at = [], 0
    while at < len(packed):
        value, at = _take_number(packed, at)
        values.append(value)
    return values


def floats(values, name="vector", *, shape=None, properties=None, goal=False):
    """One uncompressed observation, as a field of a record. Join several with `+`."""
    values = np.asarray(values, "<f4")
    shape = values.shape if shape is None else shape
    properties = {1: (1,), 2: (4, 1), 3: (1, 2, 2)}.get(len(shape), ()) if properties is None else properties
    data = put(1, values.tobytes()) if values.size else b""
    return put(13, message({1: shape, 4: data, 6: properties, 7: goal, 8: name}))


@functools.cache
def _around_vector(size):
    marker = b"\xff" * 4 * size
    return floats(np.frombuffer(marker, "<f4")).split(marker)


def vectors(rows):
    """`floats` for each row of a matrix, quickly."""
    before, after = _around_vector(rows.shape[1])
    data, size = rows.astype("<f4").tobytes(), 4 * rows.shape[1]
    return [before + data[at : at + size] + after for at in range(0, len(data), size)]


def png_file(pixels):
    """[3, H, W] uint8 as a PNG file."""
    from PIL import Image  # Most scenes start quicker without it.

    file = io.BytesIO()
    Image.fromarray(np.moveaxis(pixels, 0, -1)).save(file, "PNG")
    return file.getvalue()


def compressed(data, shape, name="camera", *, mapping=(), properties=(1, 2, 2)):
    """One observation of PNG files, as a field of a record."""
    return put(13, message({1: shape, 2: 1, 3: data, 5: mapping, 6: properties, 8: name}))


class Record(NamedTuple):
    """What one agent sends. The rewards are those since its previous record."""

    id: int
    observations: bytes
    reward: float = 0.0
    done: bool = False
    interrupted: bool = False
    forbidden: tuple[bool, ...] = ()
    group: int = 0
    group_reward: float = 0.0


@functools.lru_cache(maxsize=4096)
def _around_observations(size, agent, reward, done, interrupted, forbidden, group, group_reward):
    before = message({7: float(reward), 8: bool(done), 9: bool(interrupted), 10: int(agent), 11: forbidden})
    after = message({14: group, 15: float(group_reward)})
    return b"\x0a" + _base128(len(before) + size + len(after)) + before, after


def record_list(records):
    parts = []
    for agent, observations, *rest in records:
        before, after = _around_observations(len(observations), agent, *rest)
        parts += before, observations, after
    return b"".join(parts)


def read_actions(action_list):
    """[D, continuous size] and [D, branches]. Raises ValueError if the actions differ in size."""
    _, first, size = next(spans(action_list))
    if len(action_list) % size == 0:
        # Actions that differ only in their values are the rows of a matrix.
        rows = np.frombuffer(action_list, np.uint8).reshape(-1, size)
        start, framing = size - len(first), np.ones(size, bool)
        places = {n: slice(start + end - len(value), start + end) for n, value, end in spans(first)}
        for place in places.values():
            framing[place] = False
        continuous, discrete = (rows[:, places.get(number, slice(0))] for number in (6, 7))
        if (rows[:, framing] == rows[0, framing]).all() and (discrete < 128).all():
            return continuous.copy().view("<f4"), discrete.astype(int)
    actions = every(action_list, 1)
    continuous = np.array([np.frombuffer(get(action, 6), "<f4") for action in actions])
    return continuous, np.array([numbers(get(action, 7)) for action in actions], int)


def read_legacy_actions(action_list, continuous_size):
    values = np.array([np.frombuffer(get(action, 1), "<f4") for action in every(action_list, 1)])
    return values[:, :continuous_size], values[:, continuous_size:].astype(int)


def side_message(channel, payload):
    return channel.bytes_le + len(payload).to_bytes(4, "little") + payload


def stat(key, value, aggregation=0):
    """A side-channel message from StatsRecorder."""
    return side_message(
        STATS_CHANNEL, struct.pack(f"<i{len(key)}sfi", len(key), key.encode(), value, aggregation)
    )


def read_side_messages(data):
    stream = io.BytesIO(data)
    while channel := stream.read(16):
        yield UUID(bytes_le=channel), stream.read(int.from_bytes(stream.read(4), "little"))
