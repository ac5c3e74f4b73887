"""Which of a game's sensors and actions a model was trained on. A pairing maps new indices to old ones."""

import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, Self, TypeVar

from sparring.spec import BehaviorSpec, Leaf, Sensor, SensorKind

_Part = TypeVar("_Part", Sensor, Leaf)


class Misfit(Exception):
    """Why a model cannot be carried over, as a sentence."""


@dataclass(frozen=True)
class Match:
    """An `old` spec beside the game's `new` one."""

    old: BehaviorSpec
    new: BehaviorSpec
    sources: dict[int, int]  # for each new sensor that was there before, its old index

    @classmethod
    def between(cls, old: BehaviorSpec, new: BehaviorSpec) -> Self:
        """Raises `Misfit` where keeping the weights would mean guessing."""
        match = cls(old, new, pair_sensors(old, new))
        for now, then in match.sources.items():
            _check_sensor(old.sensors[then], new.sensors[now])
            if old.actions and new.actions:  # Both come from Python games' spaces.
                _check_choices(old, old.sensors[then], new, new.sensors[now])
        if not match.same_actions:
            _check_actions(old, new)
        if old.actions and new.actions and not is_regrouped(old, new):
            _check_action_places(old, new)
        if (old.screen and old.screen.layers) != (new.screen and new.screen.layers):
            raise Misfit("Feature layers cannot be added or removed.")
        return match

    @property
    def same_sensors(self) -> bool:
        """Whether each input is where it was. Names may differ."""
        shapes = [[sensor.shape for sensor in spec.sensors] for spec in (self.old, self.new)]
        return shapes[0] == shapes[1] and self.sources == {index: index for index in range(len(shapes[0]))}

    @property
    def same_actions(self) -> bool:
        return replace(self.old, sensors=()) == replace(self.new, sensors=())

    @property
    def same_meaning(self) -> bool:
        """Whether nothing has moved, been renamed, or got other bounds or another form."""
        names = [[sensor.name for sensor in spec.sensors if sensor.name] for spec in (self.old, self.new)]
        renamed = all(names) and names[0] != names[1]
        forms = [(len(spec.actions), len(spec.one_hots)) for spec in (self.old, self.new) if spec.actions]
        changed = renamed or len(set(forms)) > 1 or self._changed_actions()
        return self.same_sensors and self.same_actions and not changed

    def table(self) -> str:
        """A line for each sensor and action head: what it was, what it is, and what became of its weights."""
        rows = [("", "was", "is", "weights"), *self._sensor_rows(), *self._action_rows()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join(f"  {'  '.join(map(str.ljust, row, widths))}".rstrip() for row in rows)

    def _sensor_rows(self) -> list[tuple[str, str, str, str]]:
        rows, had_entities = [], any(each.kind is SensorKind.ENTITIES for each in self.old.sensors)
        for index, now in enumerate(self.new.sensors):
            if index in self.sources:
                then = self.old.sensors[self.sources[index]]
                rows.append(("sensor", then.describe(), now.describe(), _outcome(then, now)))
            elif now.kind is SensorKind.ENTITIES and had_entities:
                outcome = "new and random; its entities join the attention, so actions change"
                rows.append(("sensor", "-", now.describe(), outcome))
            else:
                rows.append(("sensor", "-", now.describe(), "new, at zero weight"))
        gone = [each for index, each in enumerate(self.old.sensors) if index not in self.sources.values()]
        return rows + [("sensor", each.describe(), "-", "dropped, so actions change") for each in gone]

    def _action_rows(self) -> list[tuple[str, str, str, str]]:
        rows, old, new = [], self.old, self.new
        if new.continuous:
            outcome = "kept" if old.continuous == new.continuous else "the new ones, at the end, stay near 0"
            rows.append(("continuous", str(old.continuous), str(new.continuous), outcome))
        for branch, size in enumerate(new.branches):
            if branch >= len(old.branches):
                rows.append((f"branch {branch}", "-", str(size), "new; all but choice 0 are improbable"))
            else:
                outcome = (
                    "kept" if old.branches[branch] == size else "kept; the new last choices are improbable"
                )
                rows.append((f"branch {branch}", str(old.branches[branch]), str(size), outcome))
        for then, now in self._changed_actions():
            outcome = "kept" if then.same_values(now) else "kept, and stand for the new values"
            rows.append(("action", then.describe(), now.describe(), outcome))
        return rows

    def _changed_actions(self) -> list[tuple[Leaf, Leaf]]:
        sources = pair_actions(self.old, self.new).items()
        pairs = [(self.old.actions[then], self.new.actions[now]) for now, then in sources]
        return [(then, now) for then, now in pairs if then.name != now.name or not then.same_values(now)]


def _check_sensor(then: Sensor, now: Sensor) -> None:
    if (then.shape, then.layers) == (now.shape, now.layers) or not all(then.shape):
        return
    if then.kind is not now.kind or now.kind in (SensorKind.IMAGE, SensorKind.LAYERS):
        raise Misfit(
            f"The weights of sensor {now.name!r} cannot read its new form. Under another name, it would start afresh."
        )
    if not all(now.shape) or _frame_size(now) < _frame_size(then) or frames(now) < frames(then):
        raise Misfit(
            f"Sensor {now.name!r} has lost values, and nothing says which. Send zeros in their place."
        )


def _check_choices(old: BehaviorSpec, then: Sensor, new: BehaviorSpec, now: Sensor) -> None:
    """A one-hot sensor may gain inputs at its end only. A Box of its shape may be the same one-hot, flattened."""
    had, has = one_hot(old, then), one_hot(new, now)
    flattened = then.shape == now.shape and not (had and has)
    if not flattened and (had != has[: len(had)] or (has and not had)):
        raise Misfit(
            f"The inputs of sensor {now.name!r} stand for other choices than they did. Under another name and "
            "with another size, it would start afresh."
        )


def _frame_size(sensor: Sensor) -> int:
    return sensor.shape[-1] // frames(sensor)


def _check_actions(old: BehaviorSpec, new: BehaviorSpec) -> None:
    if old.spatial or new.spatial or old.arguments or new.arguments:
        raise Misfit("Actions that point at the screen or take arguments cannot change.")
    sizes = zip((old.continuous, *old.branches), (new.continuous, *new.branches), strict=False)
    if len(new.branches) < len(old.branches) or any(now < then for then, now in sizes):
        raise Misfit("Actions have been removed, and nothing says which. Keep them, and mask or ignore them.")


def _check_action_places(old: BehaviorSpec, new: BehaviorSpec) -> None:
    """Heads grow at their ends only, so each part of a Python game's action must start where it did."""
    places = {then: columns(new, now) for now, then in pair_actions(old, new).items()}
    for index, leaf in enumerate(old.actions):
        was = columns(old, index)
        if index not in places or places[index].start != was.start or len(places[index]) < len(was):
            had, has = ([each.name for each in spec.actions] for spec in (old, new))
            raise Misfit(
                f"The action {leaf.name!r} has gone, shrunk or moved: the actions were {had} and are {has}. Keep "
                "the old ones first and in their order, which a Dict does if it is given a list of pairs."
            )


def _outcome(then: Sensor, now: Sensor) -> str:
    if all(now.shape) and not all(then.shape):
        return "new, since it was empty"
    if then.shape[-1] == now.shape[-1]:
        return "kept"
    if frames(now) > 1:
        return "kept for the newest frames and the first values of each; the rest at zero weight"
    return f"kept for the first {then.shape[-1]} values; the rest at zero weight"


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
    """Pairs sensors or actions by one key after another."""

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
