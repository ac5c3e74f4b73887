"""Which of a game's sensors and actions are those that a model knows. Results map new indices to old ones."""

import re
from collections.abc import Callable, Hashable, Sequence
from typing import Generic, TypeVar

from sparring.spec import BehaviorSpec, Leaf, Sensor, SensorKind

_Part = TypeVar("_Part", Sensor, Leaf)


class Misfit(Exception):
    """Why a model cannot be carried over, as a sentence."""


def frames(sensor: Sensor) -> int:
    """How many observations Unity has stacked in a vector sensor, the oldest first."""
    stacked = re.match(r"StackingSensor_size([1-9]\d*)_", sensor.name)
    if not stacked or sensor.kind is not SensorKind.VECTOR or sensor.shape[0] % int(stacked[1]):
        return 1
    return int(stacked[1])


def plain_name(part: Sensor | Leaf) -> str:
    """Without the sizes that Unity writes into it, or the place that `UnityGymEnv` adds to tell namesakes apart."""
    return re.sub(r"^StackingSensor_size\d+_|_size\d+|#\d+$", "", part.name)


def is_place(part: Sensor | Leaf) -> bool:
    """Whether its name only says where it stands, as in a `Tuple` or a space that is not nested."""
    return bool(re.fullmatch(r"(observation|action)(\.\d+)*", part.name))


def has_names(spec: BehaviorSpec) -> bool:
    return any(map(plain_name, spec.sensors))


def pair_sensors(old: BehaviorSpec, new: BehaviorSpec) -> dict[int, int]:
    """By name, then by plain name, then by shape."""
    pairs = _Pairs(old.sensors, new.sensors)
    pairs.add(lambda sensor: sensor.name)
    pairs.add(plain_name)
    pairs.add(lambda sensor: (sensor.shape, sensor.layers), in_order=not (has_names(old) and has_names(new)))
    if not has_names(old):
        # A lone vector left over on each side has grown. If it is stacked, nothing says how.
        rest = [each for at, each in enumerate(new.sensors) if at not in pairs.sources]
        if len(rest) == 1 and frames(rest[0]) == 1:
            pairs.add(lambda sensor: sensor.kind)
        if len(pairs.sources) < len(old.sensors):
            raise Misfit(
                "ML-Agents does not save sensors' names, and their shapes do not tell which is which. "
                "Train it briefly on the unchanged game first, which records the names."
            )
    if not pairs.sources:
        raise Misfit("No sensor has the name or the shape of an earlier one.")
    return pairs.sources


def pair_actions(old: BehaviorSpec, new: BehaviorSpec) -> dict[int, int]:
    """Of the specs' `actions`: by name, then by their values, then the only one left of its kind."""
    pairs = _Pairs(old.actions, new.actions)
    pairs.add(lambda leaf: (leaf.name, leaf.discrete))
    pairs.add(lambda leaf: (leaf.discrete, leaf.low, leaf.high), in_order=False)
    pairs.add(lambda leaf: leaf.discrete, in_order=False)
    return pairs.sources


def is_regrouped(old: BehaviorSpec, new: BehaviorSpec) -> bool:
    """Whether the same actions have been split into parts or joined, and one side has no keys to go by."""

    def elements(spec: BehaviorSpec) -> list[tuple[bool, float, float]]:
        leaves = sorted(spec.actions, key=lambda leaf: leaf.discrete)
        return [(leaf.discrete, *ends) for leaf in leaves for ends in zip(leaf.low, leaf.high, strict=True)]

    keyless = all(map(is_place, old.actions)) or all(map(is_place, new.actions))
    return keyless and len(old.actions) != len(new.actions) and elements(old) == elements(new)


def columns(spec: BehaviorSpec, index: int) -> range:
    """The continuous actions, or the branches, that make up one of the spec's `actions`."""
    leaf = spec.actions[index]
    start = sum(len(each.low) for each in spec.actions[:index] if each.discrete == leaf.discrete)
    return range(start, start + len(leaf.low))


def one_hot(spec: BehaviorSpec, sensor: Sensor) -> list[tuple[int, int]]:
    """For each input of a one-hot sensor, the element and the choice that it stands for. Otherwise empty."""
    return [
        (element, choice)
        for leaf in spec.one_hots
        if leaf.name == sensor.name
        for element, (low, high) in enumerate(zip(leaf.low, leaf.high, strict=True))
        for choice in range(int(low), int(high) + 1)
    ]


class _Pairs(Generic[_Part]):
    def __init__(self, old: Sequence[_Part], new: Sequence[_Part]) -> None:
        self._old: Sequence[_Part] = old
        self._new: Sequence[_Part] = new
        self.sources: dict[int, int] = {}

    def add(self, key: Callable[[_Part], Hashable], *, in_order: bool = True) -> None:
        """Pair those left that share a key, if both sides have equally many. Several only `in_order`, or by place."""
        for value in dict.fromkeys(map(key, self._new)):
            now = [at for at, each in enumerate(self._new) if key(each) == value and at not in self.sources]
            then = [at for at, each in enumerate(self._old) if key(each) == value]
            then = [at for at in then if at not in self.sources.values()]
            parts = [self._new[at] for at in now] + [self._old[at] for at in then]
            if len(now) == len(then) > 1 and not in_order and not any(map(is_place, parts)):
                raise Misfit(
                    f"Nothing says which of {[self._new[at].name for at in now]} is which of "
                    f"{[self._old[at].name for at in then]}. Rename one at a time, and resume briefly after each."
                )
            if len(now) == len(then):
                self.sources.update(zip(now, then, strict=True))
