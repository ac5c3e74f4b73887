"""Torch operators restated in simpler ones, which are recorded in their place.

Each function takes the arguments of the operator that it stands for, under torch's names, and raises
NotImplementedError for those that it cannot honour.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

# Abramowitz and Stegun, formula 7.1.26: erfc to within 1.5e-7.
_ERFC_SCALE = 0.3275911
_ERFC_TERMS = (0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429)


def _gelu(x: Tensor, approximate: str = "none") -> Tensor:
    if approximate == "tanh":
        return x * 0.5 * (((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)).tanh() + 1)
    size = x.abs()  # Barracuda 2.0 has no Erf.
    t = (size * (_ERFC_SCALE / math.sqrt(2)) + 1) ** -1
    series = t * _ERFC_TERMS[-1]
    for term in reversed(_ERFC_TERMS[:-1]):
        series = (series + term) * t
    return x.relu() - size * series * (x * x * -0.5).exp() * 0.5


def _softplus(x: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    return x.relu() + ((x.abs() * -beta).exp() + 1).log() / beta


def _log_softmax(x: Tensor, dim: int, **_: Any) -> Tensor:
    shifted = x - x.amax(dim, keepdim=True)
    return shifted - shifted.exp().sum(dim, keepdim=True).log()


def _dropout(x: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    if training and p:
        raise NotImplementedError("it is on even in eval mode; pass training=self.training")
    return x


def _by_channel(values: Tensor | None, like: Tensor) -> Any:
    """[C] values shaped to broadcast over [N, C, ...]."""
    return None if values is None else values.reshape(1, -1, *[1] * (like.ndim - 2))


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def _layer_norm(
    x: Tensor, shape: Sequence[int], weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Tensor:
    axes = list(range(-len(shape), 0))
    centred = x - x.mean(axes, keepdim=True)
    return _affine(centred / ((centred**2).mean(axes, keepdim=True) + eps).sqrt(), weight, bias)


def _rms_norm(x: Tensor, shape: Sequence[int], weight: Any = None, eps: float | None = None) -> Tensor:
    square = (x**2).mean(list(range(-len(shape), 0)), keepdim=True)
    return _affine(x / (square + (torch.finfo(x.dtype).eps if eps is None else eps)).sqrt(), weight, None)


def _group_norm(x: Tensor, groups: int, weight: Any, bias: Any, eps: float) -> Tensor:
    grouped = x.reshape(len(x), groups, -1)
    normal = _layer_norm(grouped, grouped.shape[2:], eps=eps).reshape(x.shape)
    return _affine(normal, _by_channel(weight, x), _by_channel(bias, x))


def _batch_norm(
    x: Tensor, mean: Tensor, variance: Tensor, weight: Any, bias: Any, training: bool, eps: float, **_: Any
) -> Tensor:
    if training:
        raise NotImplementedError("it keeps no running statistics, so one agent's row would affect another's")
    normal = (x - _by_channel(mean, x)) / _by_channel((variance + eps).sqrt(), x)
    return _affine(normal, _by_channel(weight, x), _by_channel(bias, x))


def _norm(x: Tensor, p: Any = None, dim: Any = None, keepdim: bool = False, **options: Any) -> Tensor:
    order = options.get("ord", p)
    if order not in (None, "fro", 1, 2):
        raise NotImplementedError("only the 1-norm and the 2-norm are supported")
    return x.abs().sum(dim, keepdim) if order == 1 else (x**2).sum(dim, keepdim).sqrt()


def _variance(
    x: Tensor, dim: Any, unbiased: bool = True, keepdim: bool = False, correction: Any = None
) -> Tensor:
    squares = ((x - x.mean(dim, keepdim=True)) ** 2).sum(dim, keepdim)
    return squares / (x.numel() // squares.numel() - (unbiased if correction is None else correction))


def _extreme(largest: bool, x: Tensor, dim: Any = None, keepdim: bool = False) -> Any:
    """`max` or `min`, of two tensors or along an axis."""
    if isinstance(dim, Tensor):
        return torch.maximum(x, dim) if largest else torch.minimum(x, dim)
    if dim is None:
        raise NotImplementedError("without `dim`, one agent's row would affect another's")
    if largest:
        return torch.return_types.max((x.amax(dim, keepdim), x.argmax(dim, keepdim)))
    return torch.return_types.min((x.amin(dim, keepdim), (-x).argmax(dim, keepdim)))


def _split(x: Tensor, sizes: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    length = x.shape[dim]
    if isinstance(sizes, int):
        sizes = [min(sizes, length - start) for start in range(0, length, sizes)]
    return tuple(x.narrow(dim, sum(sizes[:index]), size) for index, size in enumerate(sizes))


def _along(x: Tensor, dim: int, index: int | slice) -> Tensor:
    return x[(*[slice(None)] * (dim % x.ndim), index)]


def _as_planes(planar: Callable[..., Tensor], x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """A 1D operator as its 2D form on planes of height 1, which is all that Unity's own models use."""
    return planar(x.unsqueeze(2), *args, **kwargs).squeeze(2)


