"""Reading the checkpoints and results folders of ML-Agents.

What a checkpoint does not say itself comes from the files around it, any of which may be missing.
"""

import filecmp
import json
import logging
import math
import re
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from google.protobuf.message import DecodeError

from sparring.checkpoints import mlagents_weights as weights
from sparring.checkpoints.folder import NEWEST_CHECKPOINT, REPLAY, RunFolder
from sparring.config.behavior import BehaviorSettings
from sparring.config.network import MemorySettings, NetworkSettings
from sparring.config.validation import validate
from sparring.config.yaml_file import read_yaml
from sparring.errors import CheckpointError, ConfigError, SparringError
from sparring.export.unity import observation_name
from sparring.files import explain
from sparring.nets.layers import state_layout
from sparring.selfplay.league import League
from sparring.selfplay.opponents import Snapshot
from sparring.spec import BehaviorSpec, Sensor

TOO_OLD = (
    "Sparring can use neither the checkpoints nor the models of ML-Agents 0.25 and earlier. "
    "Train afresh, with the same config and a new --run-id."
)
_OLD_VERSION = 2  # of the model format; a checkpoint holds it too

logger = logging.getLogger(__name__)


def is_theirs(saved: object) -> bool:
    """Whether ML-Agents wrote this content of a `.pt` file."""
    return isinstance(saved, dict) and "Policy" in saved


