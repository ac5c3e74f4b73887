"""Starting a behavior from a checkpoint: `--resume`, `--initialize-from` and `init_path`."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sparring.config.behavior import BehaviorSettings
from sparring.errors import CheckpointError, ConfigError
from sparring.learners.protocol import Learner
from sparring.nets.policy import Policy
from sparring.run.checkpoint import Checkpoint, read_checkpoint
from sparring.run.folder import RunFolder
from sparring.run.league import League
from sparring.run.start import Run

logger = logging.getLogger(__name__)


class Start(NamedTuple):
    """Where a behavior's weights came from."""

    checkpoint: Checkpoint
    resumed: bool  # It is the run's own, so its step counts too.


def load_start(
    name: str, policy: Policy, settings: BehaviorSettings, run: Run, *, alone: bool
) -> Start | None:
    """Load the weights that the run's settings ask for. They must fit; nothing is left random in silence."""
    asked, own = run.settings.checkpoint_settings, run.folder.newest_checkpoint(name)
    resumed = asked.resume and own.exists()
    if (path := own if resumed else _starting_path(name, settings, run.source, alone)) is None:
        if settings.frozen:
            raise ConfigError("it is frozen, but has no weights to load. Set init_path or --initialize-from.")
        if asked.resume:
            logger.warning("%s has no checkpoint in %s, so it starts afresh.", name, run.folder.path)
        elif asked.inference:
            logger.warning(
                "%s acts with untrained weights. Add --resume or --initialize-from to load some.", name
            )
        return None
    checkpoint = read_checkpoint(path)
    _check_policy_fits(policy, settings, checkpoint, path)
    policy.load_state_dict(checkpoint.policy)
    if resumed:
        logger.info("Resuming %s from step %d.", name, checkpoint.step)
        if changes := _changes(checkpoint.settings.model_dump(mode="json"), settings.model_dump(mode="json")):
            logger.info("The settings of %s have changed: %s.", name, "; ".join(changes))
    else:
        logger.info("Initializing %s from %s, at step 0.", name, path)
    return Start(checkpoint, resumed)


def restore_learner(learner: Learner, settings: BehaviorSettings, checkpoint: Checkpoint) -> None:
    """Load each part of the learner that still fits, and name the others."""
    own, saved, signals = learner.state_dict(), checkpoint.learner, settings.reward_signals
    # A critic's heads stand for the streams in order, which their shapes do not show.
    candidates = own if list(signals) == list(checkpoint.settings.reward_signals) else own.keys() & signals
    kept = {
        key: saved[key] for key in candidates if key in saved and _layout(saved[key]) == _layout(own[key])
    }
    learner.load_state_dict(own | kept)
    if fresh := ", ".join(key for key in own if key not in kept):
        why = (
            "the trainer, its networks or the reward signals have changed"
            if saved
            else "it holds only a policy"
        )
        logger.log(
            logging.WARNING if saved else logging.INFO,
            "The checkpoint's policy is kept, but these start afresh, since %s: %s.",
            why,
            fresh,
        )


class Progress(NamedTuple):
    """How far a run had come as a whole."""

    steps: dict[str, int]  # by behavior
    lessons: dict[str, int]
    league: League
    moments: list[dict[str, Any]]


def saved_progress(paths: Sequence[Path]) -> Progress:
    """From a run's checkpoints. They were saved at different times: the furthest counts."""
    steps, lessons, league, moments = progress = Progress({}, {}, League(), [])
    for checkpoint in map(read_checkpoint, paths):
        steps[checkpoint.behavior] = checkpoint.step
        moments.append(checkpoint.moment)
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
    return saved[0] if alone and len(saved) == 1 else source.newest_checkpoint(name)


def _check_policy_fits(
    policy: Policy, settings: BehaviorSettings, checkpoint: Checkpoint, path: Path
) -> None:
    if not policy.spec.fits(checkpoint.spec):
        raise CheckpointError(
            f"{path} does not fit the game.\n  The game has: {policy.spec.describe()}\n"
            f"  It was trained on: {checkpoint.spec.describe()}\n"
            "Restore the agent's sensors and actions, or start afresh with a new --run-id."
        )
    if _layout(policy.state_dict()) != _layout(checkpoint.policy):
        then, now = (
            each.model_dump(mode="json", include={"trainer_type", "network_settings"})
            for each in (checkpoint.settings, settings)
        )
        changes = _changes(then, now)
        raise CheckpointError(
            f"{path} does not fit the network: {'; '.join(changes) or 'a goal signal or an encoder has changed'}. "
            "Pass the config that it was trained with (its run's configuration.yaml), "
            "or start afresh with a new --run-id."
        )


def _changes(then: Any, now: Any, key: str = "") -> list[str]:
    """Each difference between two nested settings, in words."""
    if isinstance(then, dict) and isinstance(now, dict):
        inner = (_changes(then.get(name), now.get(name), f"{key}.{name}") for name in then | now)
        return [change for changes in inner for change in changes]
    words = ["off" if value is None else "on" if isinstance(value, dict) else value for value in (then, now)]
    return [] if then == now else [f"{key[1:]} was {words[0]} and is now {words[1]}"]


def _layout(state: Any) -> Any:
    """The keys and tensor shapes of a nested state, without its values."""
    if isinstance(state, dict):
        return {key: _layout(value) for key, value in state.items()}
    return getattr(state, "shape", None)
