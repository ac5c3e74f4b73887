"""The five image encoders."""

from torch import Tensor, nn
from torch.nn import functional as F

from sparring.errors import ConfigError
from sparring.nets.layers import he_linear
from sparring.spec import Sensor

# (channels, kernel, stride) of each unpadded convolution.
_CONVOLUTIONS: dict[str, tuple[tuple[int, int, int], ...]] = {
    "simple": ((16, 8, 4), (32, 4, 2)),
    "nature_cnn": ((32, 8, 4), (64, 4, 2), (64, 3, 1)),
    "match3": ((35, 3, 1), (144, 3, 1)),
    "fully_connected": (),
}
_RESNET_CHANNELS = (16, 32, 32)
_SMALLEST_SIDE = {"nature_cnn": 36, "simple": 20, "resnet": 15, "match3": 5, "fully_connected": 1}
_LARGEST_BOARD = 256  # pixels. match3 does not shrink its image, so its dense layer grows quickly.
_RELU_GAIN = 1.41


def image_encoder(sensor: Sensor, kind: str, width: int) -> nn.Module:
    """A module from [N, C, H, W] pixels to [N, width] features."""
    channels, rows, columns = sensor.shape
    if kind == "simple" and min(rows, columns) < _SMALLEST_SIDE[kind]:  # The default must take any image.
        board = min(rows, columns) >= _SMALLEST_SIDE["match3"] and rows * columns <= _LARGEST_BOARD
        kind = "match3" if board else "fully_connected"
    if min(rows, columns) < _SMALLEST_SIDE[kind]:
        fitting = " or ".join(name for name, side in _SMALLEST_SIDE.items() if side <= min(rows, columns))
        raise ConfigError(
            f"Sensor {sensor.name!r} is {columns} wide and {rows} high, but vis_encode_type {kind} needs "
            f"{_SMALLEST_SIDE[kind]} pixels each way. Enlarge the sensor, or set vis_encode_type to {fitting}."
        )
    if kind == "resnet":
        return _resnet(channels, rows, columns, width)
    layers: list[nn.Module] = []
    for outputs, kernel, stride in _CONVOLUTIONS[kind]:
        layers += [nn.Conv2d(channels, outputs, kernel, stride), nn.LeakyReLU()]
        channels, rows, columns = outputs, (rows - kernel) // stride + 1, (columns - kernel) // stride + 1
    dense = he_linear(channels * rows * columns, width, _RELU_GAIN)
    return nn.Sequential(*layers, nn.Flatten(), dense, nn.LeakyReLU())


def _resnet(channels: int, rows: int, columns: int, width: int) -> nn.Module:
    layers: list[nn.Module] = []
    for outputs in _RESNET_CHANNELS:
        layers += [nn.Conv2d(channels, outputs, 3, padding=1), nn.MaxPool2d(3, stride=2)]
        layers += [_ResidualBlock(outputs), _ResidualBlock(outputs)]
        channels, rows, columns = outputs, (rows - 3) // 2 + 1, (columns - 3) // 2 + 1
    dense = he_linear(channels * rows * columns, width, _RELU_GAIN)
    return nn.Sequential(*layers, nn.SiLU(), nn.Flatten(), dense, nn.ReLU())


class _ResidualBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(channels, channels, 3, padding=1)
        self.second = nn.Conv2d(channels, channels, 3, padding=1)

    def forward(self, planes: Tensor) -> Tensor:
        return planes + self.second(F.silu(self.first(F.silu(planes))))
