"""Setting a behavior up when the game first reports it."""

import logging
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np
import torch

from sparring import ram
from sparring.algorithms.base import Algorithm
from sparring.algorithms.hyperparameters import describe_tuning
from sparring.checkpoints.archive import try_export
from sparring.checkpoints.checkpoint import Checkpoint, check_storable, load_replay
from sparring.checkpoints.matching import Match
from sparring.checkpoints.restore import find_start, load_start, restore_algorithm
from sparring.checkpoints.run import Run
from sparring.config.behavior import BehaviorSettings
from sparring.config.rewards import RewardSettings
from sparring.config.settings import RunSettings
from sparring.errors import ConfigError, GameError
from sparring.experience.replay import Replay
from sparring.export.unity import warn_if_unrunnable
from sparring.fast.choose import build_algorithm
from sparring.fast.hardware import usable_device
from sparring.metrics.logfiles import LogFile
from sparring.metrics.reporter import Reporter
from sparring.selfplay.league import League
from sparring.selfplay.opponents import Opponents
from sparring.spec import BehaviorSpec
from sparring.training import auto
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
        self,
        name: str,
        spec: BehaviorSpec,
        *,
        alone: bool,
        others: Collection[BehaviorTrainer],
        seen: auto.FirstReport,
    ) -> tuple[BehaviorTrainer, Checkpoint | None]:
        """Return the behavior, and the checkpoint that it resumes from, if any.

        `alone` says that the game has shown no other behavior, and `others` are those that are set up already.
        `seen` is for `auto.choose`.
        """
        run_settings, given = self._run.settings, self._run.settings.for_behavior(name)
        learns, learners = not (self._inference or given.frozen), run_settings.cluster_settings.learners
        logger.info("Preparing %s: %s.", name, spec.describe())
        if run_settings.preset == "tuned" and learns:
            logger.info("%s", describe_tuning(name, given, spec))
        with naming_behavior(name):
            if run_settings.preset == "auto":
                start = find_start(name, given, self._run, alone=alone)
                given, reasons = auto.choose(run_settings, name, spec, start=start, seen=seen)
                if learns:
                    self._explain(f"The auto preset chooses for {name}:", reasons)
            settings = run_settings.in_force(name, spec, given)
            check_memory(name, spec, settings, learns=learns, learners=learners, others=others)
            behavior, resumed = self._load(name, spec, settings, learns, alone)
            if behavior.training:
                _prepare_training(behavior, others)
                replay = behavior.algorithm.replay
                if replay is not None and resumed is not None and settings.saves_replay:
                    self._load_replay(behavior, replay, resumed)
        return behavior, resumed

    def revise(
        self, old: BehaviorTrainer, others: Collection[BehaviorTrainer], *, opposed: bool | None
    ) -> BehaviorTrainer | None:
        """An untrained behavior at the same step, if what `old` has played changes the auto preset's mind."""
        name, spec, replay = old.name, old.policy.spec, old.algorithm.replay
        assert replay is not None
        old.wait_for_update()
        played = replay.rows.map(lambda column: column[: len(replay)])
        if (choice := auto.revise(old.settings, name, spec, played, opposed=opposed)) is None:
            return None
        self._explain(f"The auto preset starts {name} afresh at step {old.step:,}:", choice.reasons)
        settings, rng = choice.settings, seed_behavior(name, self._run.seed)
        with naming_behavior(name):
            check_memory(name, spec, settings, learns=True, others=others)
            algorithm = self._algorithm(spec, settings, rng)
            new = BehaviorTrainer(
                name, settings, algorithm, rng, self._reporter, step=old.step, inference=False
            )
            _prepare_training(new, others)
        if settings.self_play is not None:
            self._league.add(name, Opponents(new.policy, settings, new.step, rng))
        return new

    @cached_property
    def _choices_file(self) -> LogFile:
        return self._reporter.open_log(self._run.folder.choices)

    def _explain(self, heading: str, reasons: list[str]) -> None:
        lines = [heading, *(f"  {each}" for each in reasons)]
        for line in lines:
            logger.info("%s", line)
        self._choices_file.append("".join(f"{line}\n" for line in lines).encode(errors="replace"))

    def _algorithm(
        self, spec: BehaviorSpec, settings: BehaviorSettings, rng: np.random.Generator
    ) -> Algorithm:
        own = self._run.settings.torch_settings
        return build_algorithm(spec, settings, rng, device=own.device, autograd=own.autograd)

    def _load(
        self, name: str, spec: BehaviorSpec, settings: BehaviorSettings, learns: bool, alone: bool
    ) -> tuple[BehaviorTrainer, Checkpoint | None]:
        run, inference = self._run, self._inference
        rng = seed_behavior(name, run.seed)
        if learns and self._build_shared is not None:
            algorithm = self._build_shared(spec, settings, rng)
        else:
            algorithm = self._algorithm(spec, _for_acting(settings) if inference else settings, rng)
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
                behavior.mixing = resumed.self_play.get("mixing", 0.0)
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


def _prepare_training(behavior: BehaviorTrainer, others: Collection[BehaviorTrainer]) -> None:
    """Try out saving and exporting, and reserve any replay: better to hear of a failure now than after a night."""
    from sparring.export.godot import warn_if_unloadable

    name, algorithm = behavior.name, behavior.algorithm
    check_storable(name, algorithm)
    if (model := try_export(name, algorithm.policy)) is not None:
        warn_if_unrunnable(name, model, algorithm.policy.spec.unity_package)
    warn_if_unloadable(name, algorithm.policy)
    if algorithm.replay is not None:
        reserve_replay(behavior, algorithm.replay, others)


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
