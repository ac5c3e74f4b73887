"""Encoders of pictures: the five for cameras, and FullyConv (Vinyals et al., 2017) for feature layers."""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sparring.config.network import Convolution
from sparring.errors import ConfigError
from sparring.nets.layers import he_linear
from sparring.spec import Layer, Sensor

# (channels, kernel, stride) of each unpadded convolution.
_CONVOLUTIONS: dict[str, tuple[tuple[int, int, int], ...]] = {
    "simple": ((16, 8, 4), (32, 4, 2)),
    "nature_cnn": ((32, 8, 4), (64, 4, 2), (64, 3, 1)),
    "match3": ((35, 3, 1), (144, 3, 1)),
    "fully_connected": (),
}
_RESNET_CHANNELS = (16, 32, 32)
SMALLEST_SIDE = {"nature_cnn": 36, "simple": 20, "resnet": 15, "match3": 5, "fully_connected": 1}
_LARGEST_BOARD = 256  # pixels. match3 does not shrink its image, so its dense layer grows quickly.
_RELU_GAIN = 1.41

_EMBEDDING_WIDTH = 8
_GRID = 4  # cells each way that the planes are pooled to, on their way to the hidden layers
_SCALAR_GAIN = 0.2  # Logarithms of hit points reach 5, where an embedding is about 1.


def image_encoder(sensor: Sensor, kind: str, width: int) -> nn.Module:
    """A module from [N, C, H, W] pixels to [N, width] features."""
    channels, rows, columns = sensor.shape
    if kind == "simple" and min(rows, columns) < SMALLEST_SIDE[kind]:  # The default must take any image.
        board = min(rows, columns) >= SMALLEST_SIDE["match3"] and rows * columns <= _LARGEST_BOARD
        kind = "match3" if board else "fully_connected"
    if min(rows, columns) < SMALLEST_SIDE[kind]:
        fitting = " or ".join(name for name, side in SMALLEST_SIDE.items() if side <= min(rows, columns))
        raise ConfigError(
            f"Sensor {sensor.name!r} is {columns} wide and {rows} high, but vis_encode_type {kind} needs "
            f"{SMALLEST_SIDE[kind]} pixels each way. Enlarge the sensor, or set vis_encode_type to {fitting}."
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


class LayerEmbedding(nn.Module):
    """A 1 x 1 convolution over the categorical layers, one-hot, and `log(1 + value)` of the scalar ones.

    Zero means "nothing here" in every layer and adds nothing, so only occupied pixels are worked on: a
    few in a hundred. A category past a layer's last has a spare row. An occupied pixel also gets its
    own x and y, which the paper's does not: convolutions alone cannot tell where on the screen they are.
    """

    categorical: Tensor  # the indices of those layers
    scalar: Tensor
    spare: Tensor  # each categorical layer's number of categories
    first_row: Tensor  # where its rows of `table` start

    def __init__(self, layers: Sequence[Layer], width: int) -> None:
        super().__init__()
        sizes = [layer.categories for layer in layers if layer.categories]
        *starts, rows = accumulate((size + 1 for size in sizes), initial=0)
        buffers = {
            "categorical": [index for index, layer in enumerate(layers) if layer.categories],
            "scalar": [index for index, layer in enumerate(layers) if not layer.categories],
            "spare": sizes,
            "first_row": starts,
        }
        for name, values in buffers.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.int64), persistent=False)
        self.table = nn.Parameter(torch.randn(rows, width) / len(layers) ** 0.5)
        self.slopes = nn.Parameter(torch.randn(len(self.scalar), width) * _SCALAR_GAIN / len(layers) ** 0.5)
        self.place = nn.Parameter(torch.zeros(2, width))

    def forward(self, layers: Tensor) -> Tensor:
        """[N, layers, H, W] integers to [N, width, H, W], channels last in memory."""
        count, _, height, width = layers.shape
        flat = layers.flatten(2)
        screen, pixel = flat.amax(dim=1).gt(0).nonzero(as_tuple=True)
        values = flat[screen, :, pixel].long().clamp(min=0)  # [occupied, layers]
        categories = values[:, self.categorical].minimum(self.spare)
        rows = self.table.index_select(0, (categories + self.first_row).flatten())
        rows = rows.view(*categories.shape, self.table.shape[1]) * (categories > 0).unsqueeze(2)
        embedded = rows.sum(dim=1) + values[:, self.scalar].log1p() @ self.slopes
        place = torch.stack([pixel % width / width, pixel // width / height], dim=1) * 2 - 1
        embedded = embedded + place @ self.place
        planes = embedded.new_zeros(count * height * width, embedded.shape[1])
        planes.index_copy_(0, screen * (height * width) + pixel, embedded)
        return planes.view(count, height, width, -1).permute(0, 3, 1, 2)


class FullyConv(nn.Module):
    """Convolutions that keep the screen's size, so that a spatial head can point at any of its pixels."""

    def __init__(self, sensor: Sensor, convolutions: Sequence[Convolution], width: int) -> None:
        super().__init__()
        self.embedding = LayerEmbedding(sensor.layers, _EMBEDDING_WIDTH)
        self.channels = _EMBEDDING_WIDTH
        self.convolutions = nn.Sequential()
        for each in convolutions:
            padding = each.size // 2 * each.dilation
            layer = nn.Conv2d(self.channels, each.channels, each.size, 1, padding, each.dilation)
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
            nn.init.zeros_(layer.get_parameter("bias"))
            self.convolutions.extend([layer, nn.ReLU(inplace=True)])
            self.channels = each.channels
        self._cell = [-(-side // _GRID) for side in sensor.shape[1:]]
        rows, columns = (-(-side // cell) for side, cell in zip(sensor.shape[1:], self._cell, strict=True))
        self.dense = he_linear(self.channels * rows * columns, width)

    def forward(self, layers: Tensor) -> Tensor:
        """[N, width] features of [N, layers, H, W] integers."""
        return self.summarize(self.planes(layers))

    def planes(self, layers: Tensor) -> Tensor:
        """[N, channels, H, W] features of each pixel."""
        return self.convolutions(self.embedding(layers))

    def summarize(self, planes: Tensor) -> Tensor:
        """[N, width] features of the pooled planes. The paper flattens them whole, which takes millions of weights."""
        return F.relu(self.dense(F.max_pool2d(planes, self._cell, ceil_mode=True).flatten(1)))
