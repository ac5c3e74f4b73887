"""From an ML-Agents `.pt` file to the fields of a `Checkpoint`."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from sparring.checkpoints.carry.layout import layout
from sparring.checkpoints.mlagents import beside, weights
from sparring.config.behavior import BehaviorSettings
from sparring.config.network import MemorySettings, NetworkSettings
from sparring.errors import CheckpointError, SparringError
from sparring.nets.policy import Policy
from sparring.selfplay.league import League
from sparring.selfplay.snapshots import Snapshot
from sparring.spec import BehaviorSpec, Sensor

TOO_OLD = (
    "Sparring can use neither the checkpoints nor the models of ML-Agents 0.25 and earlier. "
    "Train afresh, with the same config and a new --run-id."
)
_OLD_VERSION = 2  # of the model format; a checkpoint holds it too


def is_theirs(saved: object) -> bool:
    return isinstance(saved, dict) and "Policy" in saved


def checkpoint_fields(saved: dict[str, Any], path: Path) -> dict[str, Any]:
    """The spec's sensors have no names. It has none at all if only the game can tell their shapes."""
    name, status = beside.behavior_name(path), beside.status(path)
    try:
        if float(saved["Policy"].get("version_number", math.inf)) <= _OLD_VERSION:
            raise CheckpointError(f"{path} is from an old release. {TOO_OLD}")
        policy = weights.policy_state(saved["Policy"])
        step = int(saved["global_step"]["_GlobalSteps__global_step"])
        settings = _settings(saved, policy, beside.configured(path))
        spec = BehaviorSpec((), *weights.action_sizes(saved["Policy"]))
        learner = _learner(saved, settings)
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
        "learner": learner,
        "lessons": {key: at for key, at in lessons.items() if isinstance(at, int) and at >= 0},
        "self_play": _self_play(status.get(name, {}).get("elo"), step, policy),
    }


def weights_fit(policy: dict[str, Any], spec: BehaviorSpec, settings: BehaviorSettings) -> bool:
    """Whether imported weights are those of a policy for `spec`."""
    if not all(1 <= len(sensor.shape) <= 3 and min(sensor.shape) >= 0 for sensor in spec.sensors):
        return False
    try:
        with torch.random.fork_rng(devices=[]):
            built = Policy(spec, settings.network_settings, squashed=settings.trainer_type == "sac")
    except SparringError:
        return False
    return bool(layout(built.state_dict()) == layout(policy))


def _possible_sensors(policy: dict[str, Any], path: Path) -> Iterator[tuple[Sensor, ...]]:
    yield from beside.exported_sensors(path)
    # Normalisers give away the sizes of vectors. That is enough if there are only vectors, and no goal.
    count = sum(key.startswith("inputs.") for key in policy)
    scalers = [policy.get(f"inputs.scalers.{index}._extra_state") for index in range(count)]
    yield tuple(Sensor("", (len(scaler["mean"]),)) for scaler in scalers if scaler)


def _settings(
    saved: dict[str, Any], policy: dict[str, Any], written: BehaviorSettings | None
) -> BehaviorSettings:
    """The weights have the last word: the configuration may be that of a later run in the same folder."""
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


def _learner(saved: dict[str, Any], settings: BehaviorSettings) -> dict[str, Any]:
    """PPO's critic. The other learners' critics, the reward models and Adam's moments start afresh."""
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
