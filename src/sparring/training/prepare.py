"""Setting a behavior up when the game first reports it, and refusing what this machine cannot run.

Memory is worked out before any of it is allocated. Sizes are bytes, and err on the low side, so that what
fits is never refused.
"""

import logging
import math
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch

from sparring import ram
from sparring.algorithms.base import Algorithm, Traits, describe_tuning
from sparring.checkpoints.archive import try_export
from sparring.checkpoints.checkpoint import Checkpoint, check_storable, load_replay
from sparring.checkpoints.matching import Match
from sparring.checkpoints.restore import load_start, restore_algorithm
from sparring.checkpoints.run import Run
from sparring.config.behavior import BehaviorSettings
from sparring.config.network import NetworkSettings
from sparring.config.rewards import RewardSettings
from sparring.config.settings import RunSettings
from sparring.engines.base import Engine
from sparring.errors import ConfigError, GameError
from sparring.experience.replay import Replay
from sparring.experience.table import row_bytes
from sparring.export.unity import warn_if_unrunnable
from sparring.fast.choose import build_algorithm
from sparring.fast.hardware import usable_device
from sparring.metrics.reporter import Reporter
from sparring.rewards.base import RewardNetworkSettings
from sparring.selfplay.league import League
from sparring.selfplay.opponents import Opponents
from sparring.spec import BehaviorSpec, SensorKind
from sparring.training.behavior import BehaviorTrainer, seed_behavior

logger = logging.getLogger(__name__)

_TORCH_PROCESS = 150_000_000
_HELD_WEIGHT = 16  # itself, its gradient and Adam's two moments
_SAVED_WEIGHT = 32  # with the copies that a save makes
# A run that ends before its first update learns nothing. It is let through as a trial, while it stays this small.
_TRIAL_SHARE = 0.1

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
        learns = not (self._inference or settings.frozen)
        logger.info("Preparing %s: %s.", name, spec.describe())
        if run_settings.preset == "tuned" and learns:
            logger.info("%s", describe_tuning(name, run_settings.for_behavior(name), spec))
        with naming_behavior(name):
            self._check_memory(name, spec, settings, learns, others)
            behavior, resumed = self._load(name, spec, settings, learns, alone)
            if behavior.training:
                # Better to hear of a failure now than after a night.
                check_storable(name, behavior.algorithm)
                if (model := try_export(name, behavior.algorithm.policy)) is not None:
                    warn_if_unrunnable(name, model, spec.unity_package)
                if (replay := behavior.algorithm.replay) is not None:
                    self._prepare_replay(behavior, replay, resumed, others)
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
        if (
            resumed is not None and resumed.random and not inference
        ):  # Last, since building draws numbers too.
            rng.bit_generator.state = resumed.random["numpy"]
            torch.set_rng_state(resumed.random["torch"])
        return behavior, resumed

    def _check_memory(
        self,
        name: str,
        spec: BehaviorSpec,
        settings: BehaviorSettings,
        learns: bool,
        others: Collection[BehaviorTrainer],
    ) -> None:
        learners = self._run.settings.cluster_settings.learners
        taken = sum(replay.bytes_after(steps) for replay, steps in _replays(others))
        for each in others:
            needs = memory_needs(each.policy.spec, each.settings, learns=each.training, learners=learners)
            taken += sum(need.size for need in needs)
        check_memory(name, memory_needs(spec, settings, learns=learns, learners=learners), taken)

    def _prepare_replay(
        self,
        behavior: BehaviorTrainer,
        replay: Replay,
        resumed: Checkpoint | None,
        others: Collection[BehaviorTrainer],
    ) -> None:
        replay.reserve(beside=sum(each.bytes_when_full() for each, _ in _replays(others)))
        ram.require(
            sum(each.bytes_after(steps) for each, steps in _replays([*others, behavior])),
            "The steps that the run keeps for replay",
            "Lower buffer_size, or make the observations smaller.",
        )
        if resumed is None or not behavior.settings.saves_replay:
            return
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


def check_machine(settings: RunSettings, engine: Engine, *, workers: int) -> None:
    """Refuse more `workers` than this machine can hold with their games, or a device that it lacks."""
    if workers:
        ram.require(
            workers * (_TORCH_PROCESS + engine.memory_bytes(settings.env_settings)),
            f"{workers:,} workers with their games",
            "Use fewer workers, or lower --num-envs or --num-areas.",
        )
    check_device(settings)


class MemoryNeed(NamedTuple):
    """Something that takes memory, and the words for when it takes too much."""

    size: int
    problem: str  # goes before "not fit into memory"
    remedy: str


