"""From an observation space to sensors, and from its values to their columns."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import length_hint
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from sparring.engines.checks import shown
from sparring.engines.python.boards import SMALLEST_PICTURE, board_of_bytes, board_of_choices, board_of_values
from sparring.engines.python.spaces import Keys, choices, described, leaf_name, leaves, nest, pick
from sparring.errors import GameError
from sparring.spec import Leaf, Sensor
from sparring.steps import Array

_log = logging.getLogger(__name__)

MASK_KEY = "action_mask"
_ROUNDING_ERROR = 1e-4  # of a choice that comes as a float
_LARGEST_ONE_HOT = 100_000


class _SensorLeaf(NamedTuple):
    keys: Keys
    shape: tuple[int, ...]  # as the game declares it
    dtype: type  # what the game's values are read as
    sensor: Sensor
    encode: Callable[[Array], Array]  # [N, *shape] to [N, *sensor.shape]
    decode: Callable[[Array], Array] = np.copy  # one row back to the game's values, in any shape
    one_hot: Leaf | None = None


class ObservationReader:
    """Reads one observation space. Every array it returns is new."""

    def __init__(self, behavior: str, space: Space[Any]) -> None:
        self._behavior, self._space = behavior, space
        self.holds_mask = isinstance(space, spaces.Dict) and MASK_KEY in space.spaces
        self._leaves: list[_SensorLeaf] = []
        for keys, leaf in leaves(space):
            if keys and _is_instruction(leaf):
                name = leaf_name(keys, "observation")
                _log.warning("%r of %r is text, which a network cannot read. It is left out.", name, behavior)
            elif keys[:1] != (MASK_KEY,):
                self._leaves.append(_plan(behavior, keys, leaf))
        if not any(all(leaf.sensor.shape) for leaf in self._leaves):
            raise GameError(f"{behavior!r} observes nothing: its observation space is {space}. Add an entry.")
        self.sensors = tuple(leaf.sensor for leaf in self._leaves)
        self.one_hots = tuple(leaf.one_hot for leaf in self._leaves if leaf.one_hot)
        self._known_bytes: set[Keys] = set()  # the byte images that are known not to run from 0 to 1

    def mask_in(self, observation: Any) -> Any:
        """The entry that the space declares if it `holds_mask`."""
        try:
            return observation[MASK_KEY]
        except (LookupError, TypeError):
            raise GameError(
                f"The entry {MASK_KEY!r} of {self._behavior!r} is missing from an observation, which was "
                f"{shown(observation)}. Return it every time."
            ) from None

    def from_rows(self, observations: Sequence[Any]) -> list[Array]:
        """One [N, *sensor.shape] array a sensor, from N observations."""
        return [
            self._encode(leaf, [self._pick(row, leaf) for row in observations] if leaf.keys else observations)
            for leaf in self._leaves
        ]

    def from_batch(self, batch: Any, count: int) -> list[Array]:
        """The same, from the observation of a vector environment of `count` games."""
        columns = [self._pick(batch, leaf) for leaf in self._leaves]
        for leaf, rows in zip(self._leaves, columns, strict=True):
            if length_hint(rows) != count or isinstance(rows, Mapping):
                raise self._refusal(
                    leaf, f"sent {shown(rows)}", f"Return {count} rows, one a sub-environment."
                )
        return [self._encode(leaf, rows) for leaf, rows in zip(self._leaves, columns, strict=True)]

    def to_row(self, sensors: Sequence[Array], mask: Array) -> Any:
        """The inverse of `from_rows`, for one row. Any mask in it is flat, and any text None."""
        pairs = zip(self._leaves, sensors, strict=True)
        values = {leaf.keys: leaf.decode(row).reshape(leaf.shape) for leaf, row in pairs}
        cast = (
            values[keys].astype(part.dtype)[()] if keys in values else None
            for keys, part in leaves(self._space)
        )
        observation = nest(self._space, cast)
        return observation | {MASK_KEY: mask.astype(np.int8)} if self.holds_mask else observation

    def _pick(self, observation: Any, leaf: _SensorLeaf) -> Any:
        try:
            return pick(observation, leaf.keys)
        except (LookupError, TypeError):
            fault = f"is missing from an observation, which was {shown(observation)}"
            raise self._refusal(leaf, fault, "Return it every time.") from None

    def _encode(self, leaf: _SensorLeaf, rows: Sequence[Any]) -> Array:
        try:
            values = self._read(leaf, rows)
            if values.shape[1:] == leaf.shape:
                return leaf.encode(values)
        except (ValueError, TypeError, OverflowError):
            pass
        # Rare, so the rows are gone through again to find the one at fault.
        return np.concatenate([self._encode_one(leaf, row) for row in rows])

    def _encode_one(self, leaf: _SensorLeaf, row: Any) -> Array:
        sent = "None"
        try:
            if row is not None:
                values = self._read(leaf, [row])
                if values.size == 1 == math.prod(leaf.shape):  # `3` for `[3]` is harmless.
                    values = values.reshape(1, *leaf.shape)
                if values.shape[1:] == leaf.shape:
                    return leaf.encode(values)
                sent = f"shape {list(values.shape[1:])}"
        except (ValueError, TypeError, OverflowError) as error:
            remedy = "Return numbers that lie in the observation space."
            raise self._refusal(leaf, f"has an unusable value, {shown(row)}: {error}", remedy) from None
        raise self._refusal(
            leaf,
            f"sent {sent}, but the observation space declares shape {list(leaf.shape)}",
            "A sensor keeps one shape: pad what varies to a fixed size, and declare that size.",
        )

    def _read(self, leaf: _SensorLeaf, rows: Sequence[Any]) -> Array:
        """A new array. A plain cast would turn None into NaN, choice 1.5 into 1, and pixels below 1 into black."""
        values = np.array(rows)
        if values.dtype.kind in "OSU":
            if any(each is None for each in values.flat):
                raise ValueError("it holds None")
            values = values.astype(float)
        if values.dtype.kind not in "biuf":
            raise ValueError("it is not made of real numbers")
        if leaf.dtype is np.int64 and values.dtype.kind == "f":
            if not (np.abs(values - np.rint(values)) < _ROUNDING_ERROR).all():
                raise ValueError("a choice is a whole number")
            values = np.rint(values)
        if leaf.dtype is np.uint8 and values.dtype != np.uint8:
            self._check_pixels(leaf, values)
        return values.astype(leaf.dtype, copy=False)

    def _check_pixels(self, leaf: _SensorLeaf, values: Array) -> None:
        lowest, highest = values.min(), values.max()
        if highest > 1:
            self._known_bytes.add(leaf.keys)
        if not (lowest > -1 and highest < 256) or (leaf.keys not in self._known_bytes and (values % 1).any()):
            raise ValueError(
                f"its pixels run from {lowest:g} to {highest:g}, but it declares bytes from 0 to 255"
            )

    def _refusal(self, leaf: _SensorLeaf, fault: str, remedy: str) -> GameError:
        return GameError(f"Sensor {leaf.sensor.name!r} of {self._behavior!r} {fault}. {remedy}")


def _is_instruction(space: Space[Any]) -> bool:
    """Whether it is a library's own kind of text, as MiniGrid's mission is: its games have one, needed or not."""
    return space.dtype is not None and space.dtype.kind == "U" and not isinstance(space, spaces.Text)


def _plan(behavior: str, keys: Keys, space: Space[Any]) -> _SensorLeaf:
    name = leaf_name(keys, "observation")
    if isinstance(space, spaces.Box) and (image := _plan_image(name, keys, space)):
        return image
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        sensor = Sensor(name, (math.prod(space.shape),), board=board_of_values(space))
        return _SensorLeaf(keys, space.shape, np.float32, sensor, _flatten)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts, starts = choices(space)
        if (size := sum(counts.tolist())) > _LARGEST_ONE_HOT:
            raise GameError(
                f"Sensor {name!r} of {behavior!r} has {size:,} choices, and each would be an input of the "
                f"network; the limit is {_LARGEST_ONE_HOT:,}. Declare a Box if its values are quantities."
            )
        encode, decode = partial(_one_hot, counts, starts), partial(_from_one_hot, counts, starts)
        one_hot = described(name, space, starts, starts + counts - 1)
        sensor = Sensor(name, (size,), board=board_of_choices(space))
        return _SensorLeaf(keys, space.shape or (), np.int64, sensor, encode, decode, one_hot)
    raise GameError(
        f"Sensor {name!r} of {behavior!r} is a {type(space).__name__} space, which a network cannot read. "
        "Use Box, Discrete, MultiDiscrete or MultiBinary, alone or in a Dict or Tuple: drop the sensor with "
        "gymnasium.wrappers.FilterObservation, or give it a fixed size with TransformObservation."
    )


def _plan_image(name: str, keys: Keys, box: spaces.Box) -> _SensorLeaf | None:
    """How to read `box` as an image, or None if it is not one."""
    if not 2 <= len(box.shape) <= 4 or not math.prod(box.shape):
        return None
    channels_last = len(box.shape) > 2 and box.shape[-1] <= box.shape[-3]
    height, width = box.shape[-3:-1] if channels_last else box.shape[-2:]
    shape = (math.prod(box.shape) // (height * width), height, width)
    lowest, highest = float(box.low.min()), float(box.high.max())
    decode = partial(_from_planes, box.shape, channels_last)
    if box.dtype == np.uint8 and highest == 255:
        encode = partial(_planes, shape, channels_last)
        sensor = Sensor(name, shape, "uint8", board=board_of_bytes(shape))
        return _SensorLeaf(keys, box.shape, np.uint8, sensor, encode, decode)
    if lowest == 0 and highest in (1, 255) and min(height, width) >= SMALLEST_PICTURE:
        encode = partial(_scaled_planes, shape, channels_last, highest)
        return _SensorLeaf(
            keys, box.shape, np.float32, Sensor(name, shape), encode, lambda row: highest * decode(row)
        )
    return None


def _flatten(values: Array) -> Array:
    return values if values.ndim == 2 else values.reshape(len(values), math.prod(values.shape[1:]))


def _planes(shape: tuple[int, ...], channels_last: bool, pixels: Array) -> Array:
    """[N, C, H, W]. Stacked frames become further channels."""
    if channels_last:
        pixels = np.ascontiguousarray(np.moveaxis(pixels, -1, -3))
    return pixels.reshape(len(pixels), *shape)


def _from_planes(shape: tuple[int, ...], channels_last: bool, planes: Array) -> Array:
    if not channels_last:
        return planes
    return np.moveaxis(planes.reshape(*shape[:-3], shape[-1], *shape[-3:-1]), -3, -1)


def _scaled_planes(shape: tuple[int, ...], channels_last: bool, white: float, pixels: Array) -> Array:
    return _planes(shape, channels_last, pixels / np.float32(white))


def _one_hot(counts: Array, starts: Array, values: Array) -> Array:
    index = values.reshape(len(values), -1) - starts  # [N, K]
    if np.count_nonzero(outside := (index < 0) | (index >= counts)):
        raise ValueError(f"{(index + starts)[outside][0]} is not one of its choices")
    hot = np.zeros((len(values), counts.sum()), np.float32)
    hot[np.arange(len(values))[:, None], index + (counts.cumsum() - counts)] = 1
    return hot


def _from_one_hot(counts: Array, starts: Array, hot: Array) -> Array:
    return hot.nonzero()[0] - (counts.cumsum() - counts) + starts
