"""All of a behavior's sensors as one vector."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from sparring.config.network import NetworkSettings
from sparring.errors import ConfigError
from sparring.nets.attention import EntityEncoder
from sparring.nets.custom import custom_encoder
from sparring.nets.fully_conv import FullyConv
from sparring.nets.images import image_encoder
from sparring.spec import Sensor, SensorKind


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
        layered = [place for place, index in enumerate(self._direct) if sensors[index].layers]
        self._screen = layered[0] if layered else None  # its place among the `encoders`
        self.custom = bool(settings.encoders)  # whether any is the user's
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