def checkpoint_fields(saved: dict[str, Any], path: Path) -> dict[str, Any]:
    """The fields of a `Checkpoint`, from what one of their `.pt` files holds.

    The spec's sensors have no names. It has none at all if only the game can tell their shapes.
    """
    name, status = _behavior_name(path), _training_status(path)
    try:
        if float(saved["Policy"].get("version_number", math.inf)) <= _OLD_VERSION:
            raise CheckpointError(f"{path} is from an old release. {TOO_OLD}")
        policy = weights.policy_state(saved["Policy"])
        step = int(saved["global_step"]["_GlobalSteps__global_step"])
        settings = _settings(saved, policy, _configured_settings(path))
        spec = BehaviorSpec((), *weights.action_sizes(saved["Policy"]))
        algorithm_state = _algorithm_state(saved, settings)
    except (AttributeError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise CheckpointError(
            f"{path} is an ML-Agents checkpoint, but not of a network that Sparring knows (at {error}). It may "
            "come from a changed trainer. Train afresh, with the same config and a new --run-id."
        ) from error
    candidates = (replace(spec, sensors=sensors) for sensors in _possible_sensors(policy, path))
    lessons = {key: section.get("lesson_num") for key, section in status.items()}
    return {
        "behavior": name,
        "spec": next((each for each in candidates if weights_fit(policy, each, settings)), spec),
        "settings": settings,
        "step": step,
        "seed": 0,  # ML-Agents does not record the one it drew.
        "policy": policy,
        "learner": algorithm_state,
        "lessons": {key: at for key, at in lessons.items() if isinstance(at, int) and at >= 0},
        "self_play": _self_play(status.get(name, {}).get("elo"), step, policy),
    }


def weights_fit(policy: dict[str, Any], spec: BehaviorSpec, settings: BehaviorSettings) -> bool:
    """Whether imported weights are those of a policy for `spec`."""
    if not all(1 <= len(sensor.shape) <= 3 and min(sensor.shape) >= 0 for sensor in spec.sensors):
        return False
    try:
        with torch.random.fork_rng(devices=[]):
            built = settings.algorithm.build_policy(spec, settings)
    except SparringError:
        return False
    return bool(state_layout(built.state_dict()) == state_layout(policy))


def _possible_sensors(policy: dict[str, Any], path: Path) -> Iterator[tuple[Sensor, ...]]:
    yield from _exported_sensors(path)
    # Normalisers give away the sizes of vectors. That is enough if there are only vectors, and no goal.
    count = sum(key.startswith("inputs.") for key in policy)
    scalers = [policy.get(f"inputs.scalers.{index}._extra_state") for index in range(count)]
    yield tuple(Sensor("", (len(scaler["mean"]),)) for scaler in scalers if scaler)


def _settings(
    saved: dict[str, Any], policy: dict[str, Any], written: BehaviorSettings | None
) -> BehaviorSettings:
    """The weights have the last word: the configuration may be that of a later run in the same folder."""
    # Their file does not name its trainer, but each of the three saves other parts.
    trainer = "sac" if "Optimizer:q_network" in saved else "poca" if "Optimizer:adam" in saved else "ppo"
    if written is None or written.trainer_type != trainer:
        plain = {"trainer_type": trainer, "network_settings": {"goal_conditioning_type": "none"}}
        written = BehaviorSettings.model_validate(plain)
    network = _network(saved["Policy"], policy, written.network_settings)
    return written.model_copy(update={"network_settings": network})


def _network(theirs: weights.Weights, policy: dict[str, Any], written: NetworkSettings) -> NetworkSettings:
    biases = [key for key in policy if key.startswith("body.stack.") and key.endswith(".bias")]
    found: dict[str, Any] = {"activation": "swish", "standardize_images": False}
    found |= {"encoders": {}, "body": None, "memory": None}
    if "body.hyper.bias" in policy:
        biases.append("body.hyper.bias")
        found["goal_conditioning_type"] = "hyper"
    if not biases:
        raise KeyError("network_body")
    found |= {"num_layers": len(biases), "hidden_units": len(policy[biases[0]])}
    found["normalize"] = any(key.startswith("inputs.") for key in policy)
    if encoder := weights.image_encoder(theirs):
        found["vis_encode_type"] = encoder[0]
    if (recurrent := policy.get("body.memory.lstm.weight_hh_l0")) is not None:
        memory = written.memory or MemorySettings()
        found["memory"] = memory.model_copy(update={"memory_size": 2 * recurrent.shape[1]})
    return written.model_copy(update=found)


def _algorithm_state(saved: dict[str, Any], settings: BehaviorSettings) -> dict[str, Any]:
    """PPO's critic. The other algorithms' critics, the reward models and Adam's moments start afresh."""
    critic, streams = saved.get("Optimizer:critic", {}), list(settings.reward_signals)
    if settings.trainer_type != "ppo" or weights.value_streams(critic) != set(streams):
        return {}
    shared = bool(weights.value_streams(saved["Policy"]))
    return {"critic": weights.critic_state(critic, streams, shared=shared)}


def _self_play(rating: object, step: int, policy: dict[str, Any]) -> dict[str, Any]:
    """ML-Agents keeps only the rating, so the imported policy is the one past opponent."""
    if not isinstance(rating, int | float):
        return {}
    pool = {"current": vars(Snapshot(step, rating)), "past": [vars(Snapshot(step, rating, policy))]}
    opponents = {"pool": pool, "turn_began": step, "since_swap": 0, "fielded": {}}
    return {"league": League().state_dict(), "opponents": opponents}


def _behavior_name(checkpoint: Path) -> str:
    if checkpoint.name == NEWEST_CHECKPOINT:
        return checkpoint.absolute().parent.name
    return re.sub(r"-\d+$", "", checkpoint.stem)


def _configured_settings(checkpoint: Path) -> BehaviorSettings | None:
    """The behavior's settings in its run's configuration.yaml, which ML-Agents writes only at exit."""
    for folder in checkpoint.absolute().parents[:2]:
        try:
            values = read_yaml(RunFolder(folder).configuration).values
        except ConfigError:
            continue
        listed = values.get("behaviors")
        own = listed.get(_behavior_name(checkpoint)) if isinstance(listed, dict) else None
        if written := own or values.get("default_settings"):
            return validate(BehaviorSettings, written, stored=True).section
    return None


def _training_status(checkpoint: Path) -> dict[str, dict[str, Any]]:
    """The sections of the run's training_status.json, by behavior or parameter."""
    try:
        path = RunFolder(checkpoint.absolute().parent.parent).logs / "training_status.json"
        return {name: dict(section) for name, section in json.loads(path.read_bytes()).items()}
    except (OSError, ValueError, TypeError, AttributeError, RecursionError):
        return {}


def _exported_sensors(checkpoint: Path) -> Iterator[tuple[Sensor, ...]]:
    """The sensors of each model of this behavior, the likeliest first. A model does not name them."""
    import onnx

    name, folder = _behavior_name(checkpoint), checkpoint.absolute().parent
    numbered = (path for path in folder.glob("*.onnx") if _behavior_name(path) == name)
    newest_first = sorted(numbered, key=lambda path: (len(path.name), path.name), reverse=True)
    for path in (checkpoint.with_suffix(".onnx"), *newest_first, folder.parent / f"{name}.onnx"):
        try:
            graph = onnx.load_model_from_string(path.read_bytes()).graph
        except (OSError, DecodeError):
            continue
        axes = {value.name: value.type.tensor_type.shape.dim[1:] for value in graph.input}
        goals = _goal_inputs(graph)
        sensors: list[Sensor] = []
        while (key := observation_name(len(sensors))) in axes:
            sensors.append(Sensor("", tuple(axis.dim_value for axis in axes[key]), goal=key in goals))
        yield tuple(sensors)


def _goal_inputs(graph: Any) -> set[str]:
    """Everything that flows into the first layer of the network that generates weights from goals."""
    found: set[str] = set()
    for node in reversed(graph.node):
        if found.intersection(node.output) or any(name.endswith("hypernet.0.weight") for name in node.input):
            found.update(node.input)
    return found


def preserve_their_run(folder: RunFolder) -> None:
    """Copy the folder to `<run-id>.mlagents`, if it holds checkpoints of ML-Agents that no such copy has."""
    theirs = [path for path in folder.path.glob("*/*.pt") if path.name != REPLAY and _written_by_them(path)]
    if not theirs:
        return
    copy = folder.path.with_name(f"{folder.path.name}.mlagents")
    while copy.exists():
        if all(_same(path, copy / path.relative_to(folder.path)) for path in theirs):
            return
        copy = copy.with_name(f"{copy.name}+")
    partial = copy.with_name(f"{copy.name}.partial")  # A copy that was cut short must not pass for whole.
    try:
        shutil.copytree(folder.path, partial, dirs_exist_ok=True)
        partial.rename(copy)
    except OSError as error:
        raise CheckpointError(
            f"{folder.path} was written by ML-Agents, and cannot be copied to {copy} for safety: {explain(error)} "
            "Nothing in it was changed. --initialize-from with a new --run-id needs no copy."
        ) from error
    logger.info("%s was written by ML-Agents. Its files are kept, unchanged, in %s.", folder.path, copy)


def _written_by_them(path: Path) -> bool:
    try:
        return is_theirs(torch.load(path, map_location="cpu", weights_only=True, mmap=True))
    except Exception:  # A damaged archive or pickle can fail in any way. Reading it for real reports that.
        return False


def _same(path: Path, other: Path) -> bool:
    return other.is_file() and filecmp.cmp(path, other)
