"""Element-wise kernels. Constants are float32: one float64 among them would halve the vector width."""

import math

import numpy as np

from sparring.nets.flat import ADAM_EPSILON, MEAN_DECAY, SQUARE_DECAY
from sparring.nets.inputs import NORMALIZED_LIMIT
from sparring.ops.compiled import kernel
from sparring.steps import Array

_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)
_LN2, _LOG2_E = np.float32(math.log(2)), np.float32(1 / math.log(2))
_PER_BYTE = np.float32(1 / 255)
_EXP_LIMIT = np.float32(50)
_TAYLOR = tuple(np.float32(1 / math.factorial(power)) for power in range(6, -1, -1))
_NORMALIZED_LIMIT = np.float32(NORMALIZED_LIMIT)
# Below this, a decaying moment is set to 0 before it turns denormal, which is very slow on some processors.
_NEGLIGIBLE = np.float32(1e-30)


@kernel
def sigmoid(value: np.float32) -> np.float32:
    """Accurate to float32. Unlike the C library's `exp`, this vectorises: exp(x) = 2^k exp(x - k ln 2)."""
    exponent = min(max(-value, -_EXP_LIMIT), _EXP_LIMIT)
    power = np.floor(exponent * _LOG2_E + _HALF)
    rest = exponent - power * _LN2
    series = _ZERO
    for coefficient in _TAYLOR:
        series = series * rest + coefficient
    two_to_power = np.int32((np.int32(power) + 127) << 23).view(np.float32)
    return _ONE / (_ONE + series * two_to_power)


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
