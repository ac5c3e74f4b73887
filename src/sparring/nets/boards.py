"""The encoders of a Python game's boards and small grids."""

import math

import torch
from torch import Tensor, nn

from sparring.nets.layers import he_linear
from sparring.spec import Sensor

_LIGHT_CHANNELS = 16
_LEAST_UNPADDED_SIDE = 6  # A smaller board would lose too many of its cells.
_UNITS_A_CHANNEL, _LEAST_CHANNELS = 4, 2
_MOST_CELLS = 400  # that the dense layer reads
_RELU_GAIN = 1.41


def board_tower(sensor: Sensor, width: int) -> nn.Sequential:
    """From a board's values, [N, *sensor.shape], to [N, width] features. It is as large as the width suggests."""
    channels = max(width // _UNITS_A_CHANNEL, _LEAST_CHANNELS)
    kept = max(channels // _UNITS_A_CHANNEL, _LEAST_CHANNELS)
    layers, cells = _first_layers(sensor, channels, padding=1)
    layers += [_convolution(channels, channels), nn.LeakyReLU()]
    layers += [_convolution(channels, kept, size=1, padding=0), nn.LeakyReLU(), nn.Flatten()]
    return nn.Sequential(*layers, he_linear(kept * cells, width, _RELU_GAIN), nn.LeakyReLU())


def light_convolution(sensor: Sensor) -> tuple[list[nn.Module], int]:
    """For an algorithm that replays each step very often: one convolution, flattened, and the width of that."""
    assert sensor.board is not None
    padding = int(min(sensor.board.planes[1:]) < _LEAST_UNPADDED_SIDE)
    layers, cells = _first_layers(sensor, _LIGHT_CHANNELS, padding)
    return [*layers, nn.Flatten()], _LIGHT_CHANNELS * cells


def _first_layers(sensor: Sensor, channels: int, padding: int) -> tuple[list[nn.Module], int]:
    """The first convolution, and any that make a large board smaller. Also returns how many cells are left."""
    assert sensor.board is not None
    layers: list[nn.Module] = [BoardConvolution(sensor, channels, padding), nn.LeakyReLU()]
    rows, columns = (side - 2 + 2 * padding for side in sensor.board.planes[1:])
    while rows * columns > _MOST_CELLS:
        layers += [_convolution(channels, channels, stride=2), nn.LeakyReLU()]
        rows, columns = (rows + 1) // 2, (columns + 1) // 2
    return layers, rows * columns


def _convolution(inputs: int, outputs: int, size: int = 3, stride: int = 1, padding: int = 1) -> nn.Conv2d:
    """PyTorch's own small weights and random biases would drown the few cells that are not empty."""
    layer = nn.Conv2d(inputs, outputs, size, stride, padding)
    nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    nn.init.zeros_(layer.get_parameter("bias"))
    return layer


class BoardConvolution(nn.Module):
    """A 3 x 3 convolution of a board's planes."""

    def __init__(self, sensor: Sensor, channels: int, padding: int) -> None:
        super().__init__()
        self.planes = BoardPlanes(sensor)
        self.convolution = _convolution(self.planes.board.planes[0], channels, padding=padding)

    def forward(self, values: Tensor) -> Tensor:
        """[N, *sensor.shape] from `Inputs`, to [N, channels, rows, columns]."""
        return self.convolution(self.planes(values).contiguous(memory_format=torch.channels_last))  # quickest


class BoardPlanes(nn.Module):
    """For each channel of a board, a plane of its values and a one-hot plane for each of its codes. No weights.

    A space does not say whether its numbers are categories or amounts, so the network gets both readings.
    """

    codes: Tensor  # [K, 1]

    def __init__(self, sensor: Sensor) -> None:
        super().__init__()
        assert sensor.board is not None
        self.board, self.from_bytes = sensor.board, sensor.dtype == "uint8"
        codes = torch.tensor(sensor.board.codes, dtype=torch.float32).unsqueeze(1)
        self.register_buffer("codes", codes, persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        """[N, *sensor.shape] from `Inputs`, to [N, *board.planes]."""
        first, height, width, last = self.board.shape
        if self.from_bytes:  # `Inputs` has divided them.
            values = values * 255
        if last > 1:
            values = values.reshape(-1, first, height * width, last).transpose(2, 3)
        values = values.reshape(-1, first * last, 1, height * width)
        planes = _signed_log(values) if self.board.large else values
        if self.board.codes:
            # 1 at the code and 0 at any other whole number. Unity has no operator for equality.
            one_hot = (values - self.codes).pow_(2).mul_(-1).add_(1).relu_()
            planes = torch.cat([planes, one_hot], dim=2)
        return planes.reshape(-1, *self.board.planes)


def _signed_log(values: Tensor) -> Tensor:
    """`sign(x) * log2(1 + |x|)`, which keeps -1, 0 and 1, in the operators of ML-Agents' own models."""
    return ((1 + values.relu()) / (1 + (-values).relu())).log() / math.log(2)
