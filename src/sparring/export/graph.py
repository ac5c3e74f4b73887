"""An ONNX graph under construction."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Final

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from sparring.export import unity
from sparring.steps import Array
from sparring.version import __version__

# The size of the axis that grows with the number of agents. Reshape reads it as "whatever is left".
BATCH: Final = -1

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Value:
    """A tensor in the graph: float32, or int64 if `integer`. A boolean is the float 1.0 or 0.0."""

    name: str
    shape: Shape
    integer: bool = False

    def axis(self, dim: int) -> int:
        """`dim` counted from the front. It may not be the batch axis."""
        if self.shape[dim] == BATCH:
            raise NotImplementedError(
                "it works along the batch axis, so one agent's row would affect another's"
            )
        return dim % len(self.shape)


# An input of a node: a value, a value's name, or a constant.
Operand = Value | str | Array | float


class Graph:
    """Collects nodes. Constants take the forms that they have in Unity's own models."""

    def __init__(self) -> None:
        # Unity's LSTM state is [1, batch, size], and ours [batch, size]. This maps a value that holds
        # state to its twin in Unity's shape, so that the state never has to change rank on its way.
        self.stacked: dict[str, str] = {}
        self._nodes: dict[str, onnx.NodeProto] = {}  # by first output
        self._weights: dict[str, Array] = {}

    def add(self, operator: str, *inputs: Operand, **attributes: Any) -> str:
        """Append a node with one output, and return that output's name."""
        return self.add_many(operator, 1, *inputs, **attributes)[0]

    def add_many(self, operator: str, outputs: int, *inputs: Operand, **attributes: Any) -> list[str]:
        names = [self._name(operand) for operand in inputs]
        name = f"{operator}_{len(self._nodes)}"
        results = [f"{name}_{index}" for index in range(outputs)]
        self._nodes[results[0]] = helper.make_node(operator, names, results, name, **attributes)
        return results

    def integers(self, values: Any) -> str:
        """An int64 constant. Every other constant is float32."""
        return self.add("Constant", value=numpy_helper.from_array(np.array(values, np.int64)))

    def reshape(self, operand: Operand, shape: Shape) -> str:
        return self.add("Reshape", operand, self.integers(shape))

    def permutation(self, name: str) -> list[int]:
        """The order of axes, if `name` comes straight from a Transpose. Otherwise empty."""
        node = self._nodes.get(name)
        return list(node.attribute[0].ints) if node is not None and node.op_type == "Transpose" else []

    def model(self, inputs: Mapping[str, Value], outputs: Mapping[str, Value]) -> onnx.ModelProto:
        """The nodes that lead to `outputs`, whose values take those names."""
        renamed = {value.name: name for name, value in outputs.items()}
        needed, nodes = set(renamed), []
        for node in reversed(self._nodes.values()):
            if needed.intersection(node.output):
                needed.update(node.input)
                node.input[:] = [renamed.get(name, name) for name in node.input]
                node.output[:] = [renamed.get(name, name) for name in node.output]
                nodes.append(node)
        weights = [
            numpy_helper.from_array(array, name) for name, array in self._weights.items() if name in needed
        ]
        return helper.make_model(
            helper.make_graph(nodes[::-1], "policy", _declare(inputs), _declare(outputs), weights),
            ir_version=unity.IR_VERSION,
            opset_imports=[helper.make_opsetid("", unity.OPSET)],
            producer_name="sparring",
            producer_version=__version__,
        )

    def _name(self, operand: Operand) -> str:
        if isinstance(operand, Value):
            return operand.name
        if isinstance(operand, str):
            return operand
        array = np.asarray(operand, np.float32)
        if array.ndim == 0:
            return self.add("Constant", value=numpy_helper.from_array(array))
        name = f"weight_{len(self._weights)}"
        self._weights[name] = array
        return name


def _declare(values: Mapping[str, Value]) -> list[onnx.ValueInfoProto]:
    return [
        helper.make_tensor_value_info(
            name,
            TensorProto.INT64 if value.integer else TensorProto.FLOAT,
            ["batch" if size == BATCH else size for size in value.shape],
        )
        for name, value in values.items()
    ]
