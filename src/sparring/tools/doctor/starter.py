"""A starting config that suits what was seen."""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from sparring.config.behavior import BehaviorSettings
from sparring.config.document import merged
from sparring.config.registry import ALGORITHMS
from sparring.config.settings import RunSettings
from sparring.config.yaml_file import Dumper
from sparring.errors import ConfigError
from sparring.health.evidence import Evidence
from sparring.health.findings import Finding
from sparring.health.reward_checks import gamma_for, hyperparameter, late_reward_delay
from sparring.spec import SensorKind

DEFAULT_NAME = "starting-config"
_SHARED_WITH_POCA = {"batch_size", "buffer_size", "learning_rate", "beta", "num_epoch"}
_SET_FOR_THE_RUN: dict[str, Any] = {"hyperparameters": {"compute_ms"}}
_HEADING = "# A starting point from `sparring doctor`.\n"


def starting_config(
    settings: RunSettings,
    by_behavior: Mapping[str, Evidence],
    findings: Sequence[Finding],
    chosen: Mapping[str, BehaviorSettings],
    *,
    keep_settings: bool,
) -> str:
    """YAML for `sparring train`. With `keep_settings` they were made for this game, and are only mended.

    What the auto preset has `chosen` is written out, where the user can change it, unless the game is for teams.
    """
    behaviors = {}
    for name, evidence in by_behavior.items():
        own = settings.for_behavior(name)
        codes = {finding.code for finding in findings if finding.behavior in (name, None)}
        if name in chosen and not (evidence.earns_group_reward or "teams-without-self-play" in codes):
            start = chosen[name].model_dump(mode="json", exclude_unset=True, exclude=_SET_FOR_THE_RUN)
        else:
            start = (
                own.model_dump(mode="json", exclude_unset=True) if keep_settings else _fitted_ppo(evidence)
            )
        # A flat reward is only a hint, and settings that were made for the game may already cope with it.
        mended = _with_fixes(start, evidence, codes - {"flat-reward"} if keep_settings else codes)
        # With both keys it is a whole config, so nothing that was left out comes back with the game's defaults.
        behaviors[name] = {"trainer_type": own.trainer_type, "hyperparameters": {}} | mended
    sections = {
        "env_settings",
        "engine_settings",
        "torch_settings",
        "cluster_settings",
        "preset",
        "compute_ms",
    }
    config = {"behaviors": behaviors, **settings.model_dump(include=sections, exclude_unset=True)}
    if any(finding.code == "blank-camera" for finding in findings):
        config.get("engine_settings", {}).pop("no_graphics", None)
    config |= settings.model_dump(include={"environment_parameters"})
    written = {key: section for key, section in config.items() if section}
    return _HEADING + yaml.dump(written, Dumper=Dumper, sort_keys=False, allow_unicode=True)


def check_output(path: Path | None) -> None:
    """Refuse a path that cannot be used, before the game is played."""
    if path is not None and path.exists():
        raise ConfigError(f"{path} exists, and is not overwritten. Choose another --output, or delete it.")
    if path is not None and not path.parent.is_dir():
        raise ConfigError(f"Cannot write {path}: there is no folder {path.parent}. Choose another --output.")


def write_config(text: str, path: Path | None) -> Path:
    """Write a new file. Without a path, take the first name in the working folder that is free or has this text."""
    data = text.encode()
    if path is None:
        names = (Path(f"{DEFAULT_NAME}{f'-{number}' * (number > 1)}.yaml") for number in itertools.count(1))
        path = next(name for name in names if not name.is_file() or name.read_bytes() == data)
        if path.exists():
            return path
    with path.open("xb") as file:
        file.write(data)
    return path


