"""Starting a behavior from a checkpoint: `--resume`, `--initialize-from` and `init_path`."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from sparring.algorithms.protocol import Learner
from sparring.algorithms.scales import Scales
from sparring.checkpoints.carry.actions import carry_actions
from sparring.checkpoints.carry.inputs import State, carry_inputs
from sparring.checkpoints.carry.layout import layout
from sparring.checkpoints.carry.match import Match, Misfit
from sparring.checkpoints.checkpoint import Checkpoint, ImportedCheckpoint, read_checkpoint
from sparring.checkpoints.folder import RunFolder
from sparring.checkpoints.mlagents.convert import weights_fit
from sparring.checkpoints.run import Run
from sparring.config.behavior import BehaviorSettings
from sparring.config.document import differences
from sparring.config.hyperparameters import OnPolicyHyperparameters
from sparring.errors import CheckpointError, ConfigError
from sparring.nets.inputs import PixelNormalizer
from sparring.nets.policy import Policy
from sparring.selfplay.league import League
from sparring.spec import BehaviorSpec

logger = logging.getLogger(__name__)

_CRITICS = {"critic", "critics", "target"}  # among the keys of a learner's state
_RUNNING_FIGURES = "scales", "pace"  # likewise; they are soon measured again
_FAR = 1024


class Start(NamedTuple):
    """Where a behavior's weights came from."""

    checkpoint: Checkpoint
    resumed: bool  # It is the run's own, so its step counts too.


def load_start(
    name: str, policy: Policy, settings: BehaviorSettings, run: Run, *, alone: bool
) -> Start | None:
    """Load the weights that the run's settings ask for, fitted to the game. Nothing is left random in silence."""
    asked, own = run.settings.checkpoint_settings, run.folder.newest_checkpoint(name)
    resumed = asked.resume and own.exists()
    if asked.resume and not resumed and (steps := run.folder.numbered_steps(name)):
        raise CheckpointError(
            f"{own} is missing. To resume from {run.folder.numbered(name, steps[-1], '.pt')}, copy it to that name."
        )
    if (path := own if resumed else _starting_path(name, settings, run.source, alone)) is None:
        if settings.frozen:
            raise ConfigError("it is frozen, but has no weights to load. Set init_path or --initialize-from.")
        if folder := run.folder if asked.resume else run.source:
            others = ", ".join(each.parent.name for each in folder.newest_checkpoints()) or "none"
            logger.warning(
                "%s has no checkpoint in %s, so it starts afresh. Saved there: %s.", name, folder.path, others
            )
        elif asked.inference:
            logger.warning(
                "%s acts with untrained weights. Add --resume or --initialize-from to load some.", name
            )
        return None
    checkpoint = _fitted(read_checkpoint(path), policy, settings, path)
    policy.load_state_dict(checkpoint.policy)
    if resumed:
        logger.info("Resuming %s from step %d.", name, checkpoint.step)
        changes = differences(checkpoint.settings.model_dump(mode="json"), settings.model_dump(mode="json"))
        if changes and not isinstance(checkpoint, ImportedCheckpoint):  # whose settings are partly inferred
            logger.info("The settings of %s have changed: %s.", name, "; ".join(changes))
    else:
        logger.info("Initializing %s from %s, at step 0.", name, path)
    return Start(checkpoint, resumed)


def restore_learner(learner: Learner, settings: BehaviorSettings, checkpoint: Checkpoint) -> None:
    """Load each part of the learner that still fits, and say why each of the others does not."""
    own, signals = learner.state_dict(), settings.reward_signals
    saved = _learner_parts(own, checkpoint, learner.policy.spec)
    # A critic's shape does not show which of its heads stands for which signal.
    if list(signals) != list(checkpoint.settings.reward_signals):
        saved = {key: saved[key] for key in saved.keys() & signals}
    if _normalizes(settings) != _normalizes(checkpoint.settings):
        saved = _in_game_units(saved, checkpoint.settings)
    kept = {key: saved[key] for key in own if key in saved and layout(saved[key]) == layout(own[key])}
    if "critic" not in kept:  # Its units would not be those of a new one.
        kept.pop("scales", None)
    learner.load_state_dict(own | kept)
    reasons = defaultdict(list)
    for key in (key for key in own if key not in kept and key not in _RUNNING_FIGURES):
        reasons[_why_afresh(key, checkpoint, settings, learner.policy.spec)].append(key)
    for (level, why), keys in reasons.items():
        logger.log(
            level,
            "The checkpoint's policy is kept, but these start afresh, since %s: %s.",
            why,
            ", ".join(keys),
        )


