"""Lowerings of operators that move values about. `lower.Lowering` says how they are called.

Most read their result's shape instead of their arguments, in which the trace's batch size may hide.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sparring.export.graph import Graph, Operand, Value

_CHANNELS_LAST = [0, 2, 3, 1]


def permuted(graph: Graph, name: str, order: list[int]) -> str:
    """A Transpose, except that [0, 2, 3, 1] never arises: Barracuda takes that for a change of layout."""
    if order == sorted(order):
        return name
    if order == _CHANNELS_LAST:
        return permuted(graph, permuted(graph, name, [0, 2, 1, 3]), [0, 1, 3, 2])
    before = graph.permutation(name)
    if before and [before[axis] for axis in order] == _CHANNELS_LAST:
        name = graph.add("Add", graph.add("Sub", name, 1.0), 1.0)  # keeps the two from being merged
    return graph.add("Transpose", name, perm=order)


def swapped(graph: Graph, name: str, rank: int, first: int, second: int) -> str:
    order = list(range(rank))
    order[first], order[second] = order[second], order[first]
    return permuted(graph, name, order)


def _transpose(graph: Graph, out: Value, x: Value, dim0: int = -2, dim1: int = -1) -> str:
    return swapped(graph, x.name, len(x.shape), dim0, dim1)


def _permute(graph: Graph, out: Value, x: Value, *order: Any, dims: Sequence[int] = ()) -> str:
    return permuted(graph, x.name, [int(axis) % len(x.shape) for axis in np.ravel(dims or order)])


def _reshape(graph: Graph, out: Value, x: Value, *_: Any, **__: Any) -> str:
    return x.name if x.shape == out.shape else graph.reshape(x, out.shape)


def _repeat(graph: Graph, out: Value, x: Value, *_: Any, **__: Any) -> str:
    """`expand` or `repeat`, by Concat: older importers mishandle Expand."""
    shape = (1,) * (len(out.shape) - len(x.shape)) + x.shape
    name = x.name if shape == x.shape else graph.reshape(x, shape)
    for axis, (size, wanted) in enumerate(zip(shape, out.shape, strict=True)):
        if size != wanted:
            name = graph.add("Concat", *[name] * (wanted // size), axis=out.axis(axis))
    return name


def _concatenate(graph: Graph, out: Value, tensors: Sequence[Operand], dim: int = 0) -> str:
    axis = out.axis(dim)
    name = graph.add("Concat", *tensors, axis=axis)
    twins = [
        graph.stacked[part.name] for part in tensors if isinstance(part, Value) and part.name in graph.stacked
    ]
    if len(twins) == len(tensors):
        graph.stacked[name] = graph.add("Concat", *twins, axis=axis + 1)
    return name


def _index(graph: Graph, out: Value, x: Value, index: Any) -> str:
    entries = [entry for entry in (index if isinstance(index, tuple) else (index,)) if entry is not None]
    lists = [entry for entry in entries if not isinstance(entry, int | slice | type(...))]
    if not isinstance(x, Value) or len(lists) > 1 or any(np.ndim(entry) != 1 for entry in lists):
        raise NotImplementedError("an index may hold only integers, slices and one fixed list")
    if (gap := next((at for at, entry in enumerate(entries) if entry is ...), None)) is not None:
        entries[gap : gap + 1] = [slice(None)] * (len(x.shape) - len(entries) + 1)
    name, shape = x.name, list(x.shape)
    for axis, entry in enumerate(entries):
        if not (isinstance(entry, slice) and entry == slice(None)):
            picked = np.atleast_1d(np.arange(shape[x.axis(axis)])[entry]).tolist()
            if picked != list(range(shape[axis])):
                name, shape[axis] = _pick(graph, name, axis, picked), len(picked)
    return name if tuple(shape) == out.shape else graph.reshape(name, out.shape)


def _pick(graph: Graph, name: str, axis: int, picked: list[int]) -> str:
    if not picked:
        raise NotImplementedError("its result is empty")
    start, end = picked[0], picked[0] + len(picked)
    if picked != list(range(start, end)):
        return graph.add("Gather", name, graph.integers(picked), axis=axis)
    part = graph.add("Slice", name, axes=[axis], starts=[start], ends=[end])
    if name in graph.stacked:
        graph.stacked[part] = graph.add(
            "Slice", graph.stacked[name], axes=[axis + 1], starts=[start], ends=[end]
        )
    return part


def _pad(graph: Graph, out: Value, x: Value, pad: Sequence[int], mode: str, value: float | None) -> str:
    modes = {"constant": "constant", "reflect": "reflect", "replicate": "edge"}
    if mode not in modes:
        raise NotImplementedError(f"ONNX has no {mode} padding")
    untouched = [0] * (len(x.shape) - len(pad) // 2)
    pads = [*untouched, *pad[-2::-2], *untouched, *pad[::-2]]  # torch lists the last axis first
    return graph.add("Pad", x, pads=pads, mode=modes[mode], value=float(value or 0))


_RESHAPES = ("flatten", "reshape", "reshape_as", "squeeze", "unflatten", "unsqueeze", "view", "view_as")

LOWERINGS: dict[str, Callable[..., str]] = {
    **dict.fromkeys(_RESHAPES, _reshape),
    **dict.fromkeys(("expand", "expand_as", "repeat"), _repeat),
    **dict.fromkeys(("transpose", "swapaxes", "t", "mT"), _transpose),
    **dict.fromkeys(("cat", "concat", "concatenate"), _concatenate),
    "permute": _permute,
    "getitem": _index,
    "pad": _pad,
}
