"""The ONNX nodes for each torch operator that has a direct translation."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto

from sparring.export.graph import Graph, Operand, Value
from sparring.steps import Array

# `lowering(graph, out, *args, **kwargs)` adds the nodes of one torch call and returns its results' names.
# `out` is the first result, as yet unnamed. The arguments are torch's, with a `Value` or a constant
# array for each tensor. It raises NotImplementedError, with the reason, for those that it cannot honour.
Lowering = Callable[..., str | list[str]]

_CHANNELS_LAST = [0, 2, 3, 1]

# Torch's gates are input, forget, cell, output. ONNX's are input, output, forget, cell.
_GATE_ORDER = [0, 3, 1, 2]


# Element-wise operators and reductions


def _plain(operator: str, graph: Graph, out: Value, *operands: Operand) -> str:
    if any(isinstance(operand, Value) and operand.integer for operand in operands):
        raise NotImplementedError("it computes with integers; convert them with .float() first")
    return graph.add(operator, *operands)


def _commuting(operator: str, graph: Graph, out: Value, x: Operand, other: Operand) -> str:
    """Puts a constant second, as Unity's models do."""
    return _plain(operator, graph, out, *((x, other) if isinstance(x, Value) else (other, x)))


def _subtract(graph: Graph, out: Value, x: Operand, other: Operand) -> str:
    if isinstance(x, Value):
        return _plain("Sub", graph, out, x, other)
    # Barracuda may swap the operands of a constant minus a tensor.
    return graph.add("Add", _plain("Mul", graph, out, other, -1.0), x)


def _compare(operator: str, graph: Graph, out: Value, x: Operand, other: Operand) -> str:
    floats = [_cast(graph, out, side) if isinstance(side, Value) else side for side in (x, other)]
    return graph.add("Cast", graph.add(operator, *floats), to=TensorProto.FLOAT)


def _invert(graph: Graph, out: Value, x: Value) -> str:
    return graph.add("Add", _plain("Mul", graph, out, x, -1.0), 1.0)


def _where(graph: Graph, out: Value, condition: Operand, input: Operand, other: Operand) -> str:
    return _plain("Where", graph, out, graph.add("Greater", condition, 0.5), input, other)


def _clamp(graph: Graph, out: Value, x: Value, min: Any = None, max: Any = None) -> str:
    bounds = {side: bound for side, bound in (("min", min), ("max", max)) if bound is not None}
    if all(np.isscalar(bound) for bound in bounds.values()):
        return graph.add("Clip", x, **{side: float(bound) for side, bound in bounds.items()})
    name = x.name
    for side, bound in bounds.items():
        name = graph.add("Max" if side == "min" else "Min", name, bound)
    return name


def _cast(graph: Graph, out: Value, x: Value, *_: Any, **__: Any) -> str:
    """Any conversion or copy. Only one between integers and floats leaves a node."""
    if x.integer == out.integer:
        return x.name
    return graph.add("Cast", x, to=TensorProto.INT64 if out.integer else TensorProto.FLOAT)


def _reduce(
    operator: str, graph: Graph, out: Value, x: Value, dim: int | Sequence[int], keepdim: bool = False
) -> str:
    name = x.name
    # One axis a node, as in Unity's models; the last first, so that the others keep their numbers.
    for axis in sorted(map(x.axis, [dim] if isinstance(dim, int) else dim), reverse=True):
        name = graph.add(operator, name, axes=[axis], keepdims=int(keepdim))
    # A count of booleans is an integer.
    return graph.add("Cast", name, to=TensorProto.INT64) if out.integer else name


def _argmax(graph: Graph, out: Value, x: Value, dim: int, keepdim: bool = False) -> str:
    return graph.add("ArgMax", x, axis=x.axis(dim), keepdims=int(keepdim))


def _multinomial(graph: Graph, out: Value, x: Value, num_samples: int) -> str:
    return graph.add("Multinomial", graph.add("Log", x), dtype=TensorProto.INT64, sample_size=num_samples)


# Operators that move values about. Most read their result's shape and not their arguments, in which the
# trace's batch size may hide.


