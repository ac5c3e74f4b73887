"""A board's convolution and leaky ReLU, worked out from its occupied cells alone. That is ten or more times faster.

`N` counts rows, `V` a board's values, `P` its planes and `C` the convolution's channels. *Taps* are its weights as
[P, 3, 3 C], flipped, so that a cell adds three runs of them to a result with a margin of one cell all round.
"""

import numpy as np

from sparring.ops.compiled import kernel
from sparring.steps import Array

_LEAK = np.float32(0.01)  # of PyTorch's LeakyReLU


@kernel
def occupied(
    values: Array, shape: tuple[int, int, int, int], codes: Array, large: bool
) -> tuple[Array, Array, Array]:
    """`BoardPlanes` of [N, V] values, without the zeros: [N + 1] starts, [E, 3] plane, y and x, and [E] amounts."""
    first, height, width, last = shape
    most = np.count_nonzero(values) * (2 if len(codes) else 1)
    starts, places = np.zeros(len(values) + 1, np.int64), np.empty((most, 3), np.int16)
    amounts, count = np.empty(most, np.float32), 0
    for row in range(len(values)):
        index = 0
        for outer in range(first):
            for y in range(height):
                for x in range(width):
                    for inner in range(last):
                        value, index = np.float32(values[row, index]), index + 1
                        if value == 0:
                            continue
                        plane = (outer * last + inner) * (1 + len(codes))
                        places[count, 0], places[count, 1], places[count, 2] = plane, y, x
                        amounts[count] = (
                            np.sign(value) * np.log2(np.float32(1) + abs(value)) if large else value
                        )
                        count += 1
                        for code in range(len(codes)):
                            if abs(value - codes[code]) < 0.5:
                                places[count, 0], places[count, 1], places[count, 2] = plane + 1 + code, y, x
                                amounts[count] = 1
                                count += 1
                                break
        starts[row + 1] = count
    return starts, places, amounts


@kernel
def convolve(
    starts: Array, places: Array, amounts: Array, taps: Array, bias: Array, margin: int, result: Array
) -> None:
    """Fill the [N, C, rows, columns] `result`, which lacks `margin` cells at each side of the full convolution."""
    _, channels, rows, columns = result.shape
    full = np.empty((rows + 2 * margin, (columns + 2 * margin) * channels), np.float32)
    for row in range(len(result)):
        full[:] = 0
        for entry in range(starts[row], starts[row + 1]):
            plane, y, x, amount = places[entry, 0], places[entry, 1], places[entry, 2], amounts[entry]
            for down in range(3):
                for tap in range(np.uint64(3 * channels)):  # Unsigned, so that no index can wrap round.
                    full[y + down, np.uint64(x * channels) + tap] += amount * taps[plane, down, tap]
        for channel in range(channels):
            for y in range(rows):
                for x in range(columns):
                    total = full[y + margin, (x + margin) * channels + channel] + bias[channel]
                    result[row, channel, y, x] = max(total, _LEAK * total)


@kernel
def convolve_backward(
    starts: Array, places: Array, amounts: Array, result: Array, slopes: Array, margin: int, d_taps: Array
) -> None:
    """Add to `d_taps`, given the gradients at the `result`. Those become the gradients before the ReLU."""
    _, channels, rows, columns = slopes.shape
    full = np.zeros((rows + 2 * margin, (columns + 2 * margin) * channels), np.float32)
    for row in range(len(slopes)):
        for channel in range(channels):
            for y in range(rows):
                for x in range(columns):
                    slope = slopes[row, channel, y, x]
                    slopes[row, channel, y, x] = slope = (
                        slope if result[row, channel, y, x] > 0 else _LEAK * slope
                    )
                    full[y + margin, (x + margin) * channels + channel] = slope
        for entry in range(starts[row], starts[row + 1]):
            plane, y, x, amount = places[entry, 0], places[entry, 1], places[entry, 2], amounts[entry]
            for down in range(3):
                for tap in range(np.uint64(3 * channels)):
                    d_taps[plane, down, tap] += amount * full[y + down, np.uint64(x * channels) + tap]
