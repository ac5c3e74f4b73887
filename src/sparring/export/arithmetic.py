"""Lowerings of element-wise operators and reductions. `lower.Lowering` says how they are called."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto

from sparring.export.graph import Graph, Operand, Value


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


_SAME_NAME = (
    "Abs",
    "Cos",
    "Div",
    "Exp",
    "Floor",
    "Log",
    "Pow",
    "Relu",
    "Selu",
    "Sigmoid",
    "Sign",
    "Sin",
    "Sqrt",
    "Tanh",
)

LOWERINGS: dict[str, Callable[..., str]] = {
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
}
