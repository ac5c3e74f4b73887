"""Setting a behavior up when the game first reports it."""

import logging
import zlib
from dataclasses import dataclass

import numpy as np
import torch

from sparring.config.behavior import BehaviorSettings
from sparring.config.settings import RunSettings
from sparring.errors import ConfigError, GameError
from sparring.fast.choose import choose_actor
from sparring.learners.ppo import PPO
from sparring.learners.protocol import Learner
from sparring.run.archive import try_export
from sparring.run.collector import Collector
from sparring.run.folder import RunFolder
from sparring.run.restore import restore, starting_checkpoint
from sparring.run.trainee import Trainee
from sparring.spec import BehaviorSpec

logger = logging.getLogger(__name__)

_LEARNERS = {"ppo": PPO}


@dataclass(frozen=True)
class Run:
    """What is fixed before the game starts."""

    settings: RunSettings
    seed: int
    folder: RunFolder
    source: RunFolder | None  # the run that `initialize_from` names


def enrol(name: str, spec: BehaviorSpec, run: Run) -> Trainee:
    """Build the behavior's learner and collector, load its weights if it has any, and try the export."""
    settings = run.settings.for_behavior(name)
    # Seeded by name, so that a behavior does not depend on which others came first.
    rng = np.random.default_rng([run.seed, zlib.crc32(name.encode())])
    torch.manual_seed(int(rng.integers(2**63)))
    logger.info("Preparing %s: %s.", name, spec.describe())
    try:
        learner: Learner = _LEARNERS[settings.trainer_type](
            spec, settings, run.settings.torch_settings.device, rng
        )
    except (ConfigError, GameError) as error:
        raise type(error)(f"Behavior {name!r}: {error}") from error
    step = _load_weights(name, learner, settings, run)
    actor = choose_actor(learner.policy, settings.network_settings.deterministic, rng)
    training = not run.settings.checkpoint_settings.inference
    if training and step > settings.max_steps:
        logger.warning(
            "%s is past max_steps (%d) and will not learn. Raise it to go on.", name, settings.max_steps
        )
        training = False
    if training:
        logger.info("%s acts with %s and learns with %s.", name, actor.name, learner.method)
        try_export(name, learner.policy)  # Better to hear of a failure now than after a night's training.
    collector = Collector(name, spec, actor, learner.policy.memory_size, record=training)
    return Trainee(name, settings, learner, collector, step=step, seed=run.seed)


def _load_weights(name: str, learner: Learner, settings: BehaviorSettings, run: Run) -> int:
    """Returns the step to go on from."""
    start = run.settings.checkpoint_settings
    if start.resume and (own := run.folder.newest_checkpoint(name)).exists():
        step = restore(learner, settings, own).step
        logger.info("Resuming %s from step %d.", name, step)
        return step
    if (path := starting_checkpoint(name, settings, run.source)) is not None:
        restore(learner, settings, path)
        logger.info("Initializing %s from %s, at step 0.", name, path)
    elif start.resume:
        logger.warning("%s has no checkpoint in %s, so it starts afresh.", name, run.folder.path)
    elif start.inference:
        logger.warning(
            "%s acts with untrained weights. Add --resume or --initialize-from to load some.", name
        )
    return 0
