"""Building blocks, initialised as ML-Agents does so that its tuned settings carry over.

`N` counts rows, `W` windows and `L` the steps of a window. `M` is the memory size.
"""

import math
import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sparring.config.network import Activation

ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "swish": F.silu,
    "relu": F.relu,
    "leaky_relu": F.leaky_relu,
    "elu": F.elu,
    "gelu": F.gelu,
    "tanh": torch.tanh,
}
_GATES = 4
_USERS_EXTRA_STATE = re.compile(r"(?!inputs\.scalers\.).*_extra_state")


def state_layout(state: Any) -> Any:
    """The keys and tensor shapes of a nested state, without its values.

    The extra state of a user's module is left out, since it may grow, as a dictionary of counts does.
    """
    if isinstance(state, dict):
        return {
            key: None if _USERS_EXTRA_STATE.fullmatch(str(key)) else state_layout(value)
            for key, value in state.items()
        }
    return getattr(state, "shape", None)


def linear(inputs: int, outputs: int, std: float) -> nn.Linear:
    """A layer with normal weights and zero biases."""
    layer = nn.Linear(inputs, outputs)
    nn.init.normal_(layer.weight, std=std)
    nn.init.zeros_(layer.bias)
    return layer


def he_linear(inputs: int, outputs: int, gain: float = 1.0) -> nn.Linear:
    """A layer that scales its input's size by about `gain`."""
    return linear(inputs, outputs, gain / math.sqrt(inputs))


def value_heads(width: int, streams: int, each: int = 1) -> nn.Linear:
    """`each` outputs for every reward stream, Xavier-initialised as if a stream had a layer of its own."""
    layer = nn.Linear(width, streams * each)
    bound = math.sqrt(6 / (width + each))
    nn.init.uniform_(layer.weight, -bound, bound)
    nn.init.zeros_(layer.bias)
    return layer


def layer_norm(features: Tensor) -> Tensor:
    """Normalise the last axis, with no learned scale or shift."""
    return F.layer_norm(features, features.shape[-1:])


class MLP(nn.Module):
    """`depth` layers of `width` units, each followed by the activation. A depth of 0 passes its input through."""

    def __init__(
        self, inputs: int, width: int, depth: int, gain: float = 1.0, activation: Activation = "swish"
    ) -> None:
        super().__init__()
        self.activation, self._activate = activation, ACTIVATIONS[activation]
        self.layers = nn.ModuleList(
            he_linear(width if index else inputs, width, gain) for index in range(depth)
        )
        self.width = width if depth else inputs

    def forward(self, features: Tensor) -> Tensor:
        for layer in self.layers:
            features = self._activate(layer(features))
        return features


class HyperLayer(nn.Module):
    """A layer whose weights a hypernetwork generates, row by row, from a goal."""

    def __init__(self, inputs: int, width: int, goal_width: int, activation: Activation = "swish") -> None:
        super().__init__()
        self._activate = ACTIVATIONS[activation]
        self.goal_stack = MLP(goal_width, width, depth=2, activation=activation)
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
                return self._activate(by_goal.flatten(1) @ self._weights(distinct).flatten(0, 1) + self.bias)
        return self._activate((features.unsqueeze(1) @ self._weights(goal)).squeeze(1) + self.bias)

    def _weights(self, goal: Tensor) -> Tensor:
        """[N, inputs, width]."""
        weights = layer_norm(self.goal_stack(goal)) @ self.generator + self.generator_bias
        return weights.reshape(-1, *self.matrix_shape)


def unroll(lstm: nn.LSTM, windows: Tensor, memory: Tensor) -> Tensor:
    """The [W, L, width] outputs for [W, L, inputs] windows that start from [W, M] memories."""
    return lstm(windows, tuple(half.contiguous() for half in memory.unsqueeze(0).chunk(2, dim=2)))[0]


class Memory(nn.Module):
    """An LSTM whose state is one vector: the output, then the cell."""

    def __init__(self, inputs: int, size: int) -> None:
        super().__init__()
        self.size = size
        self.width = size // 2
        self.lstm = nn.LSTM(inputs, self.width, batch_first=True)
        self.unroll: Callable[[nn.LSTM, Tensor, Tensor], Tensor] = unroll
        for name, parameter in self.lstm.named_parameters():
            for gate, block in enumerate(parameter.data.chunk(_GATES)):
                if name.startswith("weight"):
                    nn.init.xavier_uniform_(block)
                else:
                    block.fill_(gate == 1)  # The forget gate starts open.

    def use_unroll(self, function: Callable[[nn.LSTM, Tensor, Tensor], Tensor]) -> None:
        """Go through windows with `function`, which computes what `unroll` does."""
        self.unroll = function

    def step(self, features: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Advance [N, M] memories by one step each. Returns the [N, width] output and the new memories."""
        state = memory[:, : self.width], memory[:, self.width :]
        output, cell = torch.lstm_cell(features, state, *self.lstm.parameters())
        return output, torch.cat([output, cell], dim=1)

    def over_windows(self, features: Tensor, memory: Tensor, filled: Tensor) -> Tensor:
        """The [N, width] outputs along windows of consecutive steps.

        Args:
            features: [N, inputs] the real steps, window after window.
            memory: [W, M] the memory before each window.
            filled: [W, L] true at those steps. Padding comes last, so it cannot reach a real step.
        """
        # Indexing by `filled` itself would make the host wait for a GPU, to hear how many steps there are.
        places = (~filled).flatten().int().argsort(stable=True)[: len(features)]
        padded = features.new_zeros(filled.numel(), features.shape[1])
        padded[places] = features
        outputs = self.unroll(self.lstm, padded.unflatten(0, filled.shape), memory)
        return outputs.flatten(0, 1).index_select(0, places)

    def along_chains(
        self, features: Tensor, successor: Tensor, first: Tensor, memory: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Follow every agent through a linked table. Returns [N, width] outputs and the [N, M] memory before each row.

        Args:
            features: [N, inputs].
            successor: [N] the same agent's next row, or -1.
            first: [agents] the rows that are nobody's successor.
            memory: [agents, M] the memory before those rows.
        """
        outputs = features.new_empty(len(features), self.width)
        before = features.new_empty(len(features), self.size)
        rows = first
        while len(rows):
            before[rows] = memory
            outputs[rows], memory = self.step(features[rows], memory)
            rows = successor[rows]
            memory, rows = memory[rows >= 0], rows[rows >= 0]
        return outputs, before
