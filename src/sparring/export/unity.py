"""What Unity's ML-Agents package asks of a model: versions, names and operators."""

import logging

import numpy as np

from sparring.engines.unity.messages import parse_version
from sparring.spec import BehaviorSpec
from sparring.steps import Array

FORMAT_VERSION = 3
OPSET = 9
IR_VERSION = 4

MASKS = "action_masks"
MEMORY_IN = "recurrent_in"

VERSION = "version_number"
MEMORY_SIZE = "memory_size"
CONTINUOUS = "continuous_actions"
CONTINUOUS_SIZE = "continuous_action_output_shape"
DETERMINISTIC_CONTINUOUS = "deterministic_continuous_actions"
DISCRETE = "discrete_actions"
BRANCH_SIZES = "discrete_action_output_shape"
DETERMINISTIC_DISCRETE = "deterministic_discrete_actions"
MEMORY_OUT = "recurrent_out"
# The continuous and the discrete output, by whether inference is deterministic.
ACTIONS = {False: (CONTINUOUS, DISCRETE), True: (DETERMINISTIC_CONTINUOUS, DETERMINISTIC_DISCRETE)}

# fmt: off
# What ML-Agents' own exporter writes. The default networks need nothing else.
SAFE_OPERATORS = frozenset({
    "Add", "ArgMax", "Cast", "Clip", "Concat", "Constant", "Conv", "Div", "Exp", "Gemm", "Identity", "LSTM",
    "LeakyRelu", "Less", "Log", "MatMul", "MaxPool", "Mul", "Multinomial", "Pow", "RandomNormalLike",
    "ReduceMean", "ReduceSum", "Relu", "Reshape", "Sigmoid", "Slice", "Softmax", "Sqrt", "Squeeze", "Sub",
    "Tanh", "Transpose", "Unsqueeze",
})
# Other activations and the user's modules may need these too. Every importer from Barracuda 2.0 on knows them.
ALLOWED_OPERATORS = SAFE_OPERATORS | {
    "Abs", "AveragePool", "Cos", "Elu", "Floor", "Gather", "Greater", "Max", "Min", "Pad", "ReduceMax",
    "ReduceMin", "Selu", "Sign", "Sin", "Where",
}
# fmt: on

logger = logging.getLogger(__name__)


def observation_name(sensor: int) -> str:
    return f"obs_{sensor}"


def input_shapes(spec: BehaviorSpec, memory_size: int) -> dict[str, tuple[int, ...]]:
    """A model's inputs in order, each with its shape after the batch axis."""
    shapes = {observation_name(index): sensor.shape for index, sensor in enumerate(spec.sensors)}
    if spec.branches:
        shapes[MASKS] = (sum(spec.branches),)
    if memory_size:
        shapes[MEMORY_IN] = (1, memory_size)
    return shapes


def output_names(spec: BehaviorSpec, memory_size: int) -> list[str]:
    """A model's outputs, in the order in which ML-Agents writes them."""
    names = [VERSION, MEMORY_SIZE]
    if spec.continuous:
        names += [CONTINUOUS, CONTINUOUS_SIZE, DETERMINISTIC_CONTINUOUS]
    if spec.branches:
        names += [DISCRETE, BRANCH_SIZES, DETERMINISTIC_DISCRETE]
    if memory_size:
        names.append(MEMORY_OUT)
    return names


def constants(spec: BehaviorSpec, memory_size: int) -> dict[str, Array]:
    """The outputs that describe a model."""
    values = {
        VERSION: [FORMAT_VERSION],
        MEMORY_SIZE: [memory_size],
        CONTINUOUS_SIZE: [spec.continuous],
        BRANCH_SIZES: [spec.branches],
    }
    return {
        name: np.array(values[name], np.float32) for name in output_names(spec, memory_size) if name in values
    }


def warn_if_unrunnable(name: str, model: bytes, package: str) -> None:
    """Warn if an older package cannot run the model. Package 2.x runs models with Barracuda.

    `package` is the game's version of com.unity.ml-agents, and empty for other games.
    """
    major = parse_version(package)[:1]
    if major and major < (2,):
        problem = "it reads only an older format. Upgrade the game's package to 2.0 or later"
    elif major == (2,) and (layers := _beyond_barracuda(model)):
        problem = (
            f"an encoder has {' and '.join(sorted(layers))}. "
            "Change the encoder, or upgrade the game's package to 3.0 or later"
        )
    else:
        return
    logger.warning(
        "%s will train, but com.unity.ml-agents %s cannot run its model: %s.", name, package, problem
    )


def _beyond_barracuda(model: bytes) -> set[str]:
    import onnx

    graph = onnx.load_model_from_string(model).graph
    shapes, found = {weight.name: list(weight.dims) for weight in graph.initializer}, set()
    for node in graph.node:
        attributes = {each.name: each for each in node.attribute}
        if node.op_type == "Conv" and (groups := attributes["group"].i) > 1:
            # Barracuda takes every such convolution for a depthwise one.
            if shapes[node.input[1]][:2] != [groups, 1]:
                found.add("a grouped convolution")
        elif node.op_type == "Pad":
            pads = attributes["pads"].ints  # before each axis, then after each
            if len(pads) != 8 or pads[1] or pads[5]:
                found.add("padding other than of an image's height and width")
    return found
