"""Unpadded convolutions with a leaky ReLU, as products of *patches* and *taps*. Images have their channels last.

`N` counts images, `C` and `O` the channels in and out, `P` the places of the window, and `K` the values under it.
The patches of a few images are copied at a time, so that they stay in the cache, and again for the backward pass.
"""

import numpy as np

from sparring.fast.layer_kernels import column_sums
from sparring.ops.compiled import kernel
from sparring.steps import Array

_ZERO = np.float32(0)
_PATCH_VALUES = 60_000  # at a time


@kernel
def _move_patches(images: Array, size: int, stride: int, patches: Array, back: bool) -> None:
    """Fill the [N * P, K] patches of [N, H, W, C] images or, going `back`, add each to where it came from."""
    count, height, width, channels = images.shape
    pixels, values, run = images.reshape(-1), patches.reshape(-1), np.uint64(size * channels)
    at = np.uint64(0)  # Unsigned, so that no index can wrap round.
    for image in range(count):
        for top in range(0, height - size + 1, stride):
            for left in range(0, width - size + 1, stride):
                for line in range(top, top + size):
                    start = np.uint64(((image * height + line) * width + left) * channels)
                    if back:
                        for offset in range(run):
                            pixels[start + offset] += values[at + offset]
                    else:
                        for offset in range(run):
                            values[at + offset] = pixels[start + offset]
                    at += run


@kernel
def _room_for_patches(places: int, values: int) -> tuple[int, Array]:
    """How many images to take at a time, and a matrix for their patches."""
    images = max(_PATCH_VALUES // (places * values), 1)
    return images, np.empty((images * places, values), np.float32)


@kernel
def convolve(images: Array, taps: Array, bias: Array, size: int, stride: int, leak: np.float32) -> Array:
    """The [N, rows, columns, O] result of [K, O] taps, after the activation."""
    count, height, width, _ = images.shape
    rows, columns = (height - size) // stride + 1, (width - size) // stride + 1
    places, planes = rows * columns, np.empty((count * rows * columns, len(bias)), np.float32)
    at_once, patches = _room_for_patches(places, len(taps))
    for first in range(0, count, at_once):
        part = planes[first * places : (first + at_once) * places]
        _move_patches(images[first : first + at_once], size, stride, patches, first < 0)
        np.dot(patches[: len(part)], taps, part)
        for place in range(len(part)):
            for channel in range(len(bias)):
                value = part[place, channel] + bias[channel]
                part[place, channel] = value if value > _ZERO else value * leak
    return planes.reshape((count, rows, columns, len(bias)))


@kernel
def convolve_backward(
    images: Array, taps: Array, size: int, stride: int, d_sums: Array, d_bias: Array, d_images: Array
) -> Array:
    """The gradient of the taps, from the [N * P, O] one before the activation. Adds to `d_images`, if it has rows."""
    places, d_taps, share = len(d_sums) // len(images), np.zeros_like(taps), np.empty_like(taps)
    at_once, patches = _room_for_patches(places, len(taps))
    column_sums(d_sums, d_bias)
    for first in range(0, len(images), at_once):
        part = d_sums[first * places : (first + at_once) * places]
        _move_patches(images[first : first + at_once], size, stride, patches, first < 0)
        np.dot(patches[: len(part)].T, part, share)
        for value in range(share.shape[0]):
            for channel in range(share.shape[1]):
                d_taps[value, channel] += share[value, channel]
        if len(d_images):
            np.dot(part, taps.T, patches[: len(part)])
            _move_patches(d_images[first : first + at_once], size, stride, patches, first >= 0)
    return d_taps


@kernel
def leaky_backward(units: Array, slopes: Array, leak: np.float32) -> None:
    """Turn flat gradients at a leaky ReLU's `units` into those before it."""
    for index in range(len(units)):
        slopes[index] = slopes[index] if units[index] > _ZERO else slopes[index] * leak
