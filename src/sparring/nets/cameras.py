"""A camera's encoder that is cheap enough to update at every step on one core. `N` counts rows."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sparring.nets.inputs import PixelNormalizer
from sparring.spec import Sensor, SensorKind
from sparring.steps import Array

_LEAST_SIDE = 20  # pixels
_CELLS = 16  # about so many along a picture's shorter side
_CHANNELS, _KERNEL, _STRIDE = 16, 3, 2
_SHARPNESS, _RANGE = 3.0, 2.0  # of the keypoints' attention, and of their coordinates


def is_camera(sensor: Sensor) -> bool:
    """Whether it is an image of some size. A smaller one costs little more than a vector."""
    return sensor.kind is SensorKind.IMAGE and all(sensor.shape) and min(sensor.shape[1:]) >= _LEAST_SIDE


class CoarsePixels(PixelNormalizer):
    """Averages a picture over square cells, and then standardises it. Pixels that fill no cell are dropped."""

    averaging: Tensor  # [C, C, cell, cell]

    def __init__(self, sensor: Sensor) -> None:
        channels, rows, columns = sensor.shape
        cell = round(min(rows, columns) / _CELLS)
        super().__init__((channels, rows // cell, columns // cell))
        self.cell = cell
        averaging = torch.eye(channels)[:, :, None, None].repeat(1, 1, cell, cell) / cell**2
        self.register_buffer("averaging", averaging, persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        # A convolution, since ML-Agents' own models have no AveragePool.
        return super().forward(F.conv2d(values, self.averaging, stride=self.cell))

    def _pictures(self, values: Array) -> Array:
        return F.avg_pool2d(torch.from_numpy(super()._pictures(values)), self.cell).numpy()


def coarse_convolution(channels: int, rows: int, columns: int) -> tuple[list[nn.Module], int]:
    """Layers from [N, channels, rows, columns] to [N, so many] features."""
    layer = nn.Conv2d(channels, _CHANNELS, _KERNEL, _STRIDE)
    rows, columns = ((side - _KERNEL) // _STRIDE + 1 for side in (rows, columns))
    return [layer, nn.LeakyReLU(), nn.Flatten()], _CHANNELS * rows * columns


class WithKeypoints(nn.Module):
    """A picture's features, and beside them where each of some learned colours is strongest (Levine et al., 2016).

    A dense layer must learn each place anew. These coordinates follow the things in view before any learning.
    """

    places: Tensor  # [2, cells]

    def __init__(self, features: nn.Module, shape: tuple[int, ...], points: int) -> None:
        super().__init__()
        channels, *sides = shape
        self.features, self.colours = features, nn.Parameter(torch.randn(points, channels) / channels**0.5)
        axes = (torch.linspace(-_RANGE, _RANGE, side) for side in sides)
        self.register_buffer("places", torch.cartesian_prod(*axes).T.contiguous(), persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        """[N, *shape] to [N, the features' width + 2 * points]."""
        attention = (_SHARPNESS * self.colours @ pixels.flatten(2)).softmax(dim=2)
        return torch.cat([self.features(pixels), F.linear(attention, self.places).flatten(1)], dim=1)
