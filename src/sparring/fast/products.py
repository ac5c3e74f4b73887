"""Matrix products in two precisions: float32 through NumPy's BLAS, and bfloat16 through PyTorch's oneDNN."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from llvmlite.binding import get_host_cpu_features
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from sparring.steps import Array

# With fewer multiplications than this, or a narrower side, converting costs more than bfloat16 saves.
_LARGE_PRODUCT = 16_000_000
_LEAST_SIDE = 64
# For each new shape, oneDNN takes a millisecond to build a kernel and keeps half a megabyte. So rows are padded.
_ROWS_PADDED_TO = 64


class Products(NamedTuple):
    """A matrix is made an operand once for all its products. `multiply(left, right, out=None)` gives float32."""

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


def products_for(rows: int, outputs: int, inputs: int, bfloat16: bool) -> Products:
    """The quicker for a layer of this size, if `bfloat16` is allowed."""
    return _BFLOAT16 if bfloat16 and is_large(rows, outputs, inputs) else _FLOAT32


class LargeLayersInBfloat16(TorchFunctionMode):
    """The same for PyTorch's own layers, in this thread. Unlike autocast, it leaves the narrow heads alone."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        dense = function is F.linear and is_large(math.prod(args[0].shape[:-1]), *args[1].shape)
        if dense or function is F.conv2d:
            rounded = (part.bfloat16() if isinstance(part, Tensor) else part for part in args)
            return function(*rounded, **kwargs or {}).float()
        return function(*args, **kwargs or {})


@functools.cache
def processor_has_bfloat16() -> bool:
    """Whether it multiplies them natively. Elsewhere PyTorch emulates that, many times more slowly."""
    return torch.backends.mkldnn.is_available() and get_host_cpu_features().get("avx512bf16", False)
