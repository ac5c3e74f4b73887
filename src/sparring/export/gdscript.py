"""A policy as plain GDScript, translated node by node from its ONNX model for one agent.

Every tensor is then a flat `PackedFloat32Array`, so a node that only changes a shape costs nothing.
"""

import base64
import json
import math
from collections.abc import Callable
from importlib import resources
from string import Template
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from sparring.errors import ExportError
from sparring.export import unity
from sparring.export.model import unity_model
from sparring.export.runtime import open_session
from sparring.nets.policy import Policy
from sparring.spec import BehaviorSpec, SensorKind
from sparring.steps import Array
from sparring.version import __version__

_BLOCK = (
    4  # A `Projection` multiplies 4 x 4 numbers in the engine's own code, for the price of one operation.
)

# fmt: off
# Of one element of each input, {0}, {1} and {2}.
_ELEMENTWISE = {
    "Abs": "absf({0})", "Add": "{0} + {1}", "Cos": "cos({0})", "Div": "{0} / {1}", "Exp": "exp({0})",
    "Floor": "floorf({0})", "Greater": "float({0} > {1})", "Less": "float({0} < {1})", "Log": "log({0})",
    "Max": "maxf({0}, {1})", "Min": "minf({0}, {1})", "Mul": "{0} * {1}", "Pow": "pow({0}, {1})",
    "Relu": "maxf({0}, 0.0)", "Sigmoid": "1.0 / (1.0 + exp(-{0}))", "Sign": "signf({0})", "Sin": "sin({0})",
    "Sqrt": "sqrt({0})", "Sub": "{0} - {1}", "Tanh": "tanh({0})", "Where": "{1} if {0} > 0.5 else {2}",
    "Clip": "clampf({0}, {min}, {max})", "LeakyRelu": "{0} if {0} > 0.0 else {alpha} * {0}",
    "Elu": "{0} if {0} > 0.0 else {alpha} * (exp({0}) - 1.0)", "RandomNormalLike": "rng.randfn()",
}
_OF_ALL_VALUES = {
    "ArgMax": "_argmax", "Multinomial": "_choose", "ReduceMean": "_mean", "ReduceSum": "_sum", "Softmax": "_softmax",
}
# fmt: on
_SAME_VALUES = {"Cast", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}
_DEFAULTS = {"min": -math.inf, "max": math.inf}


def policy_script(policy: Policy, behavior: str) -> str:
    """The text of a .gd file."""
    spec = policy.spec
    if other := [sensor for sensor in spec.sensors if sensor.kind is not SensorKind.VECTOR]:
        raise ExportError(
            f"GDScript covers vector observations, and {behavior!r} has the sensor {other[0].describe()}."
        )
    model = onnx.load_model_from_string(unity_model(policy))
    script = _Translation(model, unity.input_shapes(spec, policy.memory_size))
    reading = [
        f"var {unity.observation_name(index)} := {_read_sensor(spec, index)}"
        for index in range(len(spec.sensors))
    ]
    if spec.branches:
        reading.append(
            f"var {unity.MASKS} := _filled({sum(spec.branches)}, 1.0) if mask.is_empty() else _flat(mask)"
        )
    if policy.memory_size:
        reading.append(f"var {unity.MEMORY_IN} := memory")
    for node in model.graph.node:
        script.translate(node)
    template = resources.files(__package__).joinpath("policy.gd").read_text("utf-8")
    return Template(template).substitute(
        behavior=json.dumps(behavior),
        version=__version__,
        memory_size=policy.memory_size,
        body="\n".join(f"\t{line}" for line in [*reading, *script.lines, *_closing(policy, script.variable)]),
        weights="\n".join(script.members),
    )


def _read_sensor(spec: BehaviorSpec, index: int) -> str:
    sensor = spec.sensors[index]
    value = f"observation[{json.dumps(sensor.name)}]"
    numbered = spec.model_format == "godot" and any(leaf.name == sensor.name for leaf in spec.one_hots)
    return f"_one_hot(_flat({value}), {sensor.shape[0]})" if numbered else f"_flat({value})"


def _closing(policy: Policy, variable: Callable[[str], str]) -> list[str]:
    """The lines that keep the memory, and return the actions: a Godot game's by their names."""
    spec, lines = policy.spec, []
    if policy.memory_size:
        lines.append(f"memory = {variable(unity.MEMORY_OUT)}")
    entries = {}
    outputs = zip(
        ("continuous", "discrete"), (spec.continuous, spec.branches), *unity.ACTIONS.values(), strict=True
    )
    for kind, present, sampled, likeliest in outputs:
        if present:
            lines.append(
                f"var {kind} := Array({variable(likeliest)} if deterministic else {variable(sampled)})"
            )
            entries[kind] = kind
    if spec.model_format == "godot":
        entries, values, choices = {}, 0, 0
        for leaf in spec.actions:
            size = len(leaf.low)
            entries[leaf.name] = (
                f"int(discrete[{choices}])"
                if leaf.discrete
                else f"continuous.slice({values}, {values + size})"
            )
            values, choices = values + size * (not leaf.discrete), choices + leaf.discrete
    return [
        *lines,
        f"return {{{', '.join(f'{json.dumps(name)}: {value}' for name, value in entries.items())}}}",
    ]


