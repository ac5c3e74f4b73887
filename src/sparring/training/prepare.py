"""Setting a behavior up when the game first reports it."""

import logging
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

import numpy as np
import torch

from sparring import ram
from sparring.algorithms.base import Algorithm
from sparring.algorithms.hyperparameters import describe_tuning
from sparring.checkpoints.archive import try_export
from sparring.checkpoints.checkpoint import Checkpoint, check_storable, load_replay
from sparring.checkpoints.matching import Match
from sparring.checkpoints.restore import load_start, restore_algorithm
from sparring.checkpoints.run import Run
from sparring.config.behavior import BehaviorSettings
from sparring.config.rewards import RewardSettings
from sparring.config.settings import RunSettings
from sparring.errors import ConfigError, GameError
from sparring.experience.replay import Replay
from sparring.export.unity import warn_if_unrunnable
from sparring.fast.choose import build_algorithm
from sparring.fast.hardware import usable_device
from sparring.metrics.reporter import Reporter
from sparring.selfplay.league import League
from sparring.selfplay.opponents import Opponents
from sparring.spec import BehaviorSpec
from sparring.training.behavior import BehaviorTrainer, seed_behavior
from sparring.training.memory import check_memory, reserve_replay

logger = logging.getLogger(__name__)

# Builds an algorithm whose gradient steps several processes share.
BuildShared = Callable[[BehaviorSpec, BehaviorSettings, np.random.Generator], Algorithm]


class BehaviorBuilder:
    """Builds a run's behaviors, loads what they have saved, and refuses those that do not fit into memory."""

    def __init__(
        self, run: Run, league: League, reporter: Reporter, build_shared: BuildShared | None
    ) -> None:
        self._run, self._league, self._reporter, self._build_shared = run, league, reporter, build_shared
        self._inference = run.settings.checkpoint_settings.inference

    def build(
        self, name: str, spec: BehaviorSpec, *, alone: bool, others: Collection[BehaviorTrainer]
    ) -> tuple[BehaviorTrainer, Checkpoint | None]:
        """Return the behavior, and the checkpoint that it resumes from, if any.

        `alone` says that the game has shown no other behavior, and `others` are those that are set up already.
        """
        run_settings = self._run.settings
        settings = run_settings.in_force(name, spec)
        learns, learners = not (self._inference or settings.frozen), run_settings.cluster_settings.learners
        logger.info("Preparing %s: %s.", name, spec.describe())
        if run_settings.preset == "tuned" and learns:
            logger.info("%s", describe_tuning(name, run_settings.for_behavior(name), spec))
        with naming_behavior(name):
            check_memory(name, spec, settings, learns=learns, learners=learners, others=others)
            behavior, resumed = self._load(name, spec, settings, learns, alone)
            if behavior.training:
                # Better to hear of a failure now than after a night.
                check_storable(name, behavior.algorithm)
                if (model := try_export(name, behavior.algorithm.policy)) is not None:
                    warn_if_unrunnable(name, model, spec.unity_package)
                if (replay := behavior.algorithm.replay) is not None:
                    reserve_replay(behavior, replay, others)
                    if resumed is not None and settings.saves_replay:
                        self._load_replay(behavior, replay, resumed)
        return behavior, resumed

    def _load(
        self, name: str, spec: BehaviorSpec, settings: BehaviorSettings, learns: bool, alone: bool
    ) -> tuple[BehaviorTrainer, Checkpoint | None]:
        run, inference = self._run, self._inference
        rng = seed_behavior(name, run.seed)
        if learns and self._build_shared is not None:
            algorithm = self._build_shared(spec, settings, rng)
        else:
            own = _for_acting(settings) if inference else settings
            device, autograd = run.settings.torch_settings.device, run.settings.torch_settings.autograd
            algorithm = build_algorithm(spec, own, rng, device=device, autograd=autograd)
        start = load_start(name, algorithm.policy, settings, run, alone=alone)
        if start is not None and not inference:
            restore_algorithm(algorithm, settings, start.checkpoint)
        resumed = start.checkpoint if start is not None and start.resumed else None
        step = 0 if resumed is None else resumed.step
        behavior = BehaviorTrainer(
            name, settings, algorithm, rng, self._reporter, step=step, inference=inference
        )
        if behavior.training:
            logger.info("%s acts with %s and learns with %s.", name, behavior.actor.name, algorithm.method)
        elif learns:
            logger.warning(
                "%s is past max_steps (%d) and will not learn. Raise it to go on.", name, settings.max_steps
            )
        if settings.self_play is not None and not inference:
            self._league.add(name, opponents := Opponents(behavior.policy, settings, step, rng))
            if resumed is not None and resumed.self_play:
                opponents.load_state_dict(resumed.self_play["opponents"])
        # This comes last, since building draws numbers too.
        if resumed is not None and resumed.random and not inference:
            rng.bit_generator.state = resumed.random["numpy"]
            torch.set_rng_state(resumed.random["torch"])
        return behavior, resumed

    def _load_replay(self, behavior: BehaviorTrainer, replay: Replay, resumed: Checkpoint) -> None:
        spec = behavior.policy.spec
        if resumed.spec == spec and Match.between(resumed.spec, spec).same_meaning:
            load_replay(replay, self._run.folder.replay(behavior.name))
        else:
            logger.warning("The game has changed, so the replay buffer of %s starts empty.", behavior.name)


@contextmanager
def naming_behavior(name: str) -> Iterator[None]:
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


def check_device(settings: RunSettings) -> None:
    """Refuse a device that PyTorch cannot use."""
    if settings.torch_settings.device is not None:
        usable_device(settings.torch_settings.device)


def _for_acting(settings: BehaviorSettings) -> BehaviorSettings:
    """The settings without reward models and demonstrations, which inference does not need."""
    return settings.model_copy(
        update={"reward_signals": {"extrinsic": RewardSettings()}, "behavioral_cloning": None}
    )
