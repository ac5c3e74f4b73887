"""Small building blocks, initialised as ML-Agents does so that its tuned settings carry over."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def linear(inputs: int, outputs: int, std: float) -> nn.Linear:
    """A layer with normal weights and zero biases."""
    layer = nn.Linear(inputs, outputs)
    nn.init.normal_(layer.weight, std=std)
    nn.init.zeros_(layer.bias)
    return layer


def he_linear(inputs: int, outputs: int, gain: float = 1.0) -> nn.Linear:
    """A layer that scales its input's size by about `gain`."""
    return linear(inputs, outputs, gain / math.sqrt(inputs))


def layer_norm(features: Tensor) -> Tensor:
    """Normalise the last axis, with no learned scale or shift."""
    return F.layer_norm(features, features.shape[-1:])


class SwishStack(nn.Module):
    """`depth` layers of `width` units, each followed by Swish. A depth of 0 passes its input through."""

    def __init__(self, inputs: int, width: int, depth: int, gain: float = 1.0) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            he_linear(width if index else inputs, width, gain) for index in range(depth)
        )
        self.width = width if depth else inputs

    def forward(self, features: Tensor) -> Tensor:
        for layer in self.layers:
            features = F.silu(layer(features))
        return features


class HyperLayer(nn.Module):
    """A Swish layer whose weights are generated, row by row, from a goal."""

    def __init__(self, inputs: int, width: int, goal_width: int) -> None:
        super().__init__()
        self.goal_stack = SwishStack(goal_width, width, depth=2)
        bound = 1 / math.sqrt(inputs * width)
        # The transpose of nn.Linear's layout: for a few rows, BLAS is several times faster this way.
        self.generator = nn.Parameter(torch.empty(width, inputs * width).uniform_(-bound, bound))
        self.generator_bias = nn.Parameter(torch.zeros(inputs * width))
        self.bias = nn.Parameter(torch.zeros(width))
        self.matrix_shape = (inputs, width)

    def forward(self, features: Tensor, goal: Tensor) -> Tensor:
        """[N, inputs] features and an [N, goal width] goal give [N, width]."""
        if torch.is_grad_enabled() and not goal.requires_grad and goal.is_cpu:
            # Generating is most of the cost of training, and most games have only a few goals.
            # On a GPU, the host would have to wait to hear how many.
            distinct, which = goal.unique(dim=0, return_inverse=True)
            if 2 * len(distinct) <= min(len(goal), len(self.bias)):
                by_goal = F.one_hot(which, len(distinct)).unsqueeze(2) * features.unsqueeze(1)
                return F.silu(by_goal.flatten(1) @ self._weights(distinct).flatten(0, 1) + self.bias)
        return F.silu((features.unsqueeze(1) @ self._weights(goal)).squeeze(1) + self.bias)

    def _weights(self, goal: Tensor) -> Tensor:
        """[N, inputs, width]."""
        weights = layer_norm(self.goal_stack(goal)) @ self.generator + self.generator_bias
        return weights.reshape(-1, *self.matrix_shape)
