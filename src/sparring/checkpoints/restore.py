"""Starting a behavior from a checkpoint: `--resume`, `--initialize-from` and `init_path`."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from sparring.algorithms.base import Algorithm
from sparring.checkpoints.checkpoint import Checkpoint, ImportedCheckpoint, read_checkpoint
from sparring.checkpoints.folder import RunFolder
from sparring.checkpoints.matching import Match, Misfit
from sparring.checkpoints.mlagents_run import weights_fit
from sparring.checkpoints.run import Run
from sparring.checkpoints.transfer import State, carry_actions, carry_inputs
from sparring.config.behavior import BehaviorSettings
from sparring.config.document import differences
from sparring.config.network import NetworkSettings
from sparring.config.rewards import RewardSettings
from sparring.errors import CheckpointError, ConfigError
from sparring.nets.custom import UserCode
from sparring.nets.inputs import PixelNormalizer
from sparring.nets.layers import state_layout
from sparring.nets.policy import Policy
from sparring.nets.traces import Traces
from sparring.selfplay.league import League
from sparring.spec import BehaviorSpec

logger = logging.getLogger(__name__)


class Start(NamedTuple):
    """Where a behavior's weights came from."""

    checkpoint: Checkpoint
    resumed: bool  # It is the run's own, so its step counts too.


def find_start(name: str, settings: BehaviorSettings, run: Run, *, alone: bool) -> Start | None:
    """The checkpoint that `load_start` is going to load, as it was saved."""
    own = run.folder.newest_checkpoint(name)
    resumed = run.settings.checkpoint_settings.resume and own.exists()
    path = own if resumed else _starting_path(name, settings, run.source, alone)
    return None if path is None else Start(read_checkpoint(path), resumed)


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


def restore_algorithm(algorithm: Algorithm, settings: BehaviorSettings, checkpoint: Checkpoint) -> None:
    """Load each part of the algorithm's state that still fits, and say why each of the others does not."""
    advice = "Restore it as it was in training, or start afresh with a new --run-id."
    with UserCode(f"Loading the saved state into {type(algorithm).__name__}", advice):
        own, match = algorithm.state_dict(), _match(checkpoint, algorithm.policy)
        saved = checkpoint.learner if match.same_sensors else _for_new_sensors(algorithm, checkpoint, match)
        then = checkpoint.settings
        saved, misfits = algorithm.adapt_state(_for_same_signals(saved, then, settings), then)
        unchanged = then.trainer_type == settings.trainer_type and match.same_actions
        kept = {key: part for key, part in saved.items() if _fits(algorithm, own, key, part, unchanged)}
        if not kept.keys() >= set(algorithm.CRITIC_KEYS):  # Its statistics would not be those of a new one.
            kept = {key: part for key, part in kept.items() if key not in algorithm.RUNNING_KEYS}
        algorithm.load_state_dict(own | kept)
    reasons = defaultdict(list)
    for key in (key for key in own if key not in kept and key not in algorithm.RUNNING_KEYS):
        reasons[_why_afresh(key, checkpoint, settings, match, misfits.get(key))].append(key)
    for (level, why), keys in reasons.items():
        afresh = ", ".join(map(str, keys))
        logger.log(
            level, "The checkpoint's policy is kept, but these start afresh, since %s: %s.", why, afresh
        )


class Progress(NamedTuple):
    """How far a run had come as a whole."""

    steps: dict[str, int]  # by behavior
    lessons: dict[str, int]
    league: League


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
    then, now = checkpoint.settings.network_settings, settings.network_settings
    try:
        match = _match(checkpoint, policy)
        if (then.user_modules() or now.user_modules()) and not match.same_sensors:
            raise Misfit("With a custom encoder or body, the sensors cannot change.")
    except Misfit as misfit:
        raise CheckpointError(
            f"{path} does not fit the game.\n  The game has: {policy.spec.describe()}\n"
            f"  It was trained on: {checkpoint.spec.describe()}\n{misfit} "
            "Otherwise restore the agent's sensors and actions, or start afresh with a new --run-id."
        ) from misfit
    weights = _carried(checkpoint.policy, policy, match, checkpoint)
    if state_layout(policy.state_dict()) != state_layout(weights) or _function_of(then) != _function_of(now):
        raise _other_network(checkpoint, settings, path)
    if (
        then.body and now.body and then.body.module != now.body.module
    ):  # It may only have been moved or renamed.
        logger.warning(
            "%s was trained with the body %s, and its weights are loaded into %s.",
            path,
            then.body.module,
            now.body.module,
        )
    if not match.same_meaning:
        logger.warning("The game has changed since %s was saved:\n%s", path, match.table())
    for snapshot in checkpoint.self_play["opponents"]["pool"]["past"] if checkpoint.self_play else ():
        snapshot["weights"] = _carried(snapshot["weights"], policy, match, checkpoint)
    return replace(checkpoint, policy=weights)


def _match(checkpoint: Checkpoint, policy: Policy) -> Match:
    """How the game has changed. A board that is convolved counts as the image that its encoder reads."""
    convolves = checkpoint.settings.network_settings.convolves

    def as_read(spec: BehaviorSpec) -> BehaviorSpec:
        sensors = (
            replace(each, shape=each.board.planes) if each.board and convolves(each) else each
            for each in spec.sensors
        )
        return replace(spec, sensors=tuple(sensors))

    return Match.between(as_read(checkpoint.spec), as_read(policy.spec))


