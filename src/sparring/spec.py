"""What a behavior sees and does."""

import math
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Literal, Self

_ITEM_BYTES = {"float32": 4, "uint8": 1, "int16": 2}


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
class Board:
    """How a sensor's values lie on a grid of cells, and what they stand for."""

    shape: tuple[int, int, int, int]  # of the values in row-major order: channels, height, width, channels
    codes: tuple[int, ...] = ()  # the values that may name a category; never 0, which stands for nothing
    large: bool = False  # whether a value may lie outside [-1, 1]

    @property
    def planes(self) -> tuple[int, int, int]:
        """[planes, height, width]. Each channel has a plane for its values, and one for each code."""
        first, height, width, last = self.shape
        return first * last * (1 + len(self.codes)), height, width


@dataclass(frozen=True)
class Sensor:
    """One observation. `uint8` is for images only, where 255 stands for 1.0, and `int16` for layers."""

    name: str
    shape: tuple[int, ...]
    dtype: Literal["float32", "uint8", "int16"] = "float32"
    goal: bool = False
    layers: tuple[Layer, ...] = ()
    # Of a Python game. A network may read it as a board or go by its shape alone. Older files do not say.
    board: Board | None = field(default=None, compare=False)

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
        board = fields.get("board")
        board = board and Board(tuple(board["shape"]), tuple(board["codes"]), board["large"])
        return cls(**{**fields, "shape": tuple(fields["shape"]), "layers": layers, "board": board})


@dataclass(frozen=True)
class Leaf:
    """A part of a Python game's space, with the range of each of its elements in row-major order.

    A continuous action's -1 stands for `low` and its 1 for `high`. Choice 0 of a discrete element is `low`.
    """

    name: str
    discrete: bool
    shape: tuple[int, ...]
    dtype: str
    low: tuple[float, ...]
    high: tuple[float, ...]

    def same_values(self, other: Self) -> bool:
        """Whether a network's numbers stand for the same in both."""
        ours, theirs = self.low + self.high, other.low + other.high
        return (
            (self.discrete, "float" in self.dtype, len(ours))
            == (other.discrete, "float" in other.dtype, len(theirs))
            # A bound that was rounded to float32 is still the same.
            and all(math.isclose(a, b, rel_tol=1e-7) for a, b in zip(ours, theirs, strict=True))
        )

    def describe(self) -> str:
        low, high = (
            f"{each[0]:g}" if len(set(each)) == 1 else f"[{', '.join(f'{bound:g}' for bound in each)}]"
            for each in (self.low, self.high)
        )
        return f"{self.name!r} {list(self.shape)} {'choices' if self.discrete else self.dtype} from {low} to {high}"

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        """The inverse of `dataclasses.asdict`."""
        return cls(**{**fields, **{key: tuple(fields[key]) for key in ("shape", "low", "high")}})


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
    # Of a Python or Godot game: what its actions stand for, and its one-hot sensors. Older files do not say.
    actions: tuple[Leaf, ...] = field(default=(), compare=False)
    one_hots: tuple[Leaf, ...] = field(default=(), compare=False)
    # The version of com.unity.ml-agents in the running game, if it has one. That decides which models it can run.
    unity_package: str = field(default="", compare=False)
    # Whose loader its ONNX model is for. Godot's needs `actions`, in the order in which the game declares them.
    model_format: Literal["unity", "godot"] = field(default="unity", compare=False)

    @property
    def screen(self) -> Sensor | None:
        """The first sensor that has feature layers."""
        return next((sensor for sensor in self.sensors if sensor.layers), None)

    @property
    def components(self) -> int:
        """How many log-probabilities an action has: one a continuous value, one a branch."""
        return self.continuous + len(self.branches)

    @property
    def row_bytes(self) -> int:
        """The bytes of one step's observations, masks, actions and log-probabilities."""
        observations = sum(math.prod(sensor.shape) * _ITEM_BYTES[sensor.dtype] for sensor in self.sensors)
        return observations + sum(self.branches) + 12 * self.components

    def fits(self, other: Self) -> bool:
        """Whether the shapes agree, whatever the names and meanings."""
        return self._shapes() == other._shapes()

    def moved_sensors(self, other: Self) -> list[str]:
        """The names that both have, but in different places."""
        ours, theirs = ([sensor.name for sensor in spec.sensors] for spec in (self, other))
        return [
            name
            for name, there in zip(ours, theirs, strict=False)
            if name and name != there and name in theirs
        ]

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
            tuple(map(Leaf.from_dict, fields.get("actions", ()))),
            tuple(map(Leaf.from_dict, fields.get("one_hots", ()))),
            model_format=fields.get("model_format", "unity"),
        )

    def _shapes(self) -> tuple[object, ...]:
        sensors = [(sensor.shape, sensor.layers) for sensor in self.sensors]
        return sensors, self.continuous, self.branches, self.spatial, self.arguments