restore_algorithm = restore_learner  # MOVED


def _normalizes(settings: BehaviorSettings) -> bool:
    return getattr(settings.hyperparameters, "normalize_values", False)


def _in_game_units(saved: State, then: BehaviorSettings) -> State:
    """The same estimates without scales. A learner that normalises takes such a critic over at its first update."""
    parts = {key: value for key, value in saved.items() if key not in ("scales", "optimizer")}
    if isinstance(then.hyperparameters, OnPolicyHyperparameters) and "critic" in parts:
        scales, critic = Scales(then.hyperparameters, len(then.reward_signals)), parts["critic"]
        scales.load_state_dict(saved)
        weight, bias = critic["heads.weight"], critic["heads.bias"]  # [S, H] and [S]
        # From two outputs far apart, since a small deviation is lost in rounding beside a large mean.
        mean, far = torch.from_numpy(
            scales.as_returns(np.outer([0, _FAR], np.ones(len(bias))).astype(np.float32))
        )
        deviation = (far - mean) / _FAR
        parts["critic"] = critic | {
            "heads.weight": weight * deviation[:, None],
            "heads.bias": bias * deviation + mean,
        }
    return parts


class Progress(NamedTuple):
    """How far a run had come as a whole."""

    steps: dict[str, int]  # by behavior
    lessons: dict[str, int]
    league: League

    @property
    def moments(self) -> list[dict[str, Any]]:  # MOVED
        return []


def saved_progress(paths: Sequence[Path]) -> Progress:
    """From a run's checkpoints. They were saved at different times: the furthest counts."""
    steps, lessons, league = progress = Progress({}, {}, League())
    for checkpoint in map(read_checkpoint, paths):
        steps[checkpoint.behavior] = checkpoint.step
        lessons |= {name: max(number, lessons.get(name, 0)) for name, number in checkpoint.lessons.items()}
        if checkpoint.self_play and checkpoint.self_play["league"]["changes"] >= league.changes:
            league.load_state_dict(checkpoint.self_play["league"])
    return progress


def _starting_path(
    name: str, settings: BehaviorSettings, source: RunFolder | None, alone: bool
) -> Path | None:
    """The file that a new run's behavior takes its weights from. `source` is the `initialize_from` run."""
    if settings.init_path is not None:
        path = Path(settings.init_path)
        if path.is_dir():
            raise ConfigError(
                f"init_path must name a checkpoint, such as {RunFolder(path).newest_checkpoint(name)}."
            )
        return source.behavior(name) / path if source is not None and len(path.parts) == 1 else path
    if source is None:
        return None
    # With one behavior on each side, names need not agree: a recording's is seldom the game's.
    saved = source.newest_checkpoints()
    if alone and len(saved) == 1:
        return saved[0]
    own = source.newest_checkpoint(name)
    return None if saved and not own.exists() else own  # A behavior that is new to the game starts afresh.


def _fitted(checkpoint: Checkpoint, policy: Policy, settings: BehaviorSettings, path: Path) -> Checkpoint:
    """The checkpoint with its policy and snapshots laid out as `policy` is. Its spec stays the old one."""
    if not checkpoint.spec.sensors:
        checkpoint = _with_sensors_of(policy.spec, checkpoint, path)
    custom = settings.network_settings.encoders or checkpoint.settings.network_settings.encoders
    try:
        match = Match.between(checkpoint.spec, policy.spec)
        if custom and not match.same_sensors:
            raise Misfit("With a custom encoder, the sensors cannot change.")
    except Misfit as misfit:
        raise CheckpointError(
            f"{path} does not fit the game.\n  The game has: {policy.spec.describe()}\n"
            f"  It was trained on: {checkpoint.spec.describe()}\n{misfit} "
            "Otherwise restore the agent's sensors and actions, or start afresh with a new --run-id."
        ) from misfit
    weights = _carried(checkpoint.policy, policy, match, checkpoint)
    if layout(policy.state_dict()) != layout(weights):
        raise _other_network(checkpoint, settings, path)
    if not match.same_meaning:
        logger.warning("The game has changed since %s was saved:\n%s", path, match.table())
    for snapshot in checkpoint.self_play["opponents"]["pool"]["past"] if checkpoint.self_play else ():
        snapshot["weights"] = _carried(snapshot["weights"], policy, match, checkpoint)
    return replace(checkpoint, policy=weights)


