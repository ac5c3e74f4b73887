"""Explicit passes through a network's parts. Each returns its outputs and a function for its backward pass.

Called with the gradient at the outputs, that function stores the gradients of the part's parameters, and
returns the one at its inputs. It may overwrite its argument, and can be called once. `N` counts rows.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from llvmlite.binding import get_host_cpu_features
from torch import Tensor, nn

from sparring.fast.inputs import TensorInputs
from sparring.fast.layer_kernels import add_rows, column_sums, lstm_backward, lstm_forward, swish_with_slope
from sparring.nets.attention import HEADS, AttentionPool
from sparring.nets.layers import MLP, Memory
from sparring.ops.compiled import kernel
from sparring.steps import Array

Backward = Callable[[Array], Any]
_IMAGES_PADDED_TO = 8
_NORM_EPSILON = np.float32(1e-5)  # PyTorch's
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

    def product(self, weight: Tensor, inputs: Array, to_inputs: bool = True) -> tuple[Array, Backward]:
        """`inputs @ weight.T`. Without `to_inputs`, the backward pass ends at the weight."""
        values, d_weight = self.views(weight)
        products = _BFLOAT16 if self._bfloat16 and is_large(len(inputs), *values.shape) else _FLOAT32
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

    def encoder(self, part: Encoding, observations: list[Array], rows: Array) -> tuple[Array, Backward]:
        """Leave a part to PyTorch. It comes first in the network, so the backward pass ends at its parameters."""
        count, convolves, parameters = len(rows), part.inputs.convolves, part.parameters
        if convolves:  # oneDNN builds and keeps a kernel for each number of images.
            rows = np.pad(rows, (0, -count % _IMAGES_PADDED_TO), "edge")
        inputs = part.inputs([sensor[rows] for sensor in observations])
        # Both are settings of this thread alone. No weight is used twice, so none is cached.
        with torch.enable_grad(), torch.autocast("cpu", torch.bfloat16, self._bfloat16 and convolves, False):
            outputs = part.encode(inputs)[:count].float()

        def backward(d_outputs: Array) -> None:
            with torch.enable_grad():  # Given a gradient to start from, autograd would import sympy.
                total = (outputs * torch.from_numpy(d_outputs)).sum()
            found = torch.autograd.grad(total, parameters, materialize_grads=True)
            for parameter, gradient in zip(parameters, found, strict=True):
                self.views(parameter)[1][...] = gradient.numpy()

        return np.ascontiguousarray(outputs.detach().numpy()), backward


def chain(*backwards: Backward) -> Backward:
    """The backward pass through parts that were passed in this order."""

    def backward(gradient: Array) -> Array:
        for each in reversed(backwards):
            gradient = each(gradient)
        return gradient

    return backward


def pool_sets(passes: Passes, pool: AttentionPool, entities: Array, sets: Array) -> tuple[Array, Backward]:
    """`AttentionPool` over sets that share their entities, as POCA's groups do: each is projected only once.

    It gives [S, H] for [T, H] entities, which it overwrites, and [S, G] indices into them, padded with -1. The sets
    are packed: `entity` names the one in each of `P` places, and set `s` has those from `starts[s]` to `starts[s + 1]`.
    """
    sizes = (sets >= 0).sum(axis=1)
    entity, starts = sets[sets >= 0], np.append(0, sizes.cumsum())
    scales = _normalize(entities)
    projections = [passes.linear(layer, entities) for layer in (pool.query, pool.key, pool.value)]
    query, key, value = (projected for projected, _ in projections)
    weights = np.empty((len(entity), HEADS, sets.shape[1]), np.float32)
    mixed, to_attended = passes.linear(pool.output, _attend(query, key, value, entity, starts, weights))
    add_rows(mixed, np.arange(len(entity)), entities, entity)
    mixed_scales, owner = _normalize(mixed), np.repeat(np.arange(len(sets)), sizes)
    share = (1 / sizes[:, None]).astype(np.float32)
    totals = np.zeros((len(sets), pool.width), np.float32)
    add_rows(totals, owner, mixed, np.arange(len(entity)))

    def backward(d_pooled: Array) -> Array:
        d_mixed, d_entities = (d_pooled * share)[owner], np.zeros_like(entities)
        _normalize_backward(d_mixed, mixed, mixed_scales)
        add_rows(d_entities, entity, d_mixed, np.arange(len(entity)))
        gradients = _attend_backward(to_attended(d_mixed), query, key, value, entity, starts, weights)
        for gradient, (_, to_entities) in zip(gradients, projections, strict=True):
            d_entities += to_entities(gradient)
        _normalize_backward(d_entities, entities, scales)
        return d_entities

    return totals * share, backward


@kernel
def _dot(left: Array, right: Array) -> np.float32:
    total = np.float32(0)
    for index in range(len(left)):
        total += left[index] * right[index]
    return total


@kernel
def _add(target: Array, factor: np.float32, source: Array) -> None:
    for index in range(len(target)):
        target[index] += factor * source[index]


@kernel
def _normalize(matrix: Array) -> Array:
    """`layer_norm` in place. Returns what each row was multiplied by."""
    scales, evenly = np.empty(len(matrix), np.float32), np.empty(matrix.shape[1], np.float32)
    evenly[:] = 1 / len(evenly)
    for index in range(len(matrix)):
        row = matrix[index]
        mean = _dot(row, evenly)
        for column in range(len(row)):
            row[column] -= mean
        scale = scales[index] = np.float32(1) / np.sqrt(_dot(row, row) * evenly[0] + _NORM_EPSILON)
        for column in range(len(row)):
            row[column] *= scale
    return scales


@kernel
def _normalize_backward(gradient: Array, normalized: Array, scales: Array) -> None:
    """Turn the gradient after `_normalize` into the one before it."""
    evenly = np.empty(gradient.shape[1], np.float32)
    evenly[:] = 1 / len(evenly)
    for index in range(len(gradient)):
        row, output, scale = gradient[index], normalized[index], scales[index]
        mean, along = _dot(row, evenly), _dot(row, output) * evenly[0]
        for column in range(len(row)):
            row[column] = (row[column] - mean - along * output[column]) * scale


@kernel
def _attend(query: Array, key: Array, value: Array, entity: Array, starts: Array, weights: Array) -> Array:
    """[P, H] what each place takes from the values of its set. Fills the [P, heads, G] `weights`."""
    attended = np.zeros((len(entity), query.shape[1]), np.float32)
    size, scale = query.shape[1] // HEADS, np.float32(1 / math.sqrt(query.shape[1]))
    for number in range(len(starts) - 1):
        mates = entity[starts[number] : starts[number + 1]]
        for place in range(starts[number], starts[number + 1]):
            for head in range(HEADS):
                part, shares = slice(head * size, (head + 1) * size), weights[place, head]
                top, total = np.float32(-np.inf), np.float32(0)
                for index in range(len(mates)):
                    shares[index] = scale * _dot(query[entity[place], part], key[mates[index], part])
                    top = max(top, shares[index])
                for index in range(len(mates)):
                    shares[index] = np.exp(shares[index] - top)
                    total += shares[index]
                for index in range(len(mates)):
                    shares[index] /= total
                    _add(attended[place, part], shares[index], value[mates[index], part])
    return attended


@kernel
def _attend_backward(
    d_attended: Array, query: Array, key: Array, value: Array, entity: Array, starts: Array, weights: Array
) -> Array:
    """[3, T, H] the gradients at the queries, the keys and the values."""
    found, d_shares = np.zeros((3, *query.shape), np.float32), np.empty(weights.shape[2], np.float32)
    size, scale = query.shape[1] // HEADS, np.float32(1 / math.sqrt(query.shape[1]))
    for number in range(len(starts) - 1):
        mates = entity[starts[number] : starts[number + 1]]
        for place in range(starts[number], starts[number + 1]):
            for head in range(HEADS):
                part, shares, own = slice(head * size, (head + 1) * size), weights[place, head], entity[place]
                for index in range(len(mates)):
                    d_shares[index] = _dot(d_attended[place, part], value[mates[index], part])
                mean = _dot(d_shares[: len(mates)], shares)
                for index, mate in enumerate(mates):
                    d_score = scale * shares[index] * (d_shares[index] - mean)
                    _add(found[0, own, part], d_score, key[mate, part])
                    _add(found[1, mate, part], d_score, query[own, part])
                    _add(found[2, mate, part], shares[index], d_attended[place, part])
    return found
