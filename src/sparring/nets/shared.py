"""Networks for an actor and critics that read one state, with normalised layers. `N` counts rows."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from sparring.config.network import NetworkSettings
from sparring.nets.body import Body, build_encoder
from sparring.nets.custom import check_finite
from sparring.nets.layers import Memory, he_linear, layer_norm
from sparring.nets.policy import Policy
from sparring.spec import Sensor

_LONGEST_MEMORY = 100  # steps for which an untrained LSTM's slowest cell holds a value


class NormalizedMLP(nn.Module):
    """`depth` times: a linear layer whose rows have length 1, layer normalisation, and ReLU.

    Normalisation makes a row's length meaningless, and a row that has grown learns more slowly. Held at 1,
    it keeps learning at the rate that was asked for (Lyle et al., 2024).
    """

    def __init__(self, inputs: int, width: int, depth: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(he_linear(width if index else inputs, width) for index in range(depth))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(depth))
        self.width = width
        # Without a bias, the first normalisation would erase the size of the input.
        nn.init.normal_(self.layers[0].get_parameter("bias"))
        self.normalize_rows()

    def forward(self, features: Tensor) -> Tensor:
        for layer, norm in zip(self.layers, self.norms, strict=True):
            features = norm(layer(features)).relu()
        return features

    @torch.no_grad()
    def normalize_rows(self) -> None:
        """Call this after each gradient step."""
        for layer in self.layers:
            weight = layer.get_parameter("weight")
            weight /= weight.norm(dim=1, keepdim=True)


class SharedBody(Body):
    """Sensor encoders and memory give a *state*, which the critics read and train. The hidden layers come last.

    The state is the sensors' encoding with the memory's output beside it, so a memory that has learned nothing
    hides nothing. Goals are plain inputs.
    """

    def __init__(self, sensors: Sequence[Sensor], settings: NetworkSettings) -> None:
        nn.Module.__init__(self)
        self.activation, self.hyper = "relu", None
        self._user_modules = settings.user_modules()
        self.is_builtin = not self._user_modules
        self.encoder = build_encoder(sensors, settings)
        for part in self.encoder.modules() if self.is_builtin else ():
            if isinstance(
                part, nn.Sequential
            ):  # An image's features must not outgrow the values beside them.
                part.append(nn.LayerNorm(settings.hidden_units, elementwise_affine=False))
        self.state_width, hidden = self.encoder.width, settings.hidden_units
        self.embedding: nn.Linear | None = None
        self.memory = None
        if settings.memory is not None:
            self.embedding = he_linear(self.encoder.width, settings.memory.memory_size // 2)
            self.memory = Memory(self.embedding.out_features, settings.memory.memory_size)
            _spread_time_scales(self.memory)
            self.state_width += self.memory.width
        self.stack = NormalizedMLP(self.state_width, hidden, max(settings.num_layers, 1))
        self.width, self.memory_size = hidden, 0 if self.memory is None else self.memory.size

    def forward(
        self, inputs: Sequence[Tensor], memory: Tensor, planes: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        state = self.encode(inputs)
        if not self.is_builtin:
            check_finite(state, self._user_modules)
        if self.memory is not None:
            recalled, memory = self.memory.step(self._embed(state), memory)
            state = torch.cat([state, recalled], dim=1)
        return self.stack(state), memory

    def over_windows(
        self, inputs: Sequence[Tensor], memory: Tensor, filled: Tensor, planes: Tensor | None = None
    ) -> Tensor:
        return self.stack(self.states(inputs, memory, filled))

    def perceive(self, inputs: Sequence[Tensor], planes: Tensor | None = None) -> Tensor:
        return self._embed(self.encode(inputs))

    def encode(self, inputs: Sequence[Tensor]) -> Tensor:
        """[N, encoder width] the sensors, side by side."""
        return self.encoder(inputs)[0]

    def states(self, inputs: Sequence[Tensor], memory: Tensor, filled: Tensor) -> Tensor:
        """[N, state width] at the steps of several windows; see `Memory.over_windows`."""
        encoding = self.encode(inputs)
        if self.memory is None:
            return encoding
        return torch.cat([encoding, self.memory.over_windows(self._embed(encoding), memory, filled)], dim=1)

    def state_layers(self) -> nn.Module:
        """All that comes before the hidden layers."""
        return nn.ModuleList(filter(None, [self.encoder, self.embedding, self.memory]))

    def _embed(self, encoding: Tensor) -> Tensor:
        return encoding if self.embedding is None else layer_norm(self.embedding(encoding)).relu()


class SharedPolicy(Policy):
    """A policy with a `SharedBody`."""

    body: SharedBody
    _body_class = SharedBody


@torch.no_grad()
def _spread_time_scales(memory: Memory) -> None:
    """Start each cell as a running mean over its own span of steps (Tallec and Ollivier, 2018).

    What was seen long ago then shows in the state before any gradient has asked for it.
    """
    _, _, input_bias, state_bias = memory.lstm.parameters()
    in_gate, forget_gate, _, _ = input_bias.chunk(4)
    state_bias.zero_()
    forget_gate.copy_(torch.linspace(-1, math.log(_LONGEST_MEMORY), memory.width))
    in_gate.copy_(-forget_gate / 2)  # Independent inputs then give every cell about the same variance.