def _fitted_ppo(evidence: Evidence) -> dict[str, Any]:
    """PPO, with sizes that grow with the numbers of inputs, actions and agents, and with the episodes' length."""
    spec, episodes = evidence.spec, evidence.episodes
    length = int(np.median(episodes.lengths)) if episodes.size else 1000
    inputs = sum(math.prod(sensor.shape) for sensor in spec.sensors if sensor.kind is not SensorKind.IMAGE)
    sides = [min(sensor.shape[1:]) for sensor in spec.sensors if sensor.kind is SensorKind.IMAGE]
    large = spec.components > 8 or inputs > 200
    buffer = _power_of_two(4 * length, 8192 if large else 2048, 32_768)
    network: dict[str, Any] = {
        "normalize": _wants_normalising(evidence),
        "hidden_units": 256 if large else 128,
    }
    if sides and min(sides) < 20:  # too small for the usual encoder
        network["vis_encode_type"] = "match3" if min(sides) >= 5 else "fully_connected"
    return {
        "trainer_type": "ppo",
        "max_steps": (steps := buffer * (500 if large or sides else 250)),
        "time_horizon": _power_of_two(length, 64, 1024),
        "summary_freq": steps // 50,
        "hyperparameters": {
            "batch_size": buffer // 16,
            "buffer_size": buffer,
            "learning_rate": 3e-4,
            "beta": 0.005 if spec.branches else 0.001,
            "num_epoch": 3 if sides else 5,
        },
        "network_settings": network,
        "reward_signals": {"extrinsic": {"gamma": gamma_for(late_reward_delay(episodes))}},
    }


def _with_fixes(config: dict[str, Any], evidence: Evidence, codes: Collection[str]) -> dict[str, Any]:
    """Apply those fixes that are a matter of settings."""
    own, episodes = BehaviorSettings.model_validate(config), evidence.episodes
    delay, traits = late_reward_delay(episodes), own.traits
    # The user's own algorithm is never replaced, nor given a reward signal that it may not train.
    built_in = own.trainer_type in ALGORITHMS.built_in
    signals = {name: {} for name in own.reward_signals} | config.get("reward_signals", {})
    changes: list[dict[str, Any]] = [{"reward_signals": signals}]
    if evidence.earns_group_reward and built_in and not traits.group_credit:
        updates_alike = not (traits.off_policy or traits.workers)
        kept = own.hyperparameters.model_dump(include=_SHARED_WITH_POCA) if updates_alike else {}
        config = config | {"trainer_type": "poca", "hyperparameters": kept}
    if "teams-without-self-play" in codes and not traits.workers:
        changes.append({"self_play": {"save_steps": max(own.max_steps // 25, 1), "window": 10}})
    if "huge-observations" in codes:
        changes.append({"network_settings": {"normalize": True}})
    if {"huge-reward", "tiny-reward"} & set(codes):
        scale = evidence.largest_reward if "huge-reward" in codes else np.abs(episodes.returns).max(initial=0)
        strength = float(f"{1 / max(scale, evidence.largest_reward):.1g}")
        changes.append({"reward_signals": {"extrinsic": {"strength": strength}}})
    if {"no-reward", "flat-reward"} & set(codes) and built_in and len(own.reward_signals) == 1:
        changes.append({"reward_signals": {"curiosity": {"strength": 0.02, "gamma": 0.99}}})
    if "gamma-too-low" in codes:
        changes.append({"reward_signals": {"extrinsic": {"gamma": gamma_for(delay)}}})
    if "short-horizon" in codes:
        changes.append({"time_horizon": _power_of_two(delay, 64, 4096)})
    buffer_size = hyperparameter(own, traits.buffer_key)
    if "small-buffer" in codes and buffer_size and buffer_size < (length := int(np.median(episodes.lengths))):
        changes.append({"hyperparameters": {traits.buffer_key: 8 * length}})
    if "no-updates" in codes and (wait := hyperparameter(own, traits.first_update_key)):
        changes.append({"max_steps": max(int(50 * wait), own.max_steps)})
    for change in changes:
        config = merged(config, change)
    return config


def _wants_normalising(evidence: Evidence) -> bool:
    """Whether any input is more than a flag. Normalising would blow up a flag that is rarely set."""
    vectors = [each for each in evidence.sensors if each.sensor.kind is SensorKind.VECTOR]
    return any(not np.isin([each.low, each.high], (0, 1)).all() for each in vectors)


def _power_of_two(wanted: int, lowest: int, highest: int) -> int:
    return min(max(1 << (wanted - 1).bit_length(), lowest), highest)
