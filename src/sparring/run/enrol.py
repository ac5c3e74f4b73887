"""Setting a behavior up when the game first reports it."""

import logging

from sparring.config.behavior import BehaviorSettings, RewardSettings
from sparring.errors import ConfigError, GameError
from sparring.fast.choose import choose_actor
from sparring.learners.catalog import build_learner
from sparring.run.archive import try_export
from sparring.run.collector import Collector
from sparring.run.league import League
from sparring.run.opponents import Opponents
from sparring.run.replay_file import load_replay
from sparring.run.restore import load_start, restore_learner
from sparring.run.start import Run, seed_behavior
from sparring.run.trainee import Trainee
from sparring.spec import BehaviorSpec

logger = logging.getLogger(__name__)


def enrol(name: str, spec: BehaviorSpec, run: Run, league: League, *, alone: bool) -> Trainee:
    """Build the behavior's learner and collector, load what it has saved, and try the export.

    `alone` says that the game has shown no other behavior.
    """
    settings = run.settings.for_behavior(name)
    logger.info("Preparing %s: %s.", name, spec.describe())
    try:
        return _enrol(name, spec, settings, run, league, alone)
    except (ConfigError, GameError) as error:
        raise type(error)(f"Behavior {name!r}: {error}") from error


def _enrol(
    name: str, spec: BehaviorSpec, settings: BehaviorSettings, run: Run, league: League, alone: bool
) -> Trainee:
    rng, inference = seed_behavior(name, run.seed), run.settings.checkpoint_settings.inference
    built = _for_acting(settings) if inference else settings
    learner = build_learner(spec, built, run.settings.torch_settings.device, rng)
    start = load_start(name, learner.policy, settings, run, alone=alone)
    if start is not None and not inference:
        restore_learner(learner, settings, start.checkpoint)
    resumed = start.checkpoint if start is not None and start.resumed else None
    step = 0 if resumed is None else resumed.step
    actor = choose_actor(learner.policy, settings.network_settings.deterministic, rng)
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


def _for_acting(settings: BehaviorSettings) -> BehaviorSettings:
    """Watching an agent needs no reward models and no demonstrations."""
    return settings.model_copy(
        update={"reward_signals": {"extrinsic": RewardSettings()}, "behavioral_cloning": None}
    )
