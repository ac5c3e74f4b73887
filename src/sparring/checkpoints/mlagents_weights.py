"""ML-Agents' weights under our names. The networks are the same, so nothing is approximated."""

import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

Weights = Mapping[str, Tensor]

_ENCODER = "network_body.observation_encoder."
_SENSOR = re.compile(rf"{re.escape(_ENCODER)}processors\.(\d+)\.(.+)")
_HIDDEN = r"network_body\._body_endoder\.(?:seq_)?layers\.(\d+)"  # ML-Agents' spelling
_NOT_OF_THE_BODY = re.compile(r"\.normalizer\.|^network_body\.processors")  # The latter are repeats.
_GAUSSIAN = "action_model._continuous_distribution."
_ATTENTION = {"q": "query", "k": "key", "v": "value", "out": "output"}
# By the channels of the first convolution: the encoder, and where its dense layer stands in ours.
_IMAGE_ENCODERS = {16: ("simple", 5), 32: ("nature_cnn", 7), 35: ("match3", 5)}
_RESNET, _FULLY_CONNECTED = ("resnet", 14), ("fully_connected", 1)


def policy_state(theirs: Weights) -> dict[str, Any]:
    """The `state_dict` of a `Policy` whose images are not standardised."""
    return _normalizers(theirs) | _body(theirs) | _action_heads(theirs)


def critic_state(theirs: Weights, streams: list[str], *, shared: bool) -> dict[str, Any]:
    """The `state_dict` of a `Critic`."""
    heads = _stacked(theirs, [f"value_heads.value_heads.{stream}" for stream in streams], "heads")
    return heads if shared else _body(theirs) | heads


def value_streams(theirs: Weights) -> set[str]:
    """The reward signals that a network has value heads for."""
    return {key.split(".")[2] for key in theirs if key.startswith("value_heads.")}


def action_sizes(theirs: Weights) -> tuple[int, tuple[int, ...]]:
    """The number of continuous actions, and the size of each branch."""
    branches = theirs["discrete_act_size_vector"].flatten().int().tolist()
    return int(theirs["continuous_act_size_vector"]), tuple(branches)


def image_encoder(theirs: Weights) -> tuple[str, int] | None:
    """The `vis_encode_type` and the place of its dense layer, if there is an image sensor."""
    parts = {match[2]: theirs[key] for key in theirs if (match := _SENSOR.fullmatch(key))}
    if "conv_layers.0.bias" in parts:
        return _IMAGE_ENCODERS[len(parts["conv_layers.0.bias"])]
    return _RESNET if "dense.bias" in parts else _FULLY_CONNECTED if "dense.0.bias" in parts else None


def _normalizers(theirs: Weights) -> dict[str, Any]:
    """Their count and sum of squares include the imagined first sample that `Moments.std` adds."""
    state = {}
    for index in _sensors_with(theirs, "normalizer."):
        prefix = f"{_ENCODER}processors.{index}.normalizer."
        state[f"inputs.scalers.{index}._extra_state"] = {
            "samples": int(theirs[f"{prefix}normalization_steps"]) - 1,
            "mean": theirs[f"{prefix}running_mean"].double(),
            "squares": theirs[f"{prefix}running_variance"].double() - 1,
        }
    return state


def _body(theirs: Weights) -> dict[str, Tensor]:
    state = {}
    for key, weights in theirs.items():
        if key.startswith("network_body.") and not _NOT_OF_THE_BODY.search(key):
            name = _sensor_name(theirs, *match.groups()) if (match := _SENSOR.fullmatch(key)) else _name(key)
            state[f"body.{name}"] = weights.T.contiguous() if name == "hyper.generator" else weights
    if "body.hyper.generator" in state:  # The generated layer is the last, and has only a bias of its own.
        last = sum(key.startswith("body.stack.") for key in state) // 2
        state["body.hyper.bias"] = state.pop(f"body.stack.layers.{last}.bias")
    return state


def _name(key: str) -> str:
    """Their hidden layers are numbered with the activations between them."""
    if match := re.fullmatch(rf"{_HIDDEN}\.hypernet\.5\.(weight|bias)", key):
        return "hyper.generator" if match[2] == "weight" else "hyper.generator_bias"
    if match := re.fullmatch(rf"{_HIDDEN}\.hypernet\.([02])\.(\w+)", key):
        return f"hyper.goal_stack.layers.{int(match[2]) // 2}.{match[3]}"
    if match := re.fullmatch(rf"{_HIDDEN}\.(weight|bias)", key):
        return f"stack.layers.{int(match[1]) // 2}.{match[2]}"
    if match := re.fullmatch(rf"{_ENCODER}rsa\.fc_(\w+)\.(\w+)", key):
        return f"encoder.entities.pool.{_ATTENTION[match[1]]}.{match[2]}"
    if match := re.fullmatch(rf"{_ENCODER}x_self_encoder\.seq_layers\.0\.(\w+)", key):
        return f"encoder.entities.own.{match[1]}"
    if match := re.fullmatch(r"network_body\.lstm\.lstm\.(\w+)", key):
        return f"memory.lstm.{match[1]}"
    raise KeyError(key)


def _sensor_name(theirs: Weights, sensor: str, part: str) -> str:
    """They number all sensors together. We number buffer sensors apart from the others."""
    buffers_before = sum(index < int(sensor) for index in _sensors_with(theirs, "self_ent_encoder."))
    layer, _, leaf = part.rpartition(".")
    if layer == "self_ent_encoder.seq_layers.0":
        return f"encoder.entities.embeddings.{buffers_before}.{leaf}"
    if layer in ("dense", "dense.0") and (encoder := image_encoder(theirs)):
        place = str(encoder[1])
    else:
        place = layer.partition(".")[2].replace("layers.1", "first").replace("layers.3", "second")
    return f"encoder.encoders.{int(sensor) - buffers_before}.{place}.{leaf}"


def _sensors_with(theirs: Weights, part: str) -> set[int]:
    return {int(match[1]) for match in map(_SENSOR.fullmatch, theirs) if match and match[2].startswith(part)}


def _action_heads(theirs: Weights) -> dict[str, Tensor]:
    continuous, branches = action_sizes(theirs)
    layers = [f"action_model._discrete_distribution.branches.{branch}" for branch in range(len(branches))]
    state = _stacked(theirs, [f"{_GAUSSIAN}mu", *layers] if continuous else layers, "heads.output")
    if f"{_GAUSSIAN}log_sigma" in theirs:
        state["heads.log_std"] = theirs[f"{_GAUSSIAN}log_sigma"].flatten()
    elif continuous:
        state |= _stacked(theirs, [f"{_GAUSSIAN}log_sigma"], "heads.spread")
    return state


def _stacked(theirs: Weights, layers: list[str], name: str) -> dict[str, Tensor]:
    """Several linear layers as one."""
    leaves = "weight", "bias"
    return {f"{name}.{leaf}": torch.cat([theirs[f"{each}.{leaf}"] for each in layers]) for leaf in leaves}
