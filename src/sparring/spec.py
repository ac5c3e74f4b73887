"""What a behavior sees and does."""

from dataclasses import dataclass
from enum import Enum
from typing import Any, Literal, Self


class SensorKind(Enum):
    """Unless a sensor has layers, its kind follows from the rank of its shape."""

    VECTOR = 1  # [size]
    ENTITIES = 2  # [max entities, entity size]; unused rows are zero
    IMAGE = 3  # [channels, height, width]; row 0 is the top
    LAYERS = -1  # [layers, height, width] int16, none negative; 0 stands for nothing


@dataclass(frozen=True)
class Layer:
    """One feature layer: a map of categories, such as unit types, or of amounts, such as hit points."""

    name: str
    categories: int = 0  # 0 for amounts


@dataclass(frozen=True)
class Sensor:
    """One observation. `uint8` is for images only, where 255 stands for 1.0, and `int16` for layers."""

    name: str
    shape: tuple[int, ...]
    dtype: Literal["float32", "uint8", "int16"] = "float32"
    goal: bool = False
    layers: tuple[Layer, ...] = ()

    @property
    def kind(self) -> SensorKind:
        return SensorKind.LAYERS if self.layers else SensorKind(len(self.shape))

    def describe(self) -> str:
        layers = f" ({', '.join(layer.name for layer in self.layers)})" if self.layers else ""
        return f"{self.name!r} {list(self.shape)}{layers}"

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        """The inverse of `dataclasses.asdict`."""
        layers = tuple(Layer(**layer) for layer in fields.get("layers", ()))
        return cls(**{**fields, "shape": tuple(fields["shape"]), "layers": layers})


@dataclass(frozen=True)
class BehaviorSpec:
    """Sensors in the game's order, then the action heads: one Gaussian, and one categorical a branch."""

    sensors: tuple[Sensor, ...]
    continuous: int = 0
    branches: tuple[int, ...] = ()
    # The branches that choose a pixel of the `screen`: choice i is at x = i % width, y = i // width.
    spatial: tuple[int, ...] = ()
    # If the first branch chooses a function: for each of its choices, the other branches that then count.
    arguments: tuple[tuple[int, ...], ...] = ()

    @property
    def screen(self) -> Sensor | None:
        """The first sensor that has feature layers."""
        return next((sensor for sensor in self.sensors if sensor.layers), None)

    @property
    def components(self) -> int:
        """How many log-probabilities an action has: one a continuous value, one a branch."""
        return self.continuous + len(self.branches)

    def fits(self, other: Self) -> bool:
        """Whether a network built for one can play the other. Sensors' names do not matter."""
        return self._shapes() == other._shapes()

    def describe(self) -> str:
        """The shapes in words, for messages."""
        sensors = ", ".join(sensor.describe() for sensor in self.sensors)
        return f"sensors {sensors}; {self.continuous} continuous actions; branches {list(self.branches)}"

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        """The inverse of `dataclasses.asdict`."""
        return cls(
            tuple(map(Sensor.from_dict, fields["sensors"])),
            fields["continuous"],
            tuple(fields["branches"]),
            tuple(fields.get("spatial", ())),
            tuple(map(tuple, fields.get("arguments", ()))),
        )

    def _shapes(self) -> tuple[object, ...]:
        sensors = [(sensor.shape, sensor.layers) for sensor in self.sensors]
        return sensors, self.continuous, self.branches, self.spatial, self.arguments
