"""Kernels for layers: element-wise steps, dense stacks that live in a flat buffer, and the LSTM.

`N` counts rows, `H` hidden units, `D` hidden layers, `W` windows and `L` steps a window. A dense layer is four
integers: where its weights and its biases start, and its input and output widths. The LSTM's gates are in PyTorch's
order: input, forget, candidate, output. Constants are float32: one float64 among them would halve the vector width.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sparring.nets.flat import ADAM_EPSILON, MEAN_DECAY, SQUARE_DECAY
from sparring.nets.inputs import NORMALIZED_LIMIT
from sparring.ops.compiled import kernel
from sparring.steps import Array

_ZERO, _HALF, _ONE, _TWO = np.float32(0), np.float32(0.5), np.float32(1), np.float32(2)
_LN2, _LOG2_E = np.float32(math.log(2)), np.float32(1 / math.log(2))
_PER_BYTE = np.float32(1 / 255)
_EXP_LIMIT = np.float32(50)
_TAYLOR = tuple(np.float32(1 / math.factorial(power)) for power in range(6, -1, -1))
_NORMALIZED_LIMIT = np.float32(NORMALIZED_LIMIT)
# Below this, a decaying average of Adam's is set to 0 before it turns denormal, which is very slow on some processors.
_NEGLIGIBLE = np.float32(1e-30)
_SMALL_PRODUCT = 1200  # results


@kernel
def exp(value: np.float32) -> np.float32:
    """Accurate to float32 from -50 to 50. Unlike the C library's, this vectorises: exp(x) = 2^k exp(x - k ln 2)."""
    exponent = min(max(value, -_EXP_LIMIT), _EXP_LIMIT)
    power = np.floor(exponent * _LOG2_E + _HALF)
    rest = exponent - power * _LN2
    series = _ZERO
    for coefficient in _TAYLOR:
        series = series * rest + coefficient
    two_to_power = np.int32((np.int32(power) + 127) << 23).view(np.float32)
    return series * two_to_power


@kernel
def sigmoid(value: np.float32) -> np.float32:
    return _ONE / (_ONE + exp(-value))


@kernel
def swish_with_slope(units: Array, bias: Array, slope: Array) -> None:
    """Add the [H] bias to [N, H] units and apply Swish, in place. Write its derivative to `slope`."""
    for row in range(units.shape[0]):
        for column in range(units.shape[1]):
            value = units[row, column] + bias[column]
            gate = sigmoid(value)
            units[row, column] = value * gate
            slope[row, column] = gate + value * gate * (_ONE - gate)


@kernel
def column_sums(matrix: Array, sums: Array) -> None:
    """Fill the [H] `sums` of an [N, H] matrix."""
    sums[:] = 0
    for row in range(matrix.shape[0]):
        for column in range(matrix.shape[1]):
            sums[column] += matrix[row, column]


@kernel
def add_rows(target: Array, target_rows: Array, source: Array, source_rows: Array) -> None:
    """`target[target_rows] += source[source_rows]`, where a row may be added to several times."""
    for index in range(len(target_rows)):
        total, row = target[target_rows[index]], source[source_rows[index]]
        for column in range(len(total)):
            total[column] += row[column]


@kernel
def scale_pixels(planes: Array, mean: Array, std: float) -> Array:
    """From [N, C, pixels] bytes to [N, pixels * C] floats with the channels last, `(byte / 255 - mean) / std`."""
    count, channels, pixels = planes.shape
    result, per_std = np.empty((count, pixels * channels), np.float32), np.float32(1 / std)
    for index in range(count):
        image, scaled = planes[index], result[index]
        if channels == 3:  # The same loop twice: with a constant stride, it vectorises.
            for pixel in range(pixels):
                for channel in range(3):
                    value = np.float32(image[channel, pixel]) * _PER_BYTE - mean[channel, pixel]
                    scaled[3 * pixel + channel] = value * per_std
        else:
            for channel in range(channels):
                for pixel in range(pixels):
                    value = np.float32(image[channel, pixel]) * _PER_BYTE - mean[channel, pixel]
                    scaled[channels * pixel + channel] = value * per_std
    return result


