"""From what a game sends to what a network reads."""

import math
from collections.abc import Container, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sparring.ops.moments import Moments
from sparring.spec import Sensor, SensorKind
from sparring.steps import Array

NORMALIZED_LIMIT = 5.0
_FIRST_FRAMES, _FRAMES_AT_ONCE = 2048, 256
_LEAST_PIXEL_DEVIATION = 0.1  # The first frames may show far less than later ones will.
_MOST_ROWS, _MOST_VALUES = 1024, 2_000_000


def rows_at_once(observations: Sequence[Array | Tensor]) -> int:
    """How many rows to put through a network in one pass, so that images are never all floats at once."""
    values = sum(math.prod(sensor.shape[1:]) for sensor in observations)
    return max(1, min(_MOST_ROWS, _MOST_VALUES // values))


class Normalizer(nn.Module):
    """`clip((x - mean) / std, -5, 5)` with running statistics."""

    mean: Tensor  # [F]
    std: Tensor  # [F]

    def __init__(self, features: int) -> None:
        super().__init__()
        self.moments = Moments.empty(features)
        self.register_buffer("mean", torch.zeros(features), persistent=False)
        self.register_buffer("std", torch.ones(features), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        return ((values - self.mean) / self.std).clamp(-NORMALIZED_LIMIT, NORMALIZED_LIMIT)

    def observe(self, values: Array, rows: Array) -> None:
        """Take some rows of a sensor's column into the statistics."""
        self.adopt(self.moments.including(values[rows]))

    def get_extra_state(self) -> dict[str, Any]:
        samples, mean, squares = self.moments
        return {"samples": samples, "mean": torch.tensor(mean), "squares": torch.tensor(squares)}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.adopt(Moments(state["samples"], state["mean"].numpy(), state["squares"].numpy()))

    def adopt(self, moments: Moments) -> None:
        self.moments = moments
        # In place: the fused actor reads these buffers through NumPy views.
        self.mean.copy_(torch.from_numpy(moments.mean.astype(np.float32)))
        self.std.copy_(torch.from_numpy(moments.std().astype(np.float32)))


class PixelNormalizer(Normalizer):
    """Subtracts the mean picture and divides by one deviation for all pixels, both taken from the first frames.

    A camera's picture is mostly a background that never changes. Left in, it swamps the few pixels that matter,
    and a policy can settle on a blind habit before it has learned to see them.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__(math.prod(shape))
        self.mean, self.std = self.mean.reshape(1, *shape), torch.ones(1)

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean) / self.std

    def observe(self, values: Array, rows: Array) -> None:
        if (wanted := _FIRST_FRAMES - self.moments.samples) > 0:
            spread = rows[np.linspace(0, len(rows) - 1, min(wanted, len(rows), _FRAMES_AT_ONCE), dtype=int)]
            self.adopt(self.moments.including(self._pictures(values[spread]).reshape(-1, self.mean.numel())))

    def _pictures(self, values: Array) -> Array:
        """What the statistics are taken of."""
        return values / np.float32(255 if values.dtype == np.uint8 else 1)

    def adopt(self, moments: Moments) -> None:
        self.moments = moments
        deviation = math.sqrt(moments.squares.mean() / moments.samples) if moments.samples else 1.0
        self.mean.copy_(torch.tensor(moments.mean, dtype=torch.float32).reshape(self.mean.shape))
        self.std.fill_(max(deviation, _LEAST_PIXEL_DEVIATION))

    def identity_state(self) -> dict[str, Any]:
        """The state that leaves pixels as they are, for good: as if the first frames had mean 0 and deviation 1."""
        zeros = torch.zeros(self.mean.numel(), dtype=torch.float64)
        return {"samples": _FIRST_FRAMES, "mean": zeros, "squares": zeros + _FIRST_FRAMES}


class Inputs(nn.Module):
    """Scales byte images to [0, 1], then normalises what is asked for. The actor's serves the critic too."""

    def __init__(
        self,
        sensors: Sequence[Sensor],
        normalize: bool,
        standardized_images: Container[Sensor] = (),
        boards: Container[Sensor] = (),
    ) -> None:
        """`boards` are never normalised: a code has to stay itself, in every cell."""
        super().__init__()
        self.scalers = nn.ModuleList()
        for sensor in sensors:
            if sensor in boards:
                self.scalers.append(nn.Identity())
            elif sensor.kind is SensorKind.VECTOR and normalize:
                self.scalers.append(Normalizer(sensor.shape[0]))
            elif sensor.kind is SensorKind.IMAGE and all(sensor.shape) and sensor in standardized_images:
                self.scalers.append(PixelNormalizer(sensor.shape))
            else:
                self.scalers.append(nn.Identity())

    def forward(self, observations: Sequence[Tensor]) -> list[Tensor]:
        """One [N, *shape] float32 tensor a sensor. Feature layers stay integers."""
        if isinstance(observations, Tensor):
            raise TypeError("observations must be a list with a tensor for each sensor, not one tensor")
        return [
            scaler(values / 255 if values.dtype == torch.uint8 else values)
            for scaler, values in zip(self.scalers, observations, strict=True)
        ]

    def observe(self, observations: Sequence[Array], rows: Array) -> None:
        """Take the given rows into the running statistics."""
        for scaler, values in zip(self.scalers, observations, strict=True):
            if isinstance(scaler, Normalizer):
                scaler.observe(values, rows)
