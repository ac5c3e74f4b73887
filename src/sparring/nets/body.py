"""The part that policies and critics have in common: from sensors to features. `N` counts rows."""

from collections.abc import Callable, Sequence
from typing import cast

import torch
from torch import Tensor, nn

from sparring.config.network import NetworkSettings
from sparring.errors import ConfigError
from sparring.nets.attention import EntityEncoder
from sparring.nets.boards import board_tower
from sparring.nets.custom import CustomBody, check_finite, custom_encoder
from sparring.nets.images import FullyConv, image_encoder
from sparring.nets.layers import MLP, HyperLayer, Memory
from sparring.spec import Sensor, SensorKind


class Body(nn.Module):
    """Sensor encoders, hidden layers (the last generated from the goal, if there is one), then memory.

    A user's body stands in for the encoders and the hidden layers.
    """

    def __init__(self, sensors: Sequence[Sensor], settings: NetworkSettings, extra_inputs: int = 0) -> None:
        """`extra_inputs` is the width of what the caller adds to the encoding before `digest`, such as actions."""
        super().__init__()
        self.activation = settings.activation
        self._user_modules = settings.user_modules()
        self.is_builtin = not self._user_modules
        self.encoder = build_encoder(sensors, settings)
        hidden, goal_width = settings.hidden_units, self.encoder.goal_width
        # A user's body reads the sensors alone, so it takes hidden layers to join anything else to them.
        depth = max(settings.num_layers, 1) if settings.body is None or extra_inputs else 0
        conditioned = settings.goal_conditioning_type == "hyper" and goal_width > 0
        self.stack = MLP(
            self.encoder.width + extra_inputs, hidden, depth - conditioned, activation=self.activation
        )
        self.hyper = (
            HyperLayer(self.stack.width, hidden, goal_width, self.activation) if conditioned else None
        )
        width = hidden if conditioned else self.stack.width
        self.memory = None if settings.memory is None else Memory(width, settings.memory.memory_size)
        self.width = width if self.memory is None else self.memory.width
        self.memory_size = 0 if self.memory is None else self.memory.size

    @property
    def is_mlp(self) -> bool:
        """Whether all that comes before the memory is `stack`, on the joined values of vector sensors."""
        return self.encoder.only_joins and self.hyper is None

    def forward(
        self, inputs: Sequence[Tensor], memory: Tensor, planes: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """One step for each of N agents: [N, width] features, and their next [N, memory size] memories."""
        features = self.perceive(inputs, planes)
        if not self.is_builtin:
            self.check_finite(features)
        return (features, memory) if self.memory is None else self.memory.step(features, memory)

    def check_finite(self, features: Tensor) -> None:
        """Refuse to act on NaN from the user's modules."""
        check_finite(features, self._user_modules)

    def over_windows(
        self, inputs: Sequence[Tensor], memory: Tensor, filled: Tensor, planes: Tensor | None = None
    ) -> Tensor:
        """[N, width] features of the steps of several windows; see `Memory.over_windows`."""
        features = self.perceive(inputs, planes)
        return features if self.memory is None else self.memory.over_windows(features, memory, filled)

    def perceive(self, inputs: Sequence[Tensor], planes: Tensor | None = None) -> Tensor:
        """[N, hidden units] features of each step alone, before memory. For `planes`, see `SensorEncoder`."""
        return self.digest(*self.encoder(inputs, planes))

    def digest(self, encoding: Tensor, goal: Tensor | None) -> Tensor:
        """The hidden layers alone. Any `extra_inputs` stand after the sensors' encoding."""
        features = self.stack(encoding)
        return features if self.hyper is None else self.hyper(features, goal)


class SensorEncoder(nn.Module):
    """Encodes each sensor and joins the results in the game's order, with the pooled entities last.

    An empty sensor keeps its place among the `encoders`, as in ML-Agents' checkpoints, but is never read.
    """

    def __init__(self, sensors: Sequence[Sensor], settings: NetworkSettings) -> None:
        super().__init__()
        _check_encoder_names(sensors, settings)
        self._pooled = [
            index
            for index, sensor in enumerate(sensors)
            if sensor.kind is SensorKind.ENTITIES
            and all(sensor.shape)
            and sensor.name not in settings.encoders
        ]
        self._direct = [index for index in range(len(sensors)) if index not in self._pooled]
        built = [_encoder(sensors[index], settings) for index in self._direct]
        self.encoders = nn.ModuleList(encoder for encoder, _ in built)
        self.has_users = bool(settings.encoders)  # whether any of them is the user's
        layered = [place for place, index in enumerate(self._direct) if sensors[index].layers]
        self._screen = layered[0] if layered else None  # its place among the `encoders`
        self._read = [place for place, index in enumerate(self._direct) if all(sensors[index].shape)]
        self._is_goal = [sensors[self._direct[place]].goal for place in self._read]
        widths = [built[place][1] for place in self._read]
        self.entities: EntityEncoder | None = None
        if self._pooled:
            self.entities = EntityEncoder([sensors[index].shape[1] for index in self._pooled], sum(widths))
            widths.append(self.entities.width)
            self._is_goal.append(any(sensors[index].goal for index in self._pooled))
        self.width = sum(widths)
        self.goal_width = sum(width for width, goal in zip(widths, self._is_goal, strict=True) if goal)

    @property
    def only_joins(self) -> bool:
        """Whether the encoding is the sensors' own values, side by side."""
        return self.entities is None and all(type(part) is nn.Identity for part in self.encoders)

    def replace_encoders(
        self, sensors: Sequence[Sensor], change: Callable[[Sensor, nn.Module], nn.Module]
    ) -> None:
        """Put another module of the same width in the place of each sensor's."""
        for place, index in enumerate(self._direct):
            self.encoders[place] = change(sensors[index], self.encoders[place])

    def planes(self, inputs: Sequence[Tensor]) -> Tensor | None:
        """[N, channels, H, W] features of each pixel of the first sensor that has layers, if one has."""
        if self._screen is None:
            return None
        return cast("FullyConv", self.encoders[self._screen]).planes(inputs[self._direct[self._screen]])

    def forward(self, inputs: Sequence[Tensor], planes: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
        """The [N, width] encoding, and the [N, goal width] part of it that comes from goal signals.

        A caller that needs the `planes` too passes them in, so that they are not worked out twice.
        """
        parts = [
            cast("FullyConv", encoder).summarize(planes)
            if planes is not None and place == self._screen
            else encoder(inputs[self._direct[place]])
            for place, encoder in enumerate(self.encoders)
            if place in self._read
        ]
        if self.entities is not None:
            parts.append(
                self.entities([inputs[index] for index in self._pooled], _join(parts) if parts else None)
            )
        goals = [part for part, goal in zip(parts, self._is_goal, strict=True) if goal]
        return _join(parts), _join(goals) if goals else None


def build_encoder(sensors: Sequence[Sensor], settings: NetworkSettings) -> SensorEncoder | CustomBody:
    """The module that reads the sensors: the user's body if there is one."""
    return SensorEncoder(sensors, settings) if settings.body is None else CustomBody(sensors, settings.body)


def _encoder(sensor: Sensor, settings: NetworkSettings) -> tuple[nn.Module, int]:
    if not all(sensor.shape):
        if sensor.name in settings.encoders:
            raise ConfigError(
                f"Sensor {sensor.describe()} is empty, so an encoder has nothing to read. "
                "Give it a size, or remove it from network_settings.encoders."
            )
        return nn.Identity(), 0
    if sensor.kind is SensorKind.LAYERS:
        if sensor.name in settings.encoders:
            raise ConfigError(
                f"Sensor {sensor.name!r} has feature layers, which take no custom encoder. "
                "Remove it from network_settings.encoders, and shape the network with `convolutions`."
            )
        return FullyConv(sensor, settings.convolutions, settings.hidden_units), settings.hidden_units
    if sensor.name in settings.encoders:
        return custom_encoder(sensor, settings.encoders[sensor.name])
    if settings.convolves(sensor):
        return board_tower(sensor, settings.hidden_units), settings.hidden_units
    if sensor.kind is SensorKind.IMAGE:
        return image_encoder(sensor, settings.vis_encode_type, settings.hidden_units), settings.hidden_units
    return nn.Identity(), sensor.shape[0]


def _join(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)


def _check_encoder_names(sensors: Sequence[Sensor], settings: NetworkSettings) -> None:
    names = [sensor.name for sensor in sensors]
    for name in settings.encoders:
        if name not in names:
            raise ConfigError(
                f"network_settings.encoders names the sensor {name!r}, which the game does not send. "
                f"Use one of: {', '.join(map(repr, names))}."
            )
