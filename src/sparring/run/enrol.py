"""Setting a behavior up when the game first reports it."""

import logging
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from sparring.config.behavior import BehaviorSettings
from sparring.config.settings import RunSettings
from sparring.errors import ConfigError, GameError
from sparring.fast.choose import choose_actor
from sparring.learners.poca import POCA
from sparring.learners.ppo import PPO
from sparring.learners.protocol import Learner
from sparring.learners.sac import SAC
from sparring.run.archive import try_export
from sparring.run.checkpoint import Checkpoint
from sparring.run.collector import Collector
from sparring.run.folder import RunFolder
from sparring.run.league import League
from sparring.run.opponents import Opponents
from sparring.run.replay_file import load_replay
from sparring.run.restore import restore, starting_checkpoint
from sparring.run.trainee import Trainee
from sparring.spec import BehaviorSpec

logger = logging.getLogger(__name__)

_LEARNERS: dict[str, Callable[..., Learner]] = {"ppo": PPO, "poca": POCA, "sac": SAC}


@dataclass(frozen=True)
class Run:
    """What is fixed before the game starts."""

    settings: RunSettings
    seed: int
    folder: RunFolder
    source: RunFolder | None  # the run that `initialize_from` names


def enrol(name: str, spec: BehaviorSpec, run: Run, league: League) -> Trainee:
    """Build the behavior's learner and collector, load what it has saved, and try the export."""
    settings = run.settings.for_behavior(name)
    logger.info("Preparing %s: %s.", name, spec.describe())
    try:
        return _enrol(name, spec, settings, run, league)
    except (ConfigError, GameError) as error:
        raise type(error)(f"Behavior {name!r}: {error}") from error


def _enrol(name: str, spec: BehaviorSpec, settings: BehaviorSettings, run: Run, league: League) -> Trainee:
    # Seeded by name, so that a behavior does not depend on which others came first.
    rng = np.random.default_rng([run.seed, zlib.crc32(name.encode())])
    torch.manual_seed(int(rng.integers(2**63)))
    learner = _LEARNERS[settings.trainer_type](spec, settings, run.settings.torch_settings.device, rng)
    resumed = _load_weights(name, learner, settings, run)
    step = 0 if resumed is None else resumed.step
    actor = choose_actor(learner.policy, settings.network_settings.deterministic, rng)
    inference = run.settings.checkpoint_settings.inference
    training = not inference and not settings.frozen and step <= settings.max_steps
    if training:
        logger.info("%s acts with %s and learns with %s.", name, actor.name, learner.method)
        try_export(name, learner.policy)  # Better to hear of a failure now than after a night's training.
        if learner.replay is not None:
            learner.replay.reserve()
            if resumed is not None and settings.saves_replay:
                load_replay(learner.replay, run.folder.replay(name))
    elif not inference and not settings.frozen:
        logger.warning(
            "%s is past max_steps (%d) and will not learn. Raise it to go on.", name, settings.max_steps
        )
    if settings.self_play is not None and not inference:
        league.behaviors[name] = Opponents(name, learner.policy, settings, step, rng)
        if resumed is not None and resumed.self_play:
            league.behaviors[name].load_state_dict(resumed.self_play["opponents"])
    collector = Collector(name, spec, actor, learner.policy.memory_size, record=training)
    trainee = Trainee(name, settings, learner, collector, step)
    trainee.unsaved = settings.frozen and not inference  # So that the run's folder holds every player.
    return trainee


def _load_weights(name: str, learner: Learner, settings: BehaviorSettings, run: Run) -> Checkpoint | None:
    """Returns the checkpoint if the behavior resumes from it."""
    start = run.settings.checkpoint_settings
    if start.resume and (own := run.folder.newest_checkpoint(name)).exists():
        checkpoint = restore(learner, settings, own)
        logger.info("Resuming %s from step %d.", name, checkpoint.step)
        return checkpoint
    if (path := starting_checkpoint(name, settings, run.source)) is not None:
        restore(learner, settings, path)
        logger.info("Initializing %s from %s, at step 0.", name, path)
    elif settings.frozen:
        raise ConfigError("it is frozen, but has no weights to load. Set init_path or --initialize-from.")
    elif start.resume:
        logger.warning("%s has no checkpoint in %s, so it starts afresh.", name, run.folder.path)
    elif start.inference:
        logger.warning(
            "%s acts with untrained weights. Add --resume or --initialize-from to load some.", name
        )
    return None
