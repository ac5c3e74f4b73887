"""Setting a behavior up when the game first reports it."""

import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager

import torch

from sparring import ram
from sparring.algorithms.catalog import build_learner
from sparring.checkpoints.archive import try_export
from sparring.checkpoints.carry.match import Match
from sparring.checkpoints.checkpoint import Checkpoint
from sparring.checkpoints.replay_file import load_replay
from sparring.checkpoints.restore import load_start, restore_learner
from sparring.config.behavior import BehaviorSettings, RewardSettings
from sparring.config.preset import describe_tuning
from sparring.distributed.followers import build_shared_learner
from sparring.errors import ConfigError, GameError
from sparring.experience.replay import Replay
from sparring.export.importers import warn_if_unrunnable
from sparring.fast.choose import choose_actor
from sparring.play.collector import Collector
from sparring.selfplay.league import League
from sparring.selfplay.opponents import Opponents
from sparring.spec import BehaviorSpec
from sparring.training import footprint
from sparring.training.background import Background
from sparring.training.start import Run, seed_behavior
from sparring.training.trainee import Trainee

logger = logging.getLogger(__name__)


def enrol(
    name: str, spec: BehaviorSpec, run: Run, league: League, *, alone: bool, others: Collection[Trainee]
) -> Trainee:
    """Build the behavior's learner and collector, load what it has saved, and try the export.

    `alone` says that the game has shown no other behavior, and `others` are those that are set up already.
    """
    settings = run.settings.in_force(name, spec)
    logger.info("Preparing %s: %s.", name, spec.describe())
    if run.settings.preset == "tuned" and not (run.settings.checkpoint_settings.inference or settings.frozen):
        logger.info("%s", describe_tuning(name, run.settings.for_behavior(name), spec))
    with blaming(name):
        _check_room(name, spec, settings, run, others)
        trainee, resumed = _build(name, spec, settings, run, league, alone)
        # Better to hear of a failure now than after a night.
        if trainee.training and (model := try_export(name, trainee.learner.policy)) is not None:
            warn_if_unrunnable(name, model, spec.unity_package)
        if trainee.training and (replay := trainee.learner.replay) is not None:
            replay.reserve(beside=sum(each.bytes_when_full() for each, _ in _replays(others)))
            ram.require(
                sum(each.bytes_after(steps) for each, steps in _replays([*others, trainee])),
                "The steps that the run keeps for replay",
                "Lower buffer_size, or make the observations smaller.",
            )
            if resumed is not None and settings.saves_replay:
                if resumed.spec == spec and Match.between(resumed.spec, spec).same_meaning:
                    load_replay(replay, run.folder.replay(name))
                else:
                    logger.warning("The game has changed, so the replay buffer of %s starts empty.", name)
    return trainee


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Put the behavior's name on the failures of setting it up."""
    try:
        yield
    except (ConfigError, GameError) as error:
        raise type(error)(f"Behavior {name!r}: {error}") from error
    except (MemoryError, RuntimeError) as error:
        if not ram.is_shortage(error):
            raise
        raise ConfigError(
            f"Behavior {name!r}: its networks and buffers do not fit into memory ({ram.first_line(error)}). "
            "Lower hidden_units, memory_size or buffer_size."
        ) from error


def _check_room(
    name: str, spec: BehaviorSpec, settings: BehaviorSettings, run: Run, others: Collection[Trainee]
) -> None:
    learners = run.settings.cluster_settings.learners
    learns = not (run.settings.checkpoint_settings.inference or settings.frozen)
    taken = sum(
        part.size
        for each in others
        for part in footprint.parts(each.policy.spec, each.settings, learns=each.training, learners=learners)
    )
    taken += sum(replay.bytes_after(steps) for replay, steps in _replays(others))
    footprint.check_behavior(name, footprint.parts(spec, settings, learns=learns, learners=learners), taken)


def _replays(trainees: Collection[Trainee]) -> list[tuple[Replay, int]]:
    """Those that are being filled, each with its behavior's `max_steps`."""
    found = ((each.learner.replay, each.settings.max_steps) for each in trainees if each.training)
    return [(replay, steps) for replay, steps in found if replay is not None]


def _build(
    name: str, spec: BehaviorSpec, settings: BehaviorSettings, run: Run, league: League, alone: bool
) -> tuple[Trainee, Checkpoint | None]:
    """Also returns the checkpoint, if the behavior resumes from it."""
    rng, inference = seed_behavior(name, run.seed), run.settings.checkpoint_settings.inference
    learns = not (inference or settings.frozen)
    if learns and run.ranks is not None:
        learner = build_shared_learner(spec, settings, rng, run.ranks)
    else:
        learner = build_learner(
            spec, _for_acting(settings) if inference else settings, run.settings.torch_settings.device, rng
        )
    start = load_start(name, learner.policy, settings, run, alone=alone)
    if start is not None and not inference:
        restore_learner(learner, settings, start.checkpoint)
    resumed = start.checkpoint if start is not None and start.resumed else None
    step, self_play = (0, {}) if resumed is None else (resumed.step, resumed.self_play)
    training = learns and step <= settings.max_steps
    threaded = training and settings.threaded and settings.trainer_type != "a3c"
    background = Background(learner.policy, settings.hyperparameters) if threaded else None
    policy = learner.policy if background is None else background.policy
    actor = choose_actor(policy, settings.network_settings.deterministic, rng)
    collector = Collector(spec, actor, policy.memory_size, record=training)
    trainee = Trainee(name, settings, learner, collector, rng, step, background)
    trainee.self_play = self_play
    trainee.unsaved = settings.frozen and not inference  # So that the run's folder holds every player.
    if trainee.training:
        logger.info("%s acts with %s and learns with %s.", name, actor.name, learner.method)
    elif learns:
        logger.warning(
            "%s is past max_steps (%d) and will not learn. Raise it to go on.", name, settings.max_steps
        )
    if settings.self_play is not None and not inference:
        league.behaviors[name] = Opponents(policy, settings, step, rng)
        if self_play:
            league.behaviors[name].load_state_dict(self_play["opponents"])
    if resumed is not None and resumed.random and not inference:  # Last, since building draws numbers too.
        rng.bit_generator.state = resumed.random["numpy"]
        torch.set_rng_state(resumed.random["torch"])
    return trainee, resumed


def _for_acting(settings: BehaviorSettings) -> BehaviorSettings:
    """Watching an agent needs no reward models and no demonstrations."""
    return settings.model_copy(
        update={"reward_signals": {"extrinsic": RewardSettings()}, "behavioral_cloning": None}
    )
