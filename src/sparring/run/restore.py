"""Starting a behavior from a checkpoint: `--resume`, `--initialize-from` and `init_path`."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sparring.config.behavior import BehaviorSettings, NetworkSettings
from sparring.config.settings import RunSettings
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


def with_saved_networks(settings: RunSettings) -> RunSettings:
    """For a run without a config file: shape its networks like those of `initialize_from`, not by the defaults."""
    asked = settings.checkpoint_settings
    if asked.initialize_from is None:
        return settings
    paths = RunFolder(Path(asked.results_dir, asked.initialize_from)).newest_checkpoints()
    saved = {each.behavior: each.settings.network_settings for each in map(read_checkpoint, paths)}
    only = next(iter(saved.values())) if len(saved) == 1 else None

    def shaped(own: BehaviorSettings, network: NetworkSettings | None) -> BehaviorSettings:
        if network is None:
            return own
        # A file must not decide what code runs, so custom encoders still need their config.
        kept = {"encoders": {}, "deterministic": own.network_settings.deterministic}
        return own.model_copy(update={"network_settings": network.model_copy(update=kept)})

    defaults = settings.default_settings
    names = [*settings.behaviors, *(saved if defaults and not only else ())]
    behaviors = {name: shaped(settings.for_behavior(name), saved.get(name, only)) for name in names}
    return settings.model_copy(
        update={"behaviors": behaviors, "default_settings": defaults and shaped(defaults, only)}
    )


def shared_progress(paths: Sequence[Path]) -> tuple[dict[str, int], League]:
    """The lessons and the league's turn. A run's checkpoints were saved at different times: the furthest counts."""
    lessons: dict[str, int] = {}
    league = League()
    for checkpoint in map(read_checkpoint, paths):
        lessons |= {name: max(number, lessons.get(name, 0)) for name, number in checkpoint.lessons.items()}
        if checkpoint.self_play and checkpoint.self_play["league"]["changes"] >= league.changes:
            league.load_state_dict(checkpoint.self_play["league"])
    return lessons, league


def _starting_path(
    name: str, settings: BehaviorSettings, source: RunFolder | None, alone: bool
) -> Path | None:
    """The file that a new run's behavior takes its weights from. `source` is the `initialize_from` run."""
    if settings.init_path is not None:
        path = Path(settings.init_path)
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
        now, then = (
            {"trainer_type": each.trainer_type, **dict(each.network_settings)}
            for each in (settings, checkpoint.settings)
        )
        changes = [f"{key} was {then[key]} and is now {now[key]}" for key in now if now[key] != then[key]]
        raise CheckpointError(
            f"{path} does not fit the network: {'; '.join(changes) or 'a goal signal or an encoder has changed'}. "
            "Pass the config that it was trained with (its run's configuration.yaml), "
            "or start afresh with a new --run-id."
        )


def _layout(state: Any) -> Any:
    """The keys and tensor shapes of a nested state, without its values."""
    if isinstance(state, dict):
        return {key: _layout(value) for key, value in state.items()}
    return getattr(state, "shape", None)
