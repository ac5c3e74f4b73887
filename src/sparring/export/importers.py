"""Which models the older Unity packages cannot run. Package 2.x runs them with Barracuda."""

import logging

import onnx

from sparring.engines.unity.layout import parse_version

logger = logging.getLogger(__name__)


def warn_if_unrunnable(name: str, model: bytes, package: str) -> None:
    """`package` is the game's version of com.unity.ml-agents, and empty for other games."""
    major = parse_version(package)[:1]
    if major and major < (2,):
        problem = "it reads only an older format. Upgrade the game's package to 2.0 or later"
    elif major == (2,) and (layers := _beyond_barracuda(onnx.load_model_from_string(model).graph)):
        problem = (
            f"an encoder has {' and '.join(sorted(layers))}. "
            "Change the encoder, or upgrade the game's package to 3.0 or later"
        )
    else:
        return
    logger.warning(
        "%s will train, but com.unity.ml-agents %s cannot run its model: %s.", name, package, problem
    )


def _beyond_barracuda(graph: onnx.GraphProto) -> set[str]:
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
