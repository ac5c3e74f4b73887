"""From what a game sends to what a network reads."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from sparring.ops.moments import Moments
from sparring.spec import Sensor, SensorKind
from sparring.steps import Array

NORMALIZED_LIMIT = 5.0
_MOST_ROWS, _MOST_VALUES = 1024, 2_000_000


def rows_at_once(observations: Sequence[Array]) -> int:
    """How many rows to put through a network in one pass, so that images are never all floats at once."""
    return max(1, min(_MOST_ROWS, _MOST_VALUES // sum(sensor[0].size for sensor in observations)))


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

    def observe(self, values: Array) -> None:
        """Take [N, F] values into the statistics."""
        self._adopt(self.moments.including(values))

    def get_extra_state(self) -> dict[str, Any]:
        samples, mean, squares = self.moments
        return {"samples": samples, "mean": torch.tensor(mean), "squares": torch.tensor(squares)}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self._adopt(Moments(state["samples"], state["mean"].numpy(), state["squares"].numpy()))

    def _adopt(self, moments: Moments) -> None:
        self.moments = moments
        # In place: the fused actor reads these buffers through NumPy views.
        self.mean.copy_(torch.tensor(moments.mean, dtype=torch.float32))
        self.std.copy_(torch.tensor(moments.std(), dtype=torch.float32))


class Inputs(nn.Module):
    """Scales byte images to [0, 1] and, if asked, normalises vectors. The actor's serves the critic too."""

    def __init__(self, sensors: Sequence[Sensor], normalize: bool) -> None:
        super().__init__()
        self.scalers = nn.ModuleList(
            Normalizer(sensor.shape[0]) if normalize and sensor.kind is SensorKind.VECTOR else nn.Identity()
            for sensor in sensors
        )

    def forward(self, observations: Sequence[Tensor]) -> list[Tensor]:
        """One [N, *shape] float32 tensor a sensor. Feature layers stay integers."""
        return [
            values / 255 if values.dtype == torch.uint8 else scaler(values)
            for scaler, values in zip(self.scalers, observations, strict=True)
        ]

    def observe(self, observations: Sequence[Array], rows: Array) -> None:
        """Take the given rows into the running statistics."""
        for scaler, values in zip(self.scalers, observations, strict=True):
            if isinstance(scaler, Normalizer):
                scaler.observe(values[rows])
