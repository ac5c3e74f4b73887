"""Lowerings of products, convolution, pooling and the LSTM. `lower.Lowering` says how they are called."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sparring.export.graph import Graph, Operand, Value
from sparring.export.shapes import swapped
from sparring.steps import Array

# Torch's gates are input, forget, cell, output. ONNX's are input, output, forget, cell.
_GATE_ORDER = [0, 3, 1, 2]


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
    shares = graph.add("Softmax", swapped(graph, x.name, rank, axis, -1), axis=rank - 1)
    return swapped(graph, shares, rank, axis, -1)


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


LOWERINGS: dict[str, Callable[..., str | list[str]]] = {
    "linear": _linear,
    **dict.fromkeys(("matmul", "mm", "bmm"), _matmul),
    "softmax": _softmax,
    "embedding": _embedding,
    "conv2d": _conv2d,
    "max_pool2d": _max_pool2d,
    "avg_pool2d": _avg_pool2d,
    "lstm_cell": _lstm_cell,
}