class _Translation:
    """Gathers the `lines` of the function, and the `members` that hold its weights."""

    def __init__(self, model: onnx.ModelProto, inputs: dict[str, tuple[int, ...]]) -> None:
        self.lines: list[str] = []
        self.members: list[str] = []
        self._constants = {each.name: numpy_helper.to_array(each) for each in model.graph.initializer}
        self._variables = {name: name for name in inputs}
        self._shapes = _shapes(model, inputs) | {name: each.shape for name, each in self._constants.items()}

    def variable(self, name: str) -> str:
        """What holds a tensor in the script."""
        if name not in self._variables:
            self._variables[name] = self._member(f"_floats({_encoded(self._constants[name])})")
        return self._variables[name]

    def translate(self, node: onnx.NodeProto) -> None:
        kind, output = node.op_type, node.output[0]
        options = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        shape, before = self._shapes[output], self._shapes[node.input[0]] if node.input else ()
        size = math.prod(shape)
        if kind == "Constant":
            self._constants[output] = numpy_helper.to_array(options["value"])
        elif kind == "Identity" and node.input[0] in self._constants:
            self._constants[output] = self._constants[node.input[0]]
        elif kind in _SAME_VALUES and (kind != "Transpose" or _is_row(shape)):
            self._variables[output] = self.variable(node.input[0])
        elif kind in _ELEMENTWISE and all(math.prod(self._shapes[each]) in (1, size) for each in node.input):
            numbers = {
                key: _number(value)
                for key, value in (_DEFAULTS | options).items()
                if isinstance(value, float)
            }
            element = _ELEMENTWISE[kind].format(*map(self._element, node.input), **numbers)
            name = self._assign(output, f"_filled({size}, 0.0)")
            self.lines.append(f"for i in {size}: {name}[i] = {element}")
        elif (
            kind in _OF_ALL_VALUES
            and _is_row(before)
            and size == (math.prod(before) if kind == "Softmax" else 1)
        ):
            self._assign(output, f"{_OF_ALL_VALUES[kind]}({self.variable(node.input[0])})")
        elif kind == "Concat" and _is_row(shape):
            self._assign(output, " + ".join(map(self.variable, node.input)))
        elif kind == "Slice" and _is_row(before):
            start = options["starts"][0]
            self._assign(output, f"{self.variable(node.input[0])}.slice({start}, {start + size})")
        elif kind in ("Gemm", "MatMul") and _is_row(before) and node.input[1] in self._constants:
            weight, *bias = (self._constants[each] for each in node.input[1:])
            product = self._linear(
                self.variable(node.input[0]), weight if kind == "Gemm" else weight.T, *bias
            )
            self._assign(output, product)
        elif kind == "LSTM":
            self._lstm(node)
        else:
            raise ExportError(
                f"Cannot write the policy as GDScript: its {kind} node does more than work on one vector. "
                "Use the default network, or the ONNX model."
            )

    def _lstm(self, node: onnx.NodeProto) -> None:
        values, input_weight, state_weight, biases, _, hidden, cell = node.input
        weight = np.concatenate([self._constants[input_weight][0], self._constants[state_weight][0]], axis=1)
        joined = f"{self.variable(values)} + {self.variable(hidden)}"
        gates = self._linear(joined, weight, self._constants[biases].reshape(2, -1).sum(axis=0))
        both, width = self._assign(node.name, f"_lstm({gates}, {self.variable(cell)})"), len(weight) // 4
        self._variables[node.output[1]] = self._assign(node.output[0], f"{both}.slice(0, {width})")
        self._assign(node.output[2], f"{both}.slice({width})")

    def _linear(self, values: str, weight: Array, bias: Array | None = None) -> str:
        """The call that multiplies by [outputs, inputs] weights. They are stored as blocks, each column by column."""
        outputs, padding = len(weight), [(0, -size % _BLOCK) for size in weight.shape]
        padded = np.pad(weight, padding)
        blocks = padded.reshape(len(padded) // _BLOCK, _BLOCK, -1, _BLOCK).transpose(0, 2, 3, 1)
        matrix = self._member(f"_blocks({_encoded(blocks)})")
        offsets = self._member(f"_floats({_encoded(np.zeros(outputs) if bias is None else bias)})")
        return f"_linear({values}, {matrix}, {offsets})"

    def _element(self, name: str) -> str:
        if math.prod(self._shapes[name]) != 1:
            return f"{self.variable(name)}[i]"
        return (
            _number(self._constants[name].item()) if name in self._constants else f"{self.variable(name)}[0]"
        )

    def _assign(self, tensor: str, value: str) -> str:
        name = self._variables[tensor] = f"t{len(self.lines)}"
        self.lines.append(f"var {name}: PackedFloat32Array = {value}")
        return name

    def _member(self, value: str) -> str:
        name = f"_w{len(self.members)}"
        self.members.append(f"var {name} := {value}")
        return name


def _shapes(model: onnx.ModelProto, inputs: dict[str, tuple[int, ...]]) -> dict[str, tuple[int, ...]]:
    """Of every tensor for one agent, found by running the model."""
    probe: Any = onnx.ModelProto()
    probe.CopyFrom(model)
    names = [name for node in model.graph.node for name in node.output]
    probe.graph.output.extend(
        onnx.ValueInfoProto(name=name) for name in set(names) - {each.name for each in model.graph.output}
    )
    fed = {name: np.ones((1, *shape), np.float32) for name, shape in inputs.items()}
    found = dict(zip(names, open_session(probe.SerializeToString()).run(names, fed), strict=True))
    return {name: values.shape for name, values in (fed | found).items()}


def _is_row(shape: tuple[int, ...]) -> bool:
    return sum(size != 1 for size in shape) <= 1


def _number(value: float) -> str:
    text = repr(float(value)) if math.isfinite(value) else str(float(value)).upper()
    return f"({text})" if value < 0 else text


def _encoded(values: Array) -> str:
    return f'"{base64.b64encode(np.asarray(values, "<f4").tobytes()).decode()}"'
