"""Explicit passes through a network's parts. Each returns its outputs and a function for its backward pass.

Called with the gradient at the outputs, that function stores the gradients of the part's parameters, and
returns the one at its inputs. It may overwrite its argument, and can be called once. `N` counts rows.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from llvmlite.binding import get_host_cpu_features
from torch import Tensor

from sparring.fast.layer_kernels import column_sums, lstm_backward, lstm_forward, swish_with_slope
from sparring.nets.layers import MLP, Memory
from sparring.steps import Array

Backward = Callable[[Array], Any]
# With fewer multiplications than this, or a narrower side, converting costs more than bfloat16 saves.
_LARGE_PRODUCT = 16_000_000
_LEAST_SIDE = 64
# For each new shape, oneDNN takes a millisecond to build a kernel and keeps half a megabyte. So rows are padded.
_ROWS_PADDED_TO = 64


class Products(NamedTuple):
    """Matrix products in one precision: float32 through NumPy's BLAS, or bfloat16 through PyTorch's oneDNN.

    A matrix is made an operand once for all its products. `multiply(left, right, out=None)` gives float32.
    """

    weights: Callable[[Array], Any]
    rows: Callable[[Array], Any]  # may add rows of zeros
    multiply: Callable[..., Array]


def _rounded(matrix: Array) -> Tensor:
    return torch.from_numpy(matrix).bfloat16()


def _rounded_and_padded(matrix: Array) -> Tensor:
    count, width = matrix.shape
    padded = torch.empty(count + -count % _ROWS_PADDED_TO, width, dtype=torch.bfloat16)
    padded[:count], padded[count:] = torch.from_numpy(matrix), 0
    return padded


def _multiply_rounded(left: Tensor, right: Tensor, out: Array | None = None) -> Array:
    out = np.empty((left.shape[0], right.shape[1]), np.float32) if out is None else out
    torch.from_numpy(out).copy_(left @ right)
    return out


_FLOAT32 = Products(np.asarray, np.asarray, np.dot)
_BFLOAT16 = Products(_rounded, _rounded_and_padded, _multiply_rounded)


def is_large(rows: int, outputs: int, inputs: int) -> bool:
    """Whether a layer of this size is quicker in bfloat16."""
    return rows * outputs * inputs >= _LARGE_PRODUCT and min(rows, outputs, inputs) >= _LEAST_SIDE


@functools.cache
def processor_has_bfloat16() -> bool:
    """Whether it multiplies them natively. Elsewhere PyTorch emulates that, many times more slowly."""
    return torch.backends.mkldnn.is_available() and get_host_cpu_features().get("avx512bf16", False)


class Passes:
    """The passes of one thread, which writes to a gradient buffer that is laid out like `FlatAdam`'s.

    A parameter's gradient is stored, not added, so each part may be passed once between two reads of the buffer.
    """

    def __init__(self, gradients: Array | None = None, bfloat16: bool = False) -> None:
        """Without `gradients`, it serves for forward passes only."""
        self.gradients, self.bfloat16 = np.empty(0, np.float32) if gradients is None else gradients, bfloat16
        self._known: dict[int, tuple[Array, Array]] = {}

    def views(self, parameter: Tensor) -> tuple[Array, Array]:
        """A parameter's values and its gradient."""
        if id(parameter) not in self._known:
            gradient = self.gradients[parameter.storage_offset() :][: parameter.numel()]
            shape = parameter.shape if len(self.gradients) else 0
            self._known[id(parameter)] = parameter.detach().numpy(), gradient.reshape(shape)
        return self._known[id(parameter)]

    def product(self, weight: Tensor, inputs: Array, to_inputs: bool = True) -> tuple[Array, Backward]:
        """`inputs @ weight.T`. Without `to_inputs`, the backward pass ends at the weight."""
        values, d_weight = self.views(weight)
        products = _BFLOAT16 if self.bfloat16 and is_large(len(inputs), *values.shape) else _FLOAT32
        left, right = products.rows(inputs), products.weights(values)

        def backward(d_outputs: Array) -> Array | None:
            d_left = products.rows(d_outputs)
            products.multiply(d_left.T, left, d_weight)
            return products.multiply(d_left, right)[: len(d_outputs)] if to_inputs else None

        return products.multiply(left, right.T)[: len(inputs)], backward

    def linear(self, layer: Any, inputs: Array) -> tuple[Array, Backward]:
        """A linear layer without an activation."""
        (outputs, to_inputs), (bias, d_bias) = self.product(layer.weight, inputs), self.views(layer.bias)
        outputs += bias

        def backward(d_outputs: Array) -> Array:
            column_sums(d_outputs, d_bias)
            return to_inputs(d_outputs)

        return outputs, backward

    def swish(self, layer: Any, inputs: Array, to_inputs: bool = True) -> tuple[Array, Backward]:
        """A linear layer, then Swish."""
        units, onward = self.product(layer.weight, inputs, to_inputs)
        bias, d_bias = self.views(layer.bias)
        slope = np.empty_like(units)
        swish_with_slope(units, bias, slope)

        def backward(d_units: Array) -> Array | None:
            column_sums(np.multiply(slope, d_units, slope), d_bias)
            return onward(slope)

        return units, backward

    def stack(self, stack: MLP, units: Array, to_inputs: bool = True) -> tuple[Array, Backward]:
        """`MLP.forward`."""
        backwards = []
        for depth, layer in enumerate(stack.layers):
            units, backward = self.swish(layer, units, to_inputs or depth > 0)
            backwards.append(backward)
        return units, chain(*backwards)

    def memory(
        self, memory: Memory | None, features: Array, start: Array, filled: Array
    ) -> tuple[Array, Backward]:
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
        lstm_forward(gates, weight.T.copy(), outputs, cells)

        def backward(d_steps: Array) -> Array:
            d_outputs, d_gates = np.zeros_like(outputs[1:]), np.empty_like(gates)
            d_outputs[step, window] = d_steps
            lstm_backward(d_outputs, weight, gates, cells, d_gates)
            d_drive = d_gates[step, window]
            np.dot(d_drive.T, outputs[step, window], d_weight)
            column_sums(d_drive, d_bias)
            d_state_bias[:] = d_bias
            return to_features(d_drive)

        return outputs[step + 1, window], backward


def chain(*backwards: Backward) -> Backward:
    """The backward pass through parts that were passed in this order."""

    def backward(gradient: Array) -> Array:
        for each in reversed(backwards):
            gradient = each(gradient)
        return gradient

    return backward