def memory_needs(
    spec: BehaviorSpec, settings: BehaviorSettings, *, learns: bool, learners: int = 1
) -> list[MemoryNeed]:
    """All that one behavior holds, but for a replay, which is checked once it exists."""
    network, traits = settings.network_settings, settings.traits
    policy = _body_weights(spec, network)
    weights = policy * traits.bodies
    remedy = "Lower hidden_units, num_layers or memory_size."
    if not learns:
        return [MemoryNeed(weights * _HELD_WEIGHT, "its networks do", remedy)]
    for signal in settings.reward_signals.values():
        if isinstance(signal, RewardNetworkSettings):  # A reward model has no memory.
            weights += _body_weights(spec, signal.network_settings.model_copy(update={"memory": None}))
    if copies := traits.workers + learners - 1:
        remedy += " Each worker or learner has a copy."
    window = network.window
    needs = [
        MemoryNeed(weights * (_SAVED_WEIGHT + copies * _HELD_WEIGHT), "its networks do", remedy),
        MemoryNeed(8 * window, f"a sequence of {window:,} steps does", "Lower sequence_length."),
        _experience_need(spec, settings, traits),
    ]
    if (self_play := settings.self_play) is not None:
        snapshots = min(self_play.window, settings.max_steps // self_play.save_steps + 1)
        remedy = "Lower self_play's window, or raise its save_steps."
        needs.append(MemoryNeed(4 * policy * snapshots, f"its {snapshots:,} past opponents do", remedy))
    return needs


def check_memory(name: str, own: list[MemoryNeed], others: int) -> None:
    """Refuse a behavior that does not fit beside the bytes that the run's `others` take, and blame its largest need."""
    total, largest = sum(need.size for need in own), max(own)
    if total + others > (most := ram.limit()).size:
        shared = f", of which other behaviors take {ram.gigabytes(others)}" if others else ""
        raise ConfigError(
            f"{largest.problem} not fit into memory. It would take {ram.gigabytes(total)} or more, "
            f"but {most}{shared}. {largest.remedy}"
        )
    if 2 * total + others > (free := ram.free()) and total > _TRIAL_SHARE * most.size:
        logger.warning(
            "%s will take %s, at times twice that, and only %s are free now. %s",
            name,
            ram.gigabytes(total),
            ram.gigabytes(free),
            largest.remedy,
        )


def _replays(behaviors: Collection[BehaviorTrainer]) -> list[tuple[Replay, int]]:
    """Those that are being filled, each with its behavior's `max_steps`."""
    found = ((each.algorithm.replay, each.settings.max_steps) for each in behaviors if each.training)
    return [(replay, steps) for replay, steps in found if replay is not None]


def _for_acting(settings: BehaviorSettings) -> BehaviorSettings:
    """Watching an agent needs no reward models and no demonstrations."""
    return settings.model_copy(
        update={"reward_signals": {"extrinsic": RewardSettings()}, "behavioral_cloning": None}
    )


def _experience_need(spec: BehaviorSpec, settings: BehaviorSettings, traits: Traits) -> MemoryNeed:
    """The rollout buffer. Off-policy, one batch with its successors, and what the networks make of it."""
    network = settings.network_settings
    row = row_bytes(spec, 0 if network.memory is None else network.memory.memory_size)
    if traits.off_policy:
        updates = settings.max_steps >= min(traits.batch_steps, traits.buffer_steps)
        size = traits.batch_steps * (2 * row + 4 * traits.bodies * network.hidden_units) * updates
        return MemoryNeed(size, f"a batch of {traits.batch_steps:,} steps does", "Lower batch_size.")
    workers, most = max(traits.workers, 1), ram.limit().size
    rows = traits.buffer_steps * workers
    if settings.max_steps < rows and settings.max_steps * row < _TRIAL_SHARE * most:
        rows = settings.max_steps
    # A table is copied as it grows, so half of the memory is the most that is safe.
    key, safe = traits.buffer_key or "batch_size", most // (2 * row * workers)
    remedy = f"Lower {key} below {safe:,}, or make the observations smaller."
    return MemoryNeed(rows * row, f"a buffer of {rows:,} steps does", remedy)


def _body_weights(spec: BehaviorSpec, network: NetworkSettings) -> int:
    """How many one `Body` has in its hidden layers and memory. Encoders and a user's body are left out."""
    if network.body is not None:
        return 0
    hidden, own = network.hidden_units, [each for each in spec.sensors if each.name not in network.encoders]
    inputs = sum(
        math.prod(each.shape) if each.kind is SensorKind.VECTOR else hidden
        for each in own
        if each.kind is not SensorKind.ENTITIES
    )
    weights = last = inputs * hidden
    if network.num_layers > 1:
        last = hidden * hidden
        weights += last * (network.num_layers - 1)
    if network.goal_conditioning_type == "hyper" and any(each.goal and all(each.shape) for each in own):
        weights += last * hidden  # Each of the last layer's weights is generated from `hidden` features.
    if network.memory is not None:
        state = network.memory.memory_size // 2
        weights += 4 * state * (hidden + state)
    return weights