def _permuted(graph: Graph, name: str, order: list[int]) -> str:
    """A Transpose, except that [0, 2, 3, 1] never arises: Barracuda takes that for a change of layout."""
    if order == sorted(order):
        return name
    if order == _CHANNELS_LAST:
        return _permuted(graph, _permuted(graph, name, [0, 2, 1, 3]), [0, 1, 3, 2])
    before = graph.permutation(name)
    if before and [before[axis] for axis in order] == _CHANNELS_LAST:
        name = graph.add("Add", graph.add("Sub", name, 1.0), 1.0)  # keeps the two from being merged
    return graph.add("Transpose", name, perm=order)


def _swapped(graph: Graph, name: str, rank: int, first: int, second: int) -> str:
    order = list(range(rank))
    order[first], order[second] = order[second], order[first]
    return _permuted(graph, name, order)


def _transpose(graph: Graph, out: Value, x: Value, dim0: int = -2, dim1: int = -1) -> str:
    return _swapped(graph, x.name, len(x.shape), dim0, dim1)


def _permute(graph: Graph, out: Value, x: Value, *order: Any, dims: Sequence[int] = ()) -> str:
    return _permuted(graph, x.name, [int(axis) % len(x.shape) for axis in np.ravel(dims or order)])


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


# Products, convolution, pooling and the LSTM


def _require_fixed(*weights: Any) -> None:
    if any(isinstance(weight, Value) for weight in weights):
        raise NotImplementedError("its weights depend on the input")


def _linear(graph: Graph, out: Value, x: Value, weight: Array, bias: Array | None = None) -> str:
    _require_fixed(weight, bias)
    if len(x.shape) == 2:
        bias = np.zeros(len(weight)) if bias is None else bias
        return graph.add("Gemm", x, weight, bias, alpha=1.0, beta=1.0, transB=1)
    product = graph.add("MatMul", x, weight.T)
    return product if bias is None else graph.add("Add", product, bias)


def _matmul(graph: Graph, out: Value, x: Operand, other: Operand) -> str:
    return graph.add("MatMul", x, other)


def _softmax(graph: Graph, out: Value, x: Value, dim: int, **_: Any) -> str:
    """Always on the last axis, the only one on which Unity's importers agree."""
    rank, axis = len(x.shape), x.axis(dim)
    shares = graph.add("Softmax", _swapped(graph, x.name, rank, axis, -1), axis=rank - 1)
    return _swapped(graph, shares, rank, axis, -1)


def _embedding(graph: Graph, out: Value, x: Value, weight: Array, max_norm: float | None, **_: Any) -> str:
    if max_norm is not None:
        raise NotImplementedError("max_norm changes the weights as it runs")
    return graph.add("Gather", weight, x, axis=0)


def _pair(size: int | Sequence[int]) -> list[int]:
    return np.broadcast_to(size, 2).tolist()


