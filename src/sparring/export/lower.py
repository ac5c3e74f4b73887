"""From traces to ONNX nodes.

A network is traced at two batch sizes. A size that differs between the two belongs to the batch axis,
however the code came by it.
"""

from collections.abc import Mapping
from itertools import zip_longest
from typing import Any

import numpy as np

from sparring.export.graph import BATCH, Graph, Shape, Value
from sparring.export.lowerings import LOWERINGS
from sparring.export.trace import Call, Trace, Traced, refusal
from sparring.steps import Array


def lower(graph: Graph, inputs: Mapping[str, Value], trace: Trace, larger: Trace) -> dict[str, Value]:
    """Add the calls of `trace` to `graph` and return its outputs. `larger` is the same at a larger batch."""
    values = {traced: inputs[name] for name, traced in trace.inputs.items()}
    for call, twin in zip_longest(trace.calls, larger.calls):
        try:
            if call is None or twin is None or call.operator != twin.operator:
                raise NotImplementedError("the code takes another path at another batch size")
            values.update(zip(call.results, _lower_call(graph, values, call, twin), strict=True))
        except (NotImplementedError, TypeError) as error:  # TypeError: an argument that no lowering takes
            culprit = call or twin
            raise refusal(culprit.operator, culprit.module, str(error)) from error
    return {name: values[traced] for name, traced in trace.outputs.items()}


def _lower_call(graph: Graph, values: dict[Traced, Value], call: Call, twin: Call) -> list[Value]:
    if call.operator not in LOWERINGS:
        raise NotImplementedError("it has no translation that all of Unity's importers run")
    results = [_result(*pair) for pair in zip(call.results, twin.results, strict=True)]
    args, kwargs = _resolve(graph, values, (call.args, call.kwargs), (twin.args, twin.kwargs))
    lowered = LOWERINGS[call.operator](graph, results[0], *args, **kwargs)
    names = [lowered] if isinstance(lowered, str) else lowered
    return [Value(name, result.shape, result.integer) for name, result in zip(names, results, strict=True)]


def _result(traced: Traced, twin: Traced) -> Value:
    integer = not traced.dtype.is_floating_point and traced.dtype.is_signed
    return Value("", _symbolic(traced.shape, twin.shape), integer)


def _symbolic(shape: Shape, larger: Shape) -> Shape:
    symbolic = tuple(size if size == other else BATCH for size, other in zip(shape, larger, strict=False))
    if symbolic.count(BATCH) != 1:
        raise NotImplementedError("it does not keep the agents' rows apart on one batch axis")
    return symbolic


def _resolve(graph: Graph, values: dict[Traced, Value], argument: Any, twin: Any) -> Any:
    """`argument` with a value of the graph for each tensor that needs one."""
    if isinstance(argument, Traced):
        return values[argument]
    if isinstance(argument, dict):
        return {key: _resolve(graph, values, item, twin[key]) for key, item in argument.items()}
    if isinstance(argument, list | tuple):
        if len(argument) != len(twin):
            raise NotImplementedError("it is given a list that grows with the batch size")
        return type(argument)(_resolve(graph, values, *pair) for pair in zip(argument, twin, strict=True))
    if isinstance(argument, np.ndarray):
        if argument.shape != twin.shape:
            return _per_agent(
                graph, next(each for each in values.values() if all(each.shape)), argument, twin
            )
        _require_equal(argument, twin)
    return argument


def _per_agent(graph: Graph, source: Value, constant: Array, larger: Array) -> Value:
    """A constant with a row for each agent, as from `zeros(len(x), 4)`. The input `source` counts them."""
    shape = _symbolic(constant.shape, larger.shape)
    row = constant.take([0], axis=shape.index(BATCH))
    _require_equal(np.broadcast_to(row, larger.shape), larger)
    flat = graph.reshape(source, (BATCH, int(np.prod(source.shape[1:]))))
    zeros = graph.add("Mul", graph.add("Slice", flat, axes=[1], starts=[0], ends=[1]), 0.0)
    column = graph.reshape(zeros, tuple(BATCH if size == BATCH else 1 for size in shape))
    return Value(graph.add("Add", column, row), shape)


def _require_equal(constant: Array, other: Array) -> None:
    if not np.array_equal(constant, other, equal_nan=True):
        raise NotImplementedError(
            "it is given a tensor that is random, numbers the agents, or was computed outside plain PyTorch"
        )