def _with_sensors_of(game: BehaviorSpec, checkpoint: Checkpoint, path: Path) -> Checkpoint:
    """For a checkpoint of ML-Agents that has no model beside it to give the sensors' shapes."""
    spec = replace(checkpoint.spec, sensors=game.sensors)
    if not weights_fit(checkpoint.policy, spec, checkpoint.settings):
        raise CheckpointError(
            f"{path} does not fit the game, which has: {game.describe()}. ML-Agents' checkpoints do not say what "
            "the sensors were. Put the .onnx file that was written with it beside it, or restore the sensors."
        )
    return replace(checkpoint, spec=spec)


def _carried(saved: State, policy: Policy, match: Match, checkpoint: Checkpoint) -> State:
    own, network = policy.state_dict(), checkpoint.settings.network_settings
    state = carry_actions(carry_inputs(saved, own, match, network.hidden_units), own, match)
    # Weights that learned from raw pixels must go on seeing them.
    raw = {
        f"inputs.scalers.{index}._extra_state": scaler.identity_state()
        for index, scaler in enumerate(policy.inputs.scalers)
        if isinstance(scaler, PixelNormalizer) and not network.standardize_images
    }
    return raw | state


def _other_network(checkpoint: Checkpoint, settings: BehaviorSettings, path: Path) -> CheckpointError:
    then, now = (
        each.model_dump(mode="json", include={"trainer_type", "network_settings"})
        for each in (checkpoint.settings, settings)
    )
    if isinstance(checkpoint, ImportedCheckpoint):
        del then["network_settings"]["standardize_images"], now["network_settings"]["standardize_images"]
    unlisted = "a goal signal or an encoder has changed, or buffer sensors were or are the only ones"
    return CheckpointError(
        f"{path} does not fit the network: {'; '.join(differences(then, now)) or unlisted}. "
        "Pass the config that it was trained with (its run's configuration.yaml), "
        "or start afresh with a new --run-id."
    )


def _learner_parts(own: State, checkpoint: Checkpoint, game: BehaviorSpec) -> State:
    """The saved parts. If the sensors have changed, only critics can follow them."""
    match, saved = Match.between(checkpoint.spec, game), checkpoint.learner
    if match.same_sensors:
        return saved
    hidden_units = checkpoint.settings.network_settings.hidden_units
    critics = _CRITICS & own.keys() & saved.keys()
    scalars = {key: saved[key] for key in _RUNNING_FIGURES if key in saved}
    return scalars | {key: carry_inputs(saved[key], own[key], match, hidden_units) for key in critics}


def _why_afresh(
    key: str, checkpoint: Checkpoint, now: BehaviorSettings, game: BehaviorSpec
) -> tuple[int, str]:
    """The log level and the reason, for one part of the learner."""
    then, imported = checkpoint.settings, isinstance(checkpoint, ImportedCheckpoint)
    if imported and key == "critic" and then.trainer_type == "ppo" and not checkpoint.learner:
        return logging.WARNING, "no configuration.yaml beside it lists the reward signals that it learned"
    if imported and key not in checkpoint.learner:
        return logging.INFO, "ML-Agents wrote it"
    if not checkpoint.learner:
        return logging.INFO, "it holds only a policy"
    if key not in checkpoint.learner and (key in now.reward_signals or key == "cloning"):
        return logging.WARNING, "they are new"
    match, sections = Match.between(checkpoint.spec, game), (then, now)
    shared = [getattr(each.hyperparameters, "shared_critic", False) for each in sections]
    signals = [", ".join(each.reward_signals) for each in sections]
    is_signal = key in now.reward_signals
    causes = {
        f"the trainer was {then.trainer_type}": not is_signal and then.trainer_type != now.trainer_type,
        f"the reward signals were {signals[0]}": not is_signal and signals[0] != signals[1],
        "shared_critic has changed": not is_signal and shared[0] != shared[1],
        "normalize_values has changed": key == "optimizer" and _normalizes(then) != _normalizes(now),
        "the game has changed": not (match.same_sensors and match.same_actions),
    }
    named = " and ".join(cause for cause, holds in causes.items() if holds)
    return logging.WARNING, named or "their settings have changed"
