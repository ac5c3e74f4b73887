"""What a behavior sees and does."""

from dataclasses import dataclass
from enum import Enum
from typing import Any, Literal, Self


class SensorKind(Enum):
    """A sensor's kind follows from the rank of its shape."""

    VECTOR = 1  # [size]
    ENTITIES = 2  # [max entities, entity size]; unused rows are zero
    IMAGE = 3  # [channels, height, width]; row 0 is the top


@dataclass(frozen=True)
class Sensor:
    """One observation. `uint8` is for images only, where 255 stands for 1.0."""

    name: str
    shape: tuple[int, ...]
    dtype: Literal["float32", "uint8"] = "float32"
    goal: bool = False

    @property
    def kind(self) -> SensorKind:
        return SensorKind(len(self.shape))


@dataclass(frozen=True)
class BehaviorSpec:
    """Sensors in the game's order, then the action heads: one Gaussian, and one categorical a branch."""

    sensors: tuple[Sensor, ...]
    continuous: int = 0
    branches: tuple[int, ...] = ()

    @property
    def components(self) -> int:
        """How many log-probabilities an action has: one a continuous value, one a branch."""
        return self.continuous + len(self.branches)

    def fits(self, other: Self) -> bool:
        """Whether a network built for one can play the other. Names do not matter."""
        return self._shapes() == other._shapes()

    def describe(self) -> str:
        """The shapes in words, for messages."""
        sensors = ", ".join(f"{sensor.name!r} {list(sensor.shape)}" for sensor in self.sensors)
        return f"sensors {sensors}; {self.continuous} continuous actions; branches {list(self.branches)}"

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        """The inverse of `dataclasses.asdict`."""
        sensors = tuple(Sensor(**{**sensor, "shape": tuple(sensor["shape"])}) for sensor in fields["sensors"])
        return cls(sensors, fields["continuous"], tuple(fields["branches"]))

    def _shapes(self) -> tuple[object, ...]:
        return [sensor.shape for sensor in self.sensors], self.continuous, self.branches
