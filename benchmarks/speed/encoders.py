"""Built-in networks as a user would write them, to see what being a user's own costs."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class FirstLayer(nn.Module):
    """One of the hidden layers, over a vector."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.layer = nn.Linear(shape[0], 128)
        nn.init.kaiming_normal_(self.layer.weight, nonlinearity="linear")

    def forward(self, values: Tensor) -> Tensor:
        return F.silu(self.layer(values))


class SimpleCamera(nn.Module):
    """`vis_encode_type: simple`."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.first, self.second = nn.Conv2d(shape[0], 16, 8, 4), nn.Conv2d(16, 32, 4, 2)
        self.dense = nn.Linear(self.second(self.first(torch.zeros(1, *shape))).numel(), 128)
        nn.init.kaiming_normal_(self.dense.weight, nonlinearity="relu")

    def forward(self, pixels: Tensor) -> Tensor:
        planes = F.leaky_relu(self.second(F.leaky_relu(self.first(pixels))))
        return F.leaky_relu(self.dense(planes.flatten(1)))