@kernel
def average_cells(images: Array, cell: int) -> Array:
    """`avg_pool2d` of [N, C, H, W] bytes, from 0 to 1."""
    count, channels, height, width = images.shape
    result = np.empty((count, channels, height // cell, width // cell), np.float32)
    band, scale = np.empty(width, np.float32), _PER_BYTE / np.float32(cell * cell)
    for index in range(count):
        for channel in range(channels):
            for y in range(height // cell):
                band[:] = 0
                for line in images[index, channel, y * cell : (y + 1) * cell]:
                    for column in range(width):
                        band[column] += line[column]
                averages = result[index, channel, y]
                averages[:] = 0
                for offset in range(np.uint64(cell)):  # Unsigned, so that no index can wrap round.
                    for x in range(np.uint64(len(averages))):
                        averages[x] += band[x * np.uint64(cell) + offset] * scale
    return result


@kernel
def normalize(values: Array, mean: Array, std: Array) -> Array:
    """`Normalizer.forward` for [N, F] values."""
    result = np.empty(values.shape, np.float32)
    for row in range(values.shape[0]):
        for column in range(values.shape[1]):
            scaled = (values[row, column] - mean[column]) / std[column]
            result[row, column] = min(max(scaled, -_NORMALIZED_LIMIT), _NORMALIZED_LIMIT)
    return result


@kernel
def adam(
    values: Array, gradients: Array, means: Array, squares: Array, step: int, learning_rate: float
) -> None:
    """Adam's step number `step`, counted from 1, on flat arrays."""
    size = np.float32(learning_rate / (1 - math.pow(MEAN_DECAY, float(step))))
    unbias = np.float32(1 / math.sqrt(1 - math.pow(SQUARE_DECAY, float(step))))
    for index in range(len(values)):
        gradient = gradients[index]
        mean = means[index] + np.float32(1 - MEAN_DECAY) * (gradient - means[index])
        square = squares[index] + np.float32(1 - SQUARE_DECAY) * (gradient * gradient - squares[index])
        means[index] = _ZERO if abs(mean) < _NEGLIGIBLE else mean
        squares[index] = _ZERO if square < _NEGLIGIBLE else square
        values[index] -= size * mean / (np.sqrt(square) * unbias + np.float32(ADAM_EPSILON))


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
    """Fill the [D, N, H] `units` of each Swish layer, and their `slopes` for the backward pass."""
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


def fused_unroll(lstm: nn.LSTM, windows: Tensor, memory: Tensor) -> Tensor:
    """`nets.layers.unroll` on the CPU, where PyTorch's own LSTM spends most of its time on set-up for each step."""
    input_weight, state_weight, input_bias, state_bias = lstm.parameters()
    drive = F.linear(windows.transpose(0, 1).contiguous(), input_weight, input_bias + state_bias)
    return _Recurrence.apply(drive, state_weight, memory).transpose(0, 1)


class _Recurrence(torch.autograd.Function):
    """From the inputs' [L, W, 4H] drive on the gates to [L, W, H] outputs. The first memory gets no gradient."""

    @staticmethod
    def forward(context: Any, drive: Tensor, weight: Tensor, memory: Tensor) -> Tensor:
        gates = drive.detach().clone()
        outputs, cells = torch.empty(2, len(gates) + 1, len(memory), weight.shape[1])
        outputs[0], cells[0] = memory.chunk(2, dim=1)
        lstm_forward(gates.numpy(), weight.detach().T.contiguous().numpy(), outputs.numpy(), cells.numpy())
        context.save_for_backward(weight, gates, outputs, cells)
        return outputs[1:].clone()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        weight, gates, outputs, cells = context.saved_tensors
        d_drive = torch.empty_like(gates)
        lstm_backward(
            *(part.detach().contiguous().numpy() for part in (gradients[0], weight, gates, cells, d_drive))
        )
        return d_drive, d_drive.flatten(0, 1).T @ outputs[:-1].flatten(0, 1), None


@kernel
def _tanh(value: np.float32) -> np.float32:
    return _TWO * sigmoid(_TWO * value) - _ONE


@kernel
def _quarters(row: Array) -> tuple[Array, Array, Array, Array]:
    width = len(row) // 4
    return row[:width], row[width : 2 * width], row[2 * width : 3 * width], row[3 * width :]


@kernel
def _lstm_cell(row: Array, before: Array, cell: Array, output: Array) -> None:
    """One step of one agent: turn the [4H] sums into the gates' values, and fill its new `cell` and `output`."""
    in_gate, forget_gate, candidate, out_gate = _quarters(row)
    for gate in (in_gate, forget_gate, out_gate):  # Short loops, because those are the ones that vectorise.
        for unit in range(len(gate)):
            gate[unit] = sigmoid(gate[unit])
    for unit in range(len(cell)):
        candidate[unit] = _tanh(candidate[unit])
        cell[unit] = forget_gate[unit] * before[unit] + in_gate[unit] * candidate[unit]
    for unit in range(len(cell)):
        output[unit] = out_gate[unit] * _tanh(cell[unit])


@kernel
def lstm_step(gates: Array, memory: Array) -> Array:
    """The memories that follow [N, 2H] ones, given the [N, 4H] sums at the gates."""
    after, width = np.empty_like(memory), memory.shape[1] // 2
    for agent in range(len(gates)):
        _lstm_cell(gates[agent], memory[agent, width:], after[agent, width:], after[agent, :width])
    return after


@kernel
def lstm_forward(gates: Array, weight: Array, outputs: Array, cells: Array) -> None:
    """Turn the drive into the gates' values, and fill the [L + 1, W, H] states after the first."""
    recurrent = np.empty_like(gates[0])
    for step in range(len(gates)):
        np.dot(outputs[step], weight, recurrent)
        for window in range(len(recurrent)):
            row = gates[step, window]
            for index in range(len(row)):
                row[index] += recurrent[window, index]
            _lstm_cell(row, cells[step, window], cells[step + 1, window], outputs[step + 1, window])


@kernel
def lstm_backward(d_outputs: Array, weight: Array, gates: Array, cells: Array, d_drive: Array) -> None:
    """Fill `d_drive`, going back through the steps."""
    d_later, d_cells = np.zeros_like(d_outputs[0]), np.zeros_like(d_outputs[0])
    squashed = np.empty_like(d_outputs[0, 0])
    for step in range(len(gates) - 1, -1, -1):
        for window in range(len(d_later)):
            in_gate, forget_gate, candidate, out_gate = _quarters(gates[step, window])
            d_in, d_forget, d_candidate, d_out = _quarters(d_drive[step, window])
            for unit in range(len(squashed)):
                squashed[unit] = _tanh(cells[step + 1, window, unit])
            for unit in range(len(squashed)):
                d_output = d_outputs[step, window, unit] + d_later[window, unit]
                d_cell = d_cells[window, unit] + d_output * out_gate[unit] * (_ONE - squashed[unit] ** 2)
                d_in[unit] = d_cell * candidate[unit] * in_gate[unit] * (_ONE - in_gate[unit])
                d_forget[unit] = (
                    d_cell * cells[step, window, unit] * forget_gate[unit] * (_ONE - forget_gate[unit])
                )
                d_candidate[unit] = d_cell * in_gate[unit] * (_ONE - candidate[unit] ** 2)
                d_out[unit] = d_output * squashed[unit] * out_gate[unit] * (_ONE - out_gate[unit])
                d_cells[window, unit] = d_cell * forget_gate[unit]
        np.dot(d_drive[step], weight, d_later)
