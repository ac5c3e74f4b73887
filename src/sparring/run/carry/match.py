"""Which of a game's sensors and actions a checkpoint was trained on."""

import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Self

from sparring.spec import BehaviorSpec, Sensor, SensorKind


class Misfit(Exception):
    """Why training cannot be carried over, as a sentence."""


@dataclass(frozen=True)
class Match:
    """An `old` spec beside the game's `new` one."""

    old: BehaviorSpec
    new: BehaviorSpec
    sources: dict[int, int]  # for each new sensor that was there before, its old index

    @classmethod
    def between(cls, old: BehaviorSpec, new: BehaviorSpec) -> Self:
        """Raises `Misfit` where keeping the weights would mean guessing."""
        match = cls(old, new, _pair_sensors(old, new))
        for now, then in match.sources.items():
            _check_sensor(old.sensors[then], new.sensors[now])
        if not match.same_actions:
            _check_actions(old, new)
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
                rows.append(("sensor", then.describe(), now.describe(), _fate(then, now)))
            elif now.kind is SensorKind.ENTITIES and had_entities:
                fate = "new and random; its entities join the attention, so actions change"
                rows.append(("sensor", "-", now.describe(), fate))
            else:
                rows.append(("sensor", "-", now.describe(), "new, at zero weight"))
        gone = [each for index, each in enumerate(self.old.sensors) if index not in self.sources.values()]
        return rows + [("sensor", each.describe(), "-", "dropped, so actions change") for each in gone]

    def _action_rows(self) -> list[tuple[str, str, str, str]]:
        rows, old, new = [], self.old, self.new
        if new.continuous:
            fate = "kept" if old.continuous == new.continuous else "the new ones, at the end, stay near 0"
            rows.append(("continuous", str(old.continuous), str(new.continuous), fate))
        for branch, size in enumerate(new.branches):
            if branch >= len(old.branches):
                rows.append((f"branch {branch}", "-", str(size), "new; all but choice 0 are improbable"))
            else:
                fate = "kept" if old.branches[branch] == size else "kept; the new last choices are improbable"
                rows.append((f"branch {branch}", str(old.branches[branch]), str(size), fate))
        return rows


def frames(sensor: Sensor) -> int:
    """How many observations Unity has stacked in a vector sensor, the oldest first."""
    stacked = re.match(r"StackingSensor_size([1-9]\d*)_", sensor.name)
    if not stacked or sensor.kind is not SensorKind.VECTOR or sensor.shape[0] % int(stacked[1]):
        return 1
    return int(stacked[1])


def _pair_sensors(old: BehaviorSpec, new: BehaviorSpec) -> dict[int, int]:
    sources: dict[int, int] = {}

    def pair_by(key: Callable[[Sensor], Hashable]) -> None:
        """Pair, in order, those left over that share a key, if both sides have equally many."""
        for value in set(map(key, new.sensors)):
            now = [at for at, each in enumerate(new.sensors) if key(each) == value and at not in sources]
            then = [at for at, each in enumerate(old.sensors) if key(each) == value]
            then = [at for at in then if at not in sources.values()]
            if len(now) == len(then):
                sources.update(zip(now, then, strict=True))

    pair_by(lambda sensor: sensor.name)
    # Unity writes sizes into names: VectorSensor_size8, StackingSensor_size3_VectorSensor_size8.
    pair_by(lambda sensor: re.sub(r"^StackingSensor_size\d+_|_size\d+", "", sensor.name))
    pair_by(lambda sensor: (sensor.shape, sensor.layers))
    nameless = not any(sensor.name for sensor in old.sensors)
    if nameless:  # A lone vector left over on each side has grown. If it is stacked, nothing says how.
        rest = [each for at, each in enumerate(new.sensors) if at not in sources]
        if len(rest) == 1 and frames(rest[0]) == 1:
            pair_by(lambda sensor: sensor.kind)
    if nameless and len(sources) < len(old.sensors):
        raise Misfit(
            "ML-Agents does not save sensors' names, and their shapes do not tell which is which. "
            "Train it briefly on the unchanged game first, which records the names."
        )
    if not sources:
        raise Misfit("No sensor has the name or the shape of an earlier one.")
    return sources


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


def _frame_size(sensor: Sensor) -> int:
    return sensor.shape[-1] // frames(sensor)


def _check_actions(old: BehaviorSpec, new: BehaviorSpec) -> None:
    if old.spatial or new.spatial or old.arguments or new.arguments:
        raise Misfit("Actions that point at the screen or take arguments cannot change.")
    sizes = zip((old.continuous, *old.branches), (new.continuous, *new.branches), strict=False)
    if len(new.branches) < len(old.branches) or any(now < then for then, now in sizes):
        raise Misfit("Actions have been removed, and nothing says which. Keep them, and mask or ignore them.")


def _fate(then: Sensor, now: Sensor) -> str:
    if all(now.shape) and not all(then.shape):
        return "new, since it was empty"
    if then.shape[-1] == now.shape[-1]:
        return "kept"
    if frames(now) > 1:
        return "kept for the newest frames and the first values of each; the rest at zero weight"
    return f"kept for the first {then.shape[-1]} values; the rest at zero weight"