def _row(height: int, width: Any) -> Any:
    """A 1D size as a 2D one. A padding of "same" or "valid" stays as it is."""
    if isinstance(width, str):
        return width
    return height, width if isinstance(width, int) else width[0]


def _conv1d(
    x: Tensor,
    weight: Tensor,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    sizes = _row(1, stride), _row(0, padding), _row(1, dilation)
    return _as_planes(F.conv2d, x, weight.unsqueeze(2), bias, *sizes, groups)


def _pool1d(
    pool: Callable[..., Tensor],
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    *rest: Any,
    **options: Any,
) -> Tensor:
    sizes = _row(1, kernel_size), _row(1, stride or kernel_size), _row(0, padding)
    return _as_planes(pool, x, *sizes, *rest, **options)


def _adaptive_pool(reduce: Callable[..., Tensor], axes: int, x: Tensor, output_size: Any, **_: Any) -> Tensor:
    """Pools one axis after another, each cell of the output from its own slice."""
    sizes = [output_size] * axes if isinstance(output_size, int) else output_size
    for axis, size in enumerate(sizes, start=x.ndim - axes):
        length = x.shape[axis]
        if size not in (None, length):
            spans = [
                slice(cell * length // size, math.ceil((cell + 1) * length / size)) for cell in range(size)
            ]
            x = torch.cat([reduce(_along(x, axis, span), axis, keepdim=True) for span in spans], axis)
    return x


COMPOSITES: dict[str, Callable[..., Any]] = {
    # Arithmetic
    "neg": lambda x: x * -1.0,
    "rsub": lambda x, other: x * -1.0 + other,
    "rdiv": lambda x, other: x**-1 * other,
    "reciprocal": lambda x: x**-1,
    "rsqrt": lambda x: x.sqrt() ** -1,
    "square": lambda x: x**2,
    "log1p": lambda x: (x + 1).log(),
    "clamp_min": lambda x, min: x.clamp(min=min),
    "clamp_max": lambda x, max: x.clamp(max=max),
    "le": lambda x, other: ~(x > other),
    "ge": lambda x, other: ~(x < other),
    "ne": lambda x, other: (x < other) | (x > other),
    "eq": lambda x, other: ~(x != other),
    "masked_fill": lambda x, mask, value: torch.where(mask, value, x),
    "where_self": lambda x, condition, other: torch.where(condition, x, other),
    # Activations
    "silu": lambda x: x * x.sigmoid(),
    "gelu": _gelu,
    "softplus": _softplus,
    "mish": lambda x: x * _softplus(x).tanh(),
    "softsign": lambda x: x / (x.abs() + 1),
    "prelu": lambda x, weight: x.relu() - (-x).relu() * _by_channel(weight, x),
    "relu6": lambda x: x.clamp(0, 6),
    "hardtanh": lambda x, min_val=-1.0, max_val=1.0: x.clamp(min_val, max_val),
    "hardsigmoid": lambda x: (x + 3).clamp(0, 6) / 6,
    "hardswish": lambda x: x * (x + 3).clamp(0, 6) / 6,
    "log_softmax": _log_softmax,
    **dict.fromkeys(("dropout", "dropout1d", "dropout2d"), _dropout),
    # Normalisation and reduction
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
    "group_norm": _group_norm,
    "batch_norm": _batch_norm,
    "normalize": lambda x, p, dim, eps, out: x / _norm(x, p, dim, keepdim=True).clamp(min=eps),
    **dict.fromkeys(("norm", "linalg_norm", "linalg_vector_norm"), _norm),
    "var": _variance,
    "std": lambda *args, **kwargs: _variance(*args, **kwargs).sqrt(),
    "max": partial(_extreme, True),
    "min": partial(_extreme, False),
    # Shapes
    "narrow": lambda x, dim, start, length: _along(x, dim, slice(start, start + length or None)),
    "select": _along,
    "split": _split,
    "chunk": lambda x, chunks, dim=0: _split(x, math.ceil(x.shape[dim] / chunks), dim),
    "unbind": lambda x, dim=0: tuple(_along(x, dim, index) for index in range(x.shape[dim])),
    "stack": lambda tensors, dim=0: torch.cat([tensor.unsqueeze(dim) for tensor in tensors], dim),
    # Convolution and pooling
    "conv1d": _conv1d,
    "max_pool1d": partial(_pool1d, F.max_pool2d),
    "avg_pool1d": partial(_pool1d, F.avg_pool2d),
    "adaptive_avg_pool1d": partial(_adaptive_pool, torch.mean, 1),
    "adaptive_avg_pool2d": partial(_adaptive_pool, torch.mean, 2),
    "adaptive_max_pool1d": partial(_adaptive_pool, torch.amax, 1),
    "adaptive_max_pool2d": partial(_adaptive_pool, torch.amax, 2),
}
