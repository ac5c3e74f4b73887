"""The forward and backward pass of a `NormalizedMLP`, without autograd. `N` counts rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import nn

from sparring.fast import dsac_kernels as kernels
from sparring.fast.layer_kernels import column_sums
from sparring.nets.flat import FlatAdam
from sparring.nets.shared import NormalizedMLP
from sparring.steps import Array


class _Pass(NamedTuple):
    """What one layer's backward pass needs of its forward one."""

    inputs: Array
    normal: Array
    units: Array
    scales: Array


class ExplicitMLP:
    """A `NormalizedMLP` and its linear heads, as NumPy views of their weights and of an optimiser's gradients."""

    def __init__(self, stack: NormalizedMLP, heads: Sequence[nn.Module], optimizer: FlatAdam | None) -> None:
        pairs = zip(stack.layers, stack.norms, strict=True)
        # Each has its weight and bias, and a hidden layer then its gain and shift.
        layers = [[*layer.parameters(), *norm.parameters()] for layer, norm in pairs]
        layers += [[*head.parameters()] for head in heads]
        values = [[each.detach().numpy() for each in layer] for layer in layers]
        self._layers, self._heads = values[: len(stack.layers)], values[len(stack.layers) :]
        self._d_vectors = np.empty((3, stack.width), np.float32)
        self._gradients = [
            [optimizer.gradient_of(each).numpy() for each in layer] for layer in layers if optimizer
        ]
        self._passes: list[_Pass] = []

    def forward(self, units: Array) -> list[Array]:
        """Each head's outputs."""
        units = self.hidden(units)
        return [np.add(sums := units @ weight.T, bias, out=sums) for weight, bias in self._heads]

    def hidden(self, units: Array) -> Array:
        """[N, width] the last hidden layer."""
        self._passes = []
        for weight, bias, gain, shift in self._layers:
            sums = units @ weight.T
            done = _Pass(units, sums, np.empty_like(sums), np.empty(len(sums), np.float32))
            self._passes.append(done)
            kernels.norm_relu(sums, bias, gain, shift, done.units, done.scales)
            units = done.units
        return units

    def backward(self, d_outputs: Sequence[Array], *, store: bool, inputs: slice | None) -> Array:
        """Go back through the last `forward`. May `store` the weights' gradients, and return those of some `inputs`."""
        slopes = d_outputs[0] @ self._heads[0][0]
        for (weight, _), d_output in zip(self._heads[1:], d_outputs[1:], strict=True):
            slopes += d_output @ weight
        for (d_weight, d_bias), d_output in zip(self._gradients[len(self._layers) :], d_outputs, strict=True):
            if store:
                np.matmul(d_output.T, self._passes[-1].units, out=d_weight)
                column_sums(d_output, d_bias)
        return self.hidden_backward(slopes, store=store, inputs=inputs)

    def hidden_backward(self, slopes: Array, *, store: bool, inputs: slice | None) -> Array:
        """`backward` from [N, width] gradients at the last hidden layer, which are overwritten."""
        for depth in reversed(range(len(self._layers))):
            (weight, _, gain, _), done = self._layers[depth], self._passes[depth]
            kernels.norm_relu_backward(slopes, done.normal, done.units, done.scales, gain, self._d_vectors)
            if store:
                d_weight, d_bias, d_gain, d_shift = self._gradients[depth]
                np.matmul(slopes.T, done.inputs, out=d_weight)
                d_bias[:], d_gain[:], d_shift[:] = self._d_vectors
            if depth or inputs is not None:
                slopes = slopes @ (weight if depth else weight[:, inputs])
        return slopes

    def normalize_rows(self) -> None:
        for weight, *_ in self._layers:
            kernels.normalize_rows(weight)