def _conv2d(
    graph: Graph,
    out: Value,
    x: Value,
    weight: Array,
    bias: Array | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> str:
    _require_fixed(weight, bias)
    kernel, dilations = weight.shape[2:], _pair(dilation)
    if padding == "same":
        spans = [(size - 1) * step for size, step in zip(kernel, dilations, strict=True)]
        pads = [span // 2 for span in spans] + [span - span // 2 for span in spans]
    else:
        pads = _pair(0 if padding == "valid" else padding) * 2
    bias = np.zeros(len(weight)) if bias is None else bias
    window = {"kernel_shape": kernel, "strides": _pair(stride), "pads": pads, "dilations": dilations}
    return graph.add("Conv", x, weight, bias, group=groups, **window)


def _max_pool2d(
    graph: Graph,
    out: Value,
    x: Value,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: bool,
    return_indices: bool,
) -> str:
    if ceil_mode or _pair(dilation) != [1, 1]:
        raise NotImplementedError("Unity supports neither ceil_mode nor dilation")
    strides = _pair(stride or kernel_size)
    return graph.add("MaxPool", x, kernel_shape=_pair(kernel_size), strides=strides, pads=_pair(padding) * 2)


def _avg_pool2d(
    graph: Graph,
    out: Value,
    x: Value,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> str:
    if ceil_mode or divisor_override:
        raise NotImplementedError("Unity supports neither ceil_mode nor divisor_override")
    name, pads = x.name, _pair(padding)
    if count_include_pad and any(pads):  # Real zeros, so that no importer has to know the attribute.
        name, pads = graph.add("Pad", x, pads=[0, 0, *pads] * 2, mode="constant", value=0.0), [0, 0]
    strides = _pair(stride or kernel_size)
    return graph.add("AveragePool", name, kernel_shape=_pair(kernel_size), strides=strides, pads=pads * 2)


def _gates(parameter: Array) -> Array:
    """[4 * hidden, ...] in torch's order of gates as [1, 4 * hidden, ...] in ONNX's."""
    return parameter.reshape(4, -1)[_GATE_ORDER].reshape(1, *parameter.shape)


def _lstm_cell(
    graph: Graph,
    out: Value,
    x: Value,
    state: Sequence[Value],
    w_ih: Array,
    w_hh: Array,
    b_ih: Array | None = None,
    b_hh: Array | None = None,
) -> list[str]:
    """A sequence of one step, node for node as in Unity's recurrent models."""
    hidden = out.shape[1]
    sequence = graph.add("Transpose", graph.reshape(x, (x.shape[0], 1, x.shape[1])), perm=[1, 0, 2])
    bias = np.hstack([_gates(np.zeros(4 * hidden) if part is None else part) for part in (b_ih, b_hh)])
    before = [graph.stacked.get(half.name) or graph.add("Unsqueeze", half, axes=[0]) for half in state]
    steps, *after = graph.add_many(
        "LSTM", 3, sequence, _gates(w_ih), _gates(w_hh), bias, "", *before, hidden_size=hidden
    )
    by_agent = graph.add("Transpose", graph.add("Squeeze", steps, axes=[1]), perm=[1, 0, 2])
    results = [graph.reshape(by_agent, out.shape), graph.reshape(after[1], out.shape)]
    graph.stacked.update(zip(results, after, strict=True))
    return results


# fmt: off
_SAME_NAME = (
    "Abs", "Cos", "Div", "Exp", "Floor", "Log", "Pow", "Relu", "Selu", "Sigmoid", "Sign", "Sin", "Sqrt", "Tanh",
)
# fmt: on
_RESHAPES = ("flatten", "reshape", "reshape_as", "squeeze", "unflatten", "unsqueeze", "view", "view_as")

LOWERINGS: dict[str, Lowering] = {
    # Element-wise operators and reductions
    **{operator.lower(): partial(_plain, operator) for operator in _SAME_NAME},
    "add": partial(_commuting, "Add"),
    "sub": _subtract,
    **dict.fromkeys(("mul", "and"), partial(_commuting, "Mul")),
    **dict.fromkeys(("maximum", "or"), partial(_commuting, "Max")),
    "minimum": partial(_commuting, "Min"),
    "lt": partial(_compare, "Less"),
    "gt": partial(_compare, "Greater"),
    "invert": _invert,
    "where": _where,
    **dict.fromkeys(("clamp", "clip"), _clamp),
    "leaky_relu": lambda graph, out, x, negative_slope=0.01: graph.add(
        "LeakyRelu", x, alpha=float(negative_slope)
    ),
    "elu": lambda graph, out, x, alpha=1.0: graph.add("Elu", x, alpha=float(alpha)),
    **dict.fromkeys(("clone", "contiguous", "detach", "float", "long", "to", "type_as"), _cast),
    "sum": partial(_reduce, "ReduceSum"),
    "mean": partial(_reduce, "ReduceMean"),
    **dict.fromkeys(("amax", "any"), partial(_reduce, "ReduceMax")),
    **dict.fromkeys(("amin", "all"), partial(_reduce, "ReduceMin")),
    "argmax": _argmax,
    # No seed: Sentis merges equal random nodes that have one.
    "randn_like": lambda graph, out, x: graph.add("RandomNormalLike", x, dtype=TensorProto.FLOAT),
    "multinomial": _multinomial,
    # Operators that move values about
    **dict.fromkeys(_RESHAPES, _reshape),
    **dict.fromkeys(("expand", "expand_as", "repeat"), _repeat),
    **dict.fromkeys(("transpose", "swapaxes", "t", "mT"), _transpose),
    **dict.fromkeys(("cat", "concat", "concatenate"), _concatenate),
    "permute": _permute,
    "getitem": _index,
    "pad": _pad,
    # Products, convolution, pooling and the LSTM
    "linear": _linear,
    **dict.fromkeys(("matmul", "mm", "bmm"), _matmul),
    "softmax": _softmax,
    "embedding": _embedding,
    "conv2d": _conv2d,
    "max_pool2d": _max_pool2d,
    "avg_pool2d": _avg_pool2d,
    "lstm_cell": _lstm_cell,
}
