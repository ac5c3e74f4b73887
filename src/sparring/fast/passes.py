"""Explicit passes through a network's parts. Each returns its outputs and the way back through it.

Calling the way back with the gradient at the outputs stores the gradients of the part's parameters, and
returns the one at its inputs. It may overwrite its argument, and can be called once. `N` counts rows.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sparring.fast.elementwise import column_sums, swish_with_slope
from sparring.fast.lstm import recur, recur_back
from sparring.fast.products import products_for
from sparring.fast.sensors import TensorInputs
from sparring.nets.layers import SwishStack
from sparring.nets.memory import Memory
from sparring.steps import Array

Back = Callable[[Array], Any]
_IMAGES_PADDED_TO = 8


class Encoding(NamedTuple):
    """The first part of a network, as PyTorch runs it."""

    inputs: TensorInputs
    encode: Callable[[list[Tensor]], Tensor]
    parameters: list[nn.Parameter]


class Passes:
    """The passes of one thread, which writes to a gradient buffer that is laid out like `FlatAdam`'s.

    A parameter's gradient is stored, not added, so each part may be passed once between two reads of the buffer.
    """

    def __init__(self, gradients: Array, bfloat16: bool) -> None:
        self.gradients, self._bfloat16 = gradients, bfloat16
        self._known: dict[int, tuple[Array, Array]] = {}

    def views(self, parameter: Tensor) -> tuple[Array, Array]:
        """A parameter's values and its gradient."""
        if id(parameter) not in self._known:
            gradient = self.gradients[parameter.storage_offset() :][: parameter.numel()]
            self._known[id(parameter)] = parameter.detach().numpy(), gradient.reshape(parameter.shape)
        return self._known[id(parameter)]

    def product(self, weight: Tensor, inputs: Array, to_inputs: bool = True) -> tuple[Array, Back]:
        """`inputs @ weight.T`. Without `to_inputs`, the way back ends at the weight."""
        values, d_weight = self.views(weight)
        products = products_for(len(inputs), len(values), inputs.shape[1], self._bfloat16)
        left, right = products.rows(inputs), products.weights(values)

        def back(d_outputs: Array) -> Array | None:
            d_left = products.rows(d_outputs)
            products.multiply(d_left.T, left, d_weight)
            return products.multiply(d_left, right)[: len(d_outputs)] if to_inputs else None

        return products.multiply(left, right.T)[: len(inputs)], back

    def linear(self, layer: Any, inputs: Array) -> tuple[Array, Back]:
        """A linear layer without an activation."""
        (outputs, to_inputs), (bias, d_bias) = self.product(layer.weight, inputs), self.views(layer.bias)
        outputs += bias

        def back(d_outputs: Array) -> Array:
            column_sums(d_outputs, d_bias)
            return to_inputs(d_outputs)

        return outputs, back

    def swish(self, layer: Any, inputs: Array, to_inputs: bool = True) -> tuple[Array, Back]:
        """A linear layer, then Swish."""
        units, onward = self.product(layer.weight, inputs, to_inputs)
        bias, d_bias = self.views(layer.bias)
        slope = np.empty_like(units)
        swish_with_slope(units, bias, slope)

        def back(d_units: Array) -> Array | None:
            column_sums(np.multiply(slope, d_units, slope), d_bias)
            return onward(slope)

        return units, back

    def stack(self, stack: SwishStack, units: Array, to_inputs: bool = True) -> tuple[Array, Back]:
        """`SwishStack.forward`."""
        ways = []
        for depth, layer in enumerate(stack.layers):
            units, back = self.swish(layer, units, to_inputs or depth > 0)
            ways.append(back)
        return units, chain(*ways)

    def memory(
        self, memory: Memory | None, features: Array, start: Array, filled: Array
    ) -> tuple[Array, Back]:
        """`Memory.over_windows`, if there is a memory."""
        if memory is None:
            return features, chain()
        input_weight, *others = memory.lstm.all_weights[0]
        (weight, d_weight), (bias, d_bias), (state_bias, d_state_bias) = map(self.views, others)
        window, step = filled.nonzero()
        drive, to_features = self.product(input_weight, features)
        gates = np.zeros((step.max() + 1, len(filled), drive.shape[1]), np.float32)
        gates[step, window] = drive + (bias + state_bias)
        outputs, cells = np.empty((2, len(gates) + 1, len(filled), memory.width), np.float32)
        outputs[0], cells[0] = start[:, : memory.width], start[:, memory.width :]
        recur(gates, weight.T.copy(), outputs, cells)

        def back(d_steps: Array) -> Array:
            d_outputs, d_gates = np.zeros_like(outputs[1:]), np.empty_like(gates)
            d_outputs[step, window] = d_steps
            recur_back(d_outputs, weight, gates, cells, d_gates)
            d_drive = d_gates[step, window]
            np.dot(d_drive.T, outputs[step, window], d_weight)
            column_sums(d_drive, d_bias)
            d_state_bias[:] = d_bias
            return to_features(d_drive)

        return outputs[step + 1, window], back

    def encoder(self, part: Encoding, observations: list[Array], rows: Array) -> tuple[Array, Back]:
        """Leave a part to PyTorch. It comes first in the network, so the way back ends at its parameters."""
        count, convolves, parameters = len(rows), part.inputs.convolves, part.parameters
        if convolves:  # oneDNN builds and keeps a kernel for each number of images.
            rows = np.pad(rows, (0, -count % _IMAGES_PADDED_TO), "edge")
        inputs = part.inputs([sensor[rows] for sensor in observations])
        # Both are settings of this thread alone. No weight is used twice, so none is cached.
        with torch.enable_grad(), torch.autocast("cpu", torch.bfloat16, self._bfloat16 and convolves, False):
            outputs = part.encode(inputs)[:count].float()

        def back(d_outputs: Array) -> None:
            with torch.enable_grad():  # Given a gradient to start from, autograd would import sympy.
                total = (outputs * torch.from_numpy(d_outputs)).sum()
            found = torch.autograd.grad(total, parameters, materialize_grads=True)
            for parameter, gradient in zip(parameters, found, strict=True):
                self.views(parameter)[1][...] = gradient.numpy()

        return np.ascontiguousarray(outputs.detach().numpy()), back


def chain(*ways: Back) -> Back:
    """The way back through parts that were passed in this order."""

    def back(gradient: Array) -> Array:
        for way in reversed(ways):
            gradient = way(gradient)
        return gradient

    return back
