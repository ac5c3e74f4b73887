"""Starting a behavior from a checkpoint: `--resume`, `--initialize-from` and `init_path`."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sparring.config.behavior import BehaviorSettings
from sparring.errors import CheckpointError
from sparring.learners.protocol import Learner
from sparring.nets.policy import Policy
from sparring.run.checkpoint import Checkpoint, read_checkpoint
from sparring.run.folder import RunFolder
from sparring.run.league import League

logger = logging.getLogger(__name__)


def starting_checkpoint(name: str, settings: BehaviorSettings, source: RunFolder | None) -> Path | None:
    """The file that a new run's behavior takes its weights from. `source` is the `initialize_from` run."""
    if settings.init_path is None:
        return None if source is None else source.newest_checkpoint(name)
    path = Path(settings.init_path)
    return source.behavior(name) / path if source is not None and len(path.parts) == 1 else path


def shared_progress(paths: Sequence[Path]) -> tuple[dict[str, int], League]:
    """The lessons and the league's turn. A run's checkpoints were saved at different times: the furthest counts."""
    lessons: dict[str, int] = {}
    league = League()
    for checkpoint in map(read_checkpoint, paths):
        lessons |= {name: max(number, lessons.get(name, 0)) for name, number in checkpoint.lessons.items()}
        if checkpoint.self_play and checkpoint.self_play["league"]["changes"] >= league.changes:
            league.load_state_dict(checkpoint.self_play["league"])
    return lessons, league


def restore(learner: Learner, settings: BehaviorSettings, path: Path) -> Checkpoint:
    """Load a checkpoint into a learner. The policy must fit; nothing is left random in silence."""
    checkpoint = read_checkpoint(path)
    _check_policy_fits(learner.policy, settings, checkpoint, path)
    learner.policy.load_state_dict(checkpoint.policy)
    same_streams = list(settings.reward_signals) == list(checkpoint.settings.reward_signals)
    if same_streams and _layout(learner.state_dict()) == _layout(checkpoint.learner):
        learner.load_state_dict(checkpoint.learner)
    else:
        logger.warning(
            "Only the policy is taken from %s. The critic and the optimiser start afresh, because the trainer, "
            "its critic or the reward signals have changed.",
            path,
        )
    return checkpoint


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