def _function_of(network: NetworkSettings) -> tuple[object, ...]:
    """The settings that change what a network computes from its weights, and need not show in their shapes."""
    return network.activation, network.body and network.body.arguments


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
    state = carry_actions(
        carry_inputs(saved, own, match, network.hidden_units, _traces(policy, network)), own, match
    )
    # Weights that learned from raw pixels must go on seeing them.
    raw = {
        f"inputs.scalers.{index}._extra_state": scaler.identity_state()
        for index, scaler in enumerate(policy.inputs.scalers)
        if isinstance(scaler, PixelNormalizer) and not network.standardize_images
    }
    return raw | state


def _traces(policy: Policy, network: NetworkSettings) -> int:
    """The `memory_size` of its traces, if it has any."""
    traced = isinstance(getattr(policy.body, "memory", None), Traces)
    return network.memory.memory_size if network.memory and traced else 0


def _other_network(checkpoint: Checkpoint, settings: BehaviorSettings, path: Path) -> CheckpointError:
    then, now = (
        each.model_dump(mode="json", include={"trainer_type", "network_settings"})
        for each in (checkpoint.settings, settings)
    )
    if isinstance(checkpoint, ImportedCheckpoint):
        del then["network_settings"]["standardize_images"], now["network_settings"]["standardize_images"]
    unlisted = "a goal signal or a class of your own has changed, buffer sensors were or are the only ones, "
    unlisted += "or dsac's memory has gained or lost all sensors that are not vectors"
    return CheckpointError(
        f"{path} does not fit the network: {'; '.join(differences(then, now)) or unlisted}. "
        "Pass the config that it was trained with (its run's configuration.yaml), "
        "or start afresh with a new --run-id."
    )


def _for_new_sensors(algorithm: Algorithm, checkpoint: Checkpoint, match: Match) -> State:
    """The parts that can follow changed sensors: critics, and their statistics."""
    own, saved, network = algorithm.state_dict(), checkpoint.learner, checkpoint.settings.network_settings
    sizes = network.hidden_units, _traces(algorithm.policy, network)
    critics = [key for key in algorithm.CRITIC_KEYS if key in own and key in saved]
    statistics = {key: saved[key] for key in algorithm.RUNNING_KEYS if key in saved}
    return statistics | {key: carry_inputs(saved[key], own[key], match, *sizes) for key in critics}


def _for_same_signals(saved: State, then: BehaviorSettings, now: BehaviorSettings) -> State:
    """The parts that mean the same under the present reward signals."""

    def identity(signal: RewardSettings | None) -> object:
        return signal and (signal.module, _function_of(signal.network_settings))

    signals = then.reward_signals
    changed = {name for name in signals if identity(signals[name]) != identity(now.reward_signals.get(name))}
    # A critic's shape does not show which of its heads stands for which signal.
    same_heads = list(signals) == list(now.reward_signals)
    return {key: part for key, part in saved.items() if key not in changed and (same_heads or key in signals)}


def _fits(algorithm: Algorithm, own: State, key: str, part: object, unchanged: bool) -> bool:
    """Whether a saved part can be loaded. `unchanged` says that the algorithm and the game are as they were."""
    # What an algorithm adds to its state by hand may grow as it learns, or appear only then, as a Q-table does.
    by_hand = key not in {*algorithm.parts(), *algorithm.RUNNING_KEYS, *algorithm.settings.reward_signals}
    return (by_hand and unchanged) or (key in own and algorithm.fits(key, part))


def _why_afresh(
    key: str, checkpoint: Checkpoint, now: BehaviorSettings, match: Match, own_reason: str | None
) -> tuple[int, str]:
    """The log level and the reason, for one part of the algorithm's state. The algorithm may have its `own_reason`."""
    then, is_signal = checkpoint.settings, key in now.reward_signals
    if isinstance(checkpoint, ImportedCheckpoint) and key not in checkpoint.learner:
        # Of its critics, only a plain value network can be read.
        if key == "critic" and not (checkpoint.learner or then.traits.off_policy or then.traits.group_credit):
            return logging.WARNING, "no configuration.yaml beside it lists the reward signals that it learned"
        return logging.INFO, "ML-Agents wrote it"
    if not checkpoint.learner:
        return logging.INFO, "it holds only a policy"
    if key not in checkpoint.learner and (is_signal or then.trainer_type == now.trainer_type):
        return logging.WARNING, "they are new"
    signals = [", ".join(each.reward_signals) for each in (then, now)]
    causes = {
        f"the trainer was {then.trainer_type}": not is_signal and then.trainer_type != now.trainer_type,
        f"the reward signals were {signals[0]}": not is_signal and signals[0] != signals[1],
        own_reason or "": own_reason is not None,
        "the game has changed": not (match.same_sensors and match.same_actions),
    }
    named = " and ".join(cause for cause, holds in causes.items() if holds)
    return logging.WARNING, named or "their settings have changed"
