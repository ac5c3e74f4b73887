"""Kernels for DSAC's normalised layers and its distributions of returns.

`N` counts rows, `H` hidden units, `B` branches, `K` the choices of all branches and `Z` atoms.
"""

import numpy as np

from sparring.fast.layer_kernels import exp
from sparring.ops.compiled import kernel
from sparring.steps import Array

_ZERO, _ONE = np.float32(0), np.float32(1)
_NORM_EPSILON = np.float32(1e-5)  # PyTorch's


@kernel
def norm_relu(sums: Array, bias: Array, gain: Array, shift: Array, units: Array, scales: Array) -> None:
    """Add the bias to [N, H] `sums` and normalise them in place. Fill the `units`, and each row's 1 / deviation."""
    width = np.float32(sums.shape[1])
    for row in range(len(sums)):
        total = squares = _ZERO
        for unit in range(sums.shape[1]):
            sums[row, unit] += bias[unit]
            total += sums[row, unit]
        for unit in range(sums.shape[1]):
            sums[row, unit] -= total / width
            squares += sums[row, unit] * sums[row, unit]
        scales[row] = scale = _ONE / np.sqrt(squares / width + _NORM_EPSILON)
        for unit in range(sums.shape[1]):
            sums[row, unit] *= scale
            units[row, unit] = max(sums[row, unit] * gain[unit] + shift[unit], _ZERO)


@kernel
def norm_relu_backward(
    slopes: Array, normal: Array, units: Array, scales: Array, gain: Array, d_vectors: Array
) -> None:
    """Turn [N, H] gradients at the units into those at the sums. Fill those of the [3, H] bias, gain and shift."""
    width = np.float32(slopes.shape[1])
    d_vectors[:] = 0
    d_bias, d_gain, d_shift = d_vectors[0], d_vectors[1], d_vectors[2]
    for row in range(len(slopes)):
        total = along = _ZERO
        for unit in range(slopes.shape[1]):
            slope = slopes[row, unit] * np.float32(units[row, unit] > _ZERO)
            d_shift[unit] += slope
            d_gain[unit] += slope * normal[row, unit]
            slopes[row, unit] = slope = slope * gain[unit]
            total += slope
            along += slope * normal[row, unit]
        total, along, scale = total / width, along / width, scales[row]
        for unit in range(slopes.shape[1]):
            slopes[row, unit] = slope = (slopes[row, unit] - total - along * normal[row, unit]) * scale
            d_bias[unit] += slope


@kernel
def normalize_rows(weight: Array) -> None:
    for row in range(len(weight)):
        squares = _ZERO
        for column in range(weight.shape[1]):
            squares += weight[row, column] * weight[row, column]
        scale = _ONE / np.sqrt(squares)
        for column in range(weight.shape[1]):
            weight[row, column] *= scale


@kernel
def softmax(logits: Array) -> None:
    """Along each row, in place."""
    for row in range(len(logits)):
        greatest, total = logits[row, 0], _ZERO
        for column in range(logits.shape[1]):
            greatest = logits[row, column] if logits[row, column] > greatest else greatest
        for column in range(logits.shape[1]):
            logits[row, column] = exp(logits[row, column] - greatest)
            total += logits[row, column]
        for column in range(logits.shape[1]):
            logits[row, column] *= _ONE / total


@kernel
def chosen(outputs: Array, choices: Array) -> Array:
    """`dsac.chosen`."""
    logits = np.empty((len(outputs), outputs.shape[2]), np.float32)
    for row in range(len(outputs)):
        for atom in range(outputs.shape[2]):
            logits[row, atom] = outputs[row, 0, atom]
        for choice in choices[row]:
            for atom in range(outputs.shape[2]):
                logits[row, atom] += outputs[row, 1 + choice, atom]
    return logits


@kernel
def chosen_backward(slopes: Array, choices: Array, count: int) -> Array:
    """The gradients at [N, count, Z] outputs, given the [N, Z] ones at what was `chosen` of them."""
    result = np.zeros((len(slopes), count, slopes.shape[1]), np.float32)
    for row in range(len(slopes)):
        for branch in range(-1, choices.shape[1]):
            target = result[row, 0 if branch < 0 else 1 + choices[row, branch]]
            for atom in range(slopes.shape[1]):
                target[atom] = slopes[row, atom]
    return result


@kernel
def project(probabilities: Array, rewards: Array, discounts: Array) -> Array:
    """`ops.atoms.project`."""
    result, last = np.zeros_like(probabilities), probabilities.shape[1] - 1
    for row in range(len(probabilities)):
        first = (rewards[row] + _ONE - discounts[row]) * np.float32(last / 2)
        for atom in range(last + 1):
            place = min(max(first + discounts[row] * np.float32(atom), _ZERO), np.float32(last))
            below = min(max(int(place), 0), last - 1)  # A NaN must not lead out of the array.
            upper = probabilities[row, atom] * (place - np.float32(below))
            result[row, below] += probabilities[row, atom] - upper
            result[row, below + 1] += upper
    return result
