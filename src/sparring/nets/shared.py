"""Networks for an actor and critics that read one state, with normalised layers. `N` counts rows."""

import math
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from sparring.config.network import NetworkSettings
from sparring.nets.boards import light_convolution
from sparring.nets.body import Body, SensorEncoder, build_encoder
from sparring.nets.cameras import CoarsePixels, WithKeypoints, coarse_convolution, is_camera
from sparring.nets.custom import check_finite
from sparring.nets.inputs import Inputs
from sparring.nets.layers import Memory, he_linear, layer_norm
from sparring.nets.policy import Policy
from sparring.nets.traces import Traces
from sparring.spec import BehaviorSpec, Sensor, SensorKind

_FIRST_PICTURE_GAIN = (
    0.25  # Until they are trained, a convolution's features are noise that drowns the keypoints.
)
_FEATURES_A_KEYPOINT = 8  # of a camera's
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
        normalize_rows(self)

    def forward(self, features: Tensor) -> Tensor:
        for layer, norm in zip(self.layers, self.norms, strict=True):
            features = norm(layer(features)).relu()
        return features


@torch.no_grad()
def normalize_rows(network: nn.Module) -> None:
    """Give the rows of all its `NormalizedMLP`s length 1. Call this after each gradient step."""
    for part in network.modules():
        for layer in part.layers if isinstance(part, NormalizedMLP) else ():
            weight = layer.get_parameter("weight")
            weight.div_(weight.norm(dim=1, keepdim=True))


class SharedBody(Body):
    """Sensor encoders and memory give a *state*, which the critics read and train. The hidden layers come last.

    The state holds the sensors' encoding as well as what is remembered, so a memory that has learned nothing
    hides nothing. Vectors are remembered by `Traces`, and what an encoder has made by an LSTM.
    Beside a camera, a goal scales each feature (Perez et al., 2018), or it would be lost among them.
    """

    stack: NormalizedMLP  # type: ignore[assignment]

    def __init__(self, sensors: Sequence[Sensor], settings: NetworkSettings) -> None:
        nn.Module.__init__(self)
        self.activation, self.hyper = "relu", None
        self._user_modules = settings.user_modules()
        self.is_builtin = not self._user_modules
        self.encoder = build_encoder(sensors, settings)
        if isinstance(self.encoder, SensorEncoder):
            self.encoder.replace_encoders(sensors, partial(_adapted_encoder, settings))
        self.state_width, hidden = self.encoder.width, settings.hidden_units
        conditioned = settings.goal_conditioning_type == "hyper" and any(map(is_camera, sensors))
        goals = self.encoder.goal_width * conditioned
        self.gate = he_linear(goals, self.encoder.width) if goals else None
        self.embedding: nn.Linear | None = None
        self.memory = None
        if settings.memory is not None and self.encoder.only_joins:
            self.memory = Traces(self.encoder.width, settings.memory.memory_size)
            self.state_width = self.memory.width
        elif settings.memory is not None:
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
            state = self._with_recalled(state, recalled)
        return self.stack(state), memory

    def over_windows(
        self, inputs: Sequence[Tensor], memory: Tensor, filled: Tensor, planes: Tensor | None = None
    ) -> Tensor:
        return self.stack(self.states(inputs, memory, filled))

    def perceive(self, inputs: Sequence[Tensor], planes: Tensor | None = None) -> Tensor:
        return self._embed(self.encode(inputs))

    def encode(self, inputs: Sequence[Tensor]) -> Tensor:
        """[N, encoder width] the sensors, side by side."""
        encoding, goal = self.encoder(inputs)
        return encoding if self.gate is None else encoding * (1 + self.gate(goal))

    def states(self, inputs: Sequence[Tensor], memory: Tensor, filled: Tensor) -> Tensor:
        """[N, state width] at the steps of several windows; see `Memory.over_windows`."""
        encoding = self.encode(inputs)
        if self.memory is None:
            return encoding
        return self._with_recalled(encoding, self.memory.over_windows(self._embed(encoding), memory, filled))

    def state_layers(self) -> nn.Module:
        """All that comes before the hidden layers."""
        return nn.ModuleList(filter(None, [self.encoder, self.gate, self.embedding, self.memory]))

    def _embed(self, encoding: Tensor) -> Tensor:
        return encoding if self.embedding is None else layer_norm(self.embedding(encoding))

    def _with_recalled(self, encoding: Tensor, recalled: Tensor) -> Tensor:
        return recalled if isinstance(self.memory, Traces) else torch.cat([encoding, recalled], dim=1)


class SharedPolicy(Policy):
    """A policy with a `SharedBody`."""

    body: SharedBody
    _body_class = SharedBody

    def __init__(self, spec: BehaviorSpec, settings: NetworkSettings) -> None:
        super().__init__(spec, settings, squashed=True)
        if isinstance(self.body.memory, Traces):  # They hold raw values, which never go out of date.
            self.inputs = Inputs(spec.sensors, normalize=False)
        for index, sensor in enumerate(spec.sensors):
            if is_coarse(sensor, settings):
                self.inputs.scalers[index] = CoarsePixels(sensor)


def has_traces(spec: BehaviorSpec, settings: NetworkSettings) -> bool:
    """Whether a `SharedPolicy` would have `Traces` for its memory."""
    read = (each for each in spec.sensors if all(each.shape))
    plain = all(each.kind is SensorKind.VECTOR and not settings.convolves(each) for each in read)
    return settings.memory is not None and plain and not settings.user_modules()


def memory_size(spec: BehaviorSpec, settings: NetworkSettings) -> int:
    """That of a `SharedPolicy`, without building one."""
    size = 0 if settings.memory is None else settings.memory.memory_size
    if not has_traces(spec, settings):
        return size
    return Traces(sum(math.prod(each.shape) for each in spec.sensors), size).size


def is_coarse(sensor: Sensor, settings: NetworkSettings) -> bool:
    """Whether it is a camera that gets the cheap encoder, which is what `simple` stands for here."""
    own = settings.body is not None or sensor.name in settings.encoders or settings.convolves(sensor)
    return is_camera(sensor) and settings.vis_encode_type == "simple" and not own


def _adapted_encoder(settings: NetworkSettings, sensor: Sensor, encoder: nn.Module) -> nn.Module:
    """The encoder of a picture or a board, with its dense layer normalised like the rest."""
    width = settings.hidden_units
    if is_coarse(sensor, settings):
        shape, points = CoarsePixels(sensor).mean.shape[1:], width // _FEATURES_A_KEYPOINT
        layers, inputs = coarse_convolution(*shape)
        dense = NormalizedMLP(inputs, width - 2 * points, 1)
        nn.init.constant_(dense.norms[0].get_parameter("weight"), _FIRST_PICTURE_GAIN)
        features = nn.Sequential(*layers, dense)
        return WithKeypoints(features, shape, points) if points else features
    if settings.convolves(sensor):
        layers, inputs = light_convolution(sensor)
        return nn.Sequential(*layers, NormalizedMLP(inputs, width, 1))
    if not isinstance(encoder, nn.Sequential) or sensor.name in settings.encoders:
        return encoder
    *layers, plain, _ = encoder
    return nn.Sequential(*layers, NormalizedMLP(plain.get_parameter("weight").shape[1], width, 1))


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
