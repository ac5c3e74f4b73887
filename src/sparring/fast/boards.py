"""The forward and backward pass from vectors and boards to DSAC's state, without autograd. `N` counts rows."""

from itertools import accumulate
from typing import Any

import numpy as np
from torch import nn

from sparring.fast import board_kernels as kernels
from sparring.fast.inputs import is_stock, vector_scaler
from sparring.fast.normalized_mlp import ExplicitMLP
from sparring.nets.boards import BoardConvolution
from sparring.nets.body import SensorEncoder
from sparring.nets.flat import FlatAdam
from sparring.nets.shared import NormalizedMLP, SharedPolicy
from sparring.steps import Array

_BOARD_LAYERS = [BoardConvolution, nn.LeakyReLU, nn.Flatten, NormalizedMLP]


class ExplicitEncoder:
    """`Inputs` and `SensorEncoder`. It follows the weights and the normalisers as they change."""

    @staticmethod
    def covers(policy: SharedPolicy) -> bool:
        """Whether it has no memory, and only vectors and boards that take one convolution."""
        encoder = policy.body.encoder
        if (
            not (isinstance(encoder, SensorEncoder) and is_stock(policy))
            or policy.memory_size
            or encoder.entities
        ):
            return False
        kinds = ([type(layer) for layer in part.children()] for part in encoder.encoders)
        return policy.body.is_builtin and all(each in ([], _BOARD_LAYERS) for each in kinds)

    def __init__(self, policy: SharedPolicy, optimizer: FlatAdam | None = None) -> None:
        """Only with the `optimizer` of all the encoders' weights can it go `backward`."""
        self._parts: dict[int, _Vector | _Board] = {}  # by sensor
        encoder = policy.body.encoder
        assert isinstance(encoder, SensorEncoder)
        sensors = zip(policy.spec.sensors, policy.inputs.scalers, encoder.encoders, strict=True)
        for index, (sensor, scaler, layers) in enumerate(sensors):
            if isinstance(layers, nn.Sequential):
                self._parts[index] = _Board(layers, optimizer)
            elif all(sensor.shape):
                self._parts[index] = _Vector(scaler, sensor.shape[0])
        ends = accumulate(part.width for part in self._parts.values())
        placed = zip(self._parts.values(), ends, strict=True)
        self._boards = {
            part: slice(end - part.width, end) for part, end in placed if isinstance(part, _Board)
        }
        self.dense_layers = [board.dense for board in self._boards]

    def forward(self, observations: list[Array]) -> Array:
        """[N, F] states."""
        parts = [part.forward(observations[index]) for index, part in self._parts.items()]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)

    def backward(self, slopes: Array) -> None:
        """Store the weights' gradients, given the [N, F] ones at the last `forward`'s states."""
        for board, columns in self._boards.items():
            board.backward(np.ascontiguousarray(slopes[:, columns]))


class _Vector:
    def __init__(self, scaler: nn.Module, width: int) -> None:
        self.forward, self.width = vector_scaler(scaler), width


class _Board:
    def __init__(self, layers: Any, optimizer: FlatAdam | None) -> None:
        first, _, _, dense = layers
        board, convolution = first.planes.board, first.convolution
        self.dense, self.width = ExplicitMLP(dense, [], optimizer), dense.width
        self._weight, self._bias = (each.detach().numpy() for each in convolution.parameters())
        self._gradients = [
            optimizer.gradient_of(each).numpy() for each in convolution.parameters() if optimizer
        ]
        self._layout = board.shape, np.array(board.codes, np.int64), board.large
        self._margin = 2 - convolution.padding[0]
        self._shape = len(self._bias), *(side + 2 - 2 * self._margin for side in board.planes[1:])

    def forward(self, values: Array) -> Array:
        self._cells = kernels.occupied(np.ascontiguousarray(values).reshape(len(values), -1), *self._layout)
        self._planes = np.empty((len(values), *self._shape), np.float32)
        taps = _as_taps(self._weight).copy().reshape(self._weight.shape[1], 3, -1)
        kernels.convolve(*self._cells, taps, self._bias, self._margin, self._planes)
        return self.dense.hidden(self._planes.reshape(len(values), -1))

    def backward(self, slopes: Array) -> None:
        slopes = self.dense.hidden_backward(slopes, store=True, inputs=slice(None)).reshape(
            self._planes.shape
        )
        d_taps = np.zeros(_as_taps(self._weight).shape, np.float32)
        kernels.convolve_backward(
            *self._cells, self._planes, slopes, self._margin, d_taps.reshape(len(d_taps), 3, -1)
        )
        d_weight, d_bias = self._gradients
        _as_taps(d_weight)[:] = d_taps
        d_bias[:] = slopes.sum(axis=0).sum(axis=(1, 2))


def _as_taps(weight: Array) -> Array:
    """A [planes, 3, 3, channels] view of a convolution's weights, flipped."""
    return weight[:, :, ::-1, ::-1].transpose(1, 2, 3, 0)
