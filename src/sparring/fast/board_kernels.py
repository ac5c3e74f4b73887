"""A board's first convolution, worked out from its occupied cells alone. That is ten or more times faster.

`N` counts rows, `V` a board's values, `P` its planes and `C` the convolution's channels. *Taps* are its weights as
[P, 3, 3 C], flipped, so that a cell adds three runs of them to a result with a margin of one cell all round.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sparring.fast.inputs import is_stock
from sparring.nets.boards import BoardConvolution
from sparring.ops.compiled import kernel
from sparring.steps import Array


def stock_boards(network: nn.Module) -> list[BoardConvolution]:
    """Those of its board convolutions that are as they were built."""
    return [each for each in network.modules() if isinstance(each, BoardConvolution) and is_stock(each)]


@contextmanager
def sparse_convolutions(layers: Sequence[BoardConvolution]) -> Iterator[None]:
    """Meanwhile these layers use the kernels, and so can be neither exported nor differentiated by their input."""
    for layer in layers:
        layer.kernel = _convolve
    try:
        yield
    finally:
        for layer in layers:
            layer.kernel = None


def _convolve(layer: BoardConvolution, values: Tensor) -> Tensor:
    board, convolution = layer.planes.board, layer.convolution
    flat = values.reshape(len(values), -1).contiguous().numpy()
    scale = np.float32(255 if layer.planes.from_bytes else 1)
    entries = _entries(flat, scale, board.shape, np.array(board.codes, np.int64), board.large)
    taps = convolution.weight.flip(2, 3).permute(1, 2, 3, 0).flatten(2).contiguous()
    margin = 2 - int(convolution.padding[0])
    size = tuple(side + 2 - 2 * margin for side in board.planes[1:])
    return _SparseConvolution.apply(taps, convolution.bias, entries, size, margin)


class _SparseConvolution(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        taps: Tensor,
        bias: Tensor,
        entries: tuple[Array, ...],
        size: tuple[int, int],
        margin: int,
    ) -> Tensor:
        context.entries, context.margin, context.taps_shape = entries, margin, taps.shape
        result = torch.empty(len(entries[0]) - 1, len(bias), *size)
        _forward(*entries, taps.detach().numpy(), bias.detach().numpy(), margin, result.numpy())
        return result

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        slopes, d_taps = gradients[0].contiguous(), torch.zeros(context.taps_shape)
        _backward(*context.entries, slopes.numpy(), context.margin, d_taps.numpy())
        return d_taps, slopes.sum(dim=(0, 2, 3)), None, None, None


@kernel
def _entries(
    values: Array, scale: float, shape: tuple[int, int, int, int], codes: Array, large: bool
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
                        value, index = values[row, index] * scale, index + 1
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
def _forward(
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
                    result[row, channel, y, x] = (
                        full[y + margin, (x + margin) * channels + channel] + bias[channel]
                    )


@kernel
def _backward(
    starts: Array, places: Array, amounts: Array, slopes: Array, margin: int, d_taps: Array
) -> None:
    """Add to `d_taps`, given the gradients at the result."""
    _, channels, rows, columns = slopes.shape
    full = np.zeros((rows + 2 * margin, (columns + 2 * margin) * channels), np.float32)
    for row in range(len(slopes)):
        for channel in range(channels):
            for y in range(rows):
                for x in range(columns):
                    full[y + margin, (x + margin) * channels + channel] = slopes[row, channel, y, x]
        for entry in range(starts[row], starts[row + 1]):
            plane, y, x, amount = places[entry, 0], places[entry, 1], places[entry, 2], amounts[entry]
            for down in range(3):
                for tap in range(np.uint64(3 * channels)):
                    d_taps[plane, down, tap] += amount * full[y + down, np.uint64(x * channels) + tap]
