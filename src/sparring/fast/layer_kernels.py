"""Forward and backward passes through layers that live in a flat buffer.

A layer is four integers: where its weights and its biases start, and its input and output widths.
`N` counts rows, `H` hidden units and `D` hidden layers.
"""

import numpy as np
from torch import nn

from sparring.fast.elementwise import column_sums, sigmoid, swish_with_slope
from sparring.ops.compiled import kernel
from sparring.steps import Array

_SMALL_PRODUCT = 1200  # results


def locate(layer: nn.Module) -> Array:
    """The four integers of a linear layer whose parameters a `FlatAdam` holds."""
    weight, bias = layer.parameters()
    return np.array([weight.storage_offset(), bias.storage_offset(), *reversed(weight.shape)], np.int64)


@kernel
def affine(inputs: Array, weight: Array, bias: Array) -> Array:
    """`inputs @ weight.T + bias`, for the few rows of agents that decide at once.

    OpenBLAS first copies the weights of a large product, which for few rows takes three times as long as the
    sums. It multiplies a small product as it stands, so the layer is cut into such.
    """
    outputs = np.empty((len(inputs), len(weight)), np.float32)
    block = _SMALL_PRODUCT // max(len(inputs), 1) // 16 * 16 or len(weight)
    for first in range(0, len(weight), block):
        part, shift = np.dot(inputs, weight[first : first + block].T), bias[first:]
        for row in range(len(part)):
            target = outputs[row, first:]
            for column in range(part.shape[1]):
                target[column] = part[row, column] + shift[column]
    return outputs


@kernel
def swish_layer(inputs: Array, weight: Array, bias: Array) -> Array:
    """`affine`, then Swish."""
    units = affine(inputs, weight, bias)
    for row in range(units.shape[0]):
        for column in range(units.shape[1]):
            units[row, column] *= sigmoid(units[row, column])
    return units


@kernel
def _parameters(flat: Array, layer: Array) -> tuple[Array, Array]:
    weight, bias, inputs, outputs = layer[0], layer[1], layer[2], layer[3]
    return flat[weight : weight + inputs * outputs].reshape((outputs, inputs)), flat[bias : bias + outputs]


@kernel
def _store_gradients(gradients: Array, layer: Array, inputs: Array, d_outputs: Array) -> None:
    d_weight, d_bias = _parameters(gradients, layer)
    np.dot(d_outputs.T, inputs, d_weight)
    column_sums(d_outputs, d_bias)


@kernel
def _times_transposed(inputs: Array, weight: Array, outputs: Array) -> None:
    """OpenBLAS is a quarter faster if small weights are turned round first. For large ones, that does not pay."""
    if weight.size > 64 * 64 or len(inputs) < 32:
        np.dot(inputs, weight.T, outputs)
        return
    turned = np.empty((weight.shape[1], len(weight)), np.float32)
    for row in range(turned.shape[0]):
        for column in range(turned.shape[1]):
            turned[row, column] = weight[column, row]
    np.dot(inputs, turned, outputs)


@kernel
def stack_forward(values: Array, layers: Array, inputs: Array, units: Array, slopes: Array) -> None:
    """Fill the [D, N, H] `units` of each Swish layer, and their `slopes` for the way back."""
    for depth in range(len(layers)):
        weight, bias = _parameters(values, layers[depth])
        _times_transposed(units[depth - 1] if depth else inputs, weight, units[depth])
        swish_with_slope(units[depth], bias, slopes[depth])


@kernel
def stack_backward(
    values: Array, gradients: Array, layers: Array, inputs: Array, units: Array, slopes: Array, d_units: Array
) -> None:
    """Store each layer's gradients, given the [N, H] one at the last units. Overwrites that and `slopes`."""
    for depth in range(len(layers) - 1, -1, -1):
        d_sums = slopes[depth]
        for row in range(d_sums.shape[0]):
            for column in range(d_sums.shape[1]):
                d_sums[row, column] *= d_units[row, column]
        _store_gradients(gradients, layers[depth], units[depth - 1] if depth else inputs, d_sums)
        if depth:
            np.dot(d_sums, _parameters(values, layers[depth])[0], d_units)


@kernel
def head_forward(values: Array, layer: Array, units: Array, outputs: Array) -> None:
    """Fill the `outputs` of a layer that has no activation."""
    weight, bias = _parameters(values, layer)
    np.dot(units, weight.T, outputs)
    for row in range(outputs.shape[0]):
        for column in range(outputs.shape[1]):
            outputs[row, column] += bias[column]


@kernel
def head_backward(
    values: Array, gradients: Array, layer: Array, units: Array, d_outputs: Array, d_units: Array, add: bool
) -> None:
    """Store the layer's gradients. Write the one at its [N, H] input to `d_units`, or `add` it."""
    _store_gradients(gradients, layer, units, d_outputs)
    weight = _parameters(values, layer)[0]
    if add:
        share = np.dot(d_outputs, weight)
        for row in range(share.shape[0]):
            for column in range(share.shape[1]):
                d_units[row, column] += share[row, column]
    else:
        np.dot(d_outputs, weight, d_units)
