"""Refusing a run that does not fit into this machine's memory, before any of that is allocated.

Sizes are bytes, and err on the low side, so that what fits is never refused.
"""

import logging
import math
from collections.abc import Collection
from typing import NamedTuple

from sparring import ram
from sparring.algorithms.base import Traits
from sparring.config.behavior import BehaviorSettings
from sparring.config.network import NetworkSettings
from sparring.config.settings import RunSettings
from sparring.engines.base import Engine
from sparring.errors import ConfigError
from sparring.experience.replay import Replay
from sparring.experience.table import row_bytes
from sparring.rewards.base import RewardNetworkSettings
from sparring.spec import BehaviorSpec, SensorKind
from sparring.training.behavior import BehaviorTrainer

logger = logging.getLogger(__name__)

_TORCH_PROCESS = 150_000_000
_HELD_WEIGHT = 16  # itself, its gradient and Adam's two averages
_SAVED_WEIGHT = 32  # with the copies that a save makes
# A run that ends before its first update learns nothing. It is let through as a trial, while it stays this small.
_TRIAL_SHARE = 0.1


def check_worker_memory(settings: RunSettings, engine: Engine, workers: int) -> None:
    """Refuse more `workers` than this machine can hold with their games."""
    if workers:
        ram.require(
            workers * (_TORCH_PROCESS + engine.memory_bytes(settings.env_settings)),
            f"{workers:,} workers with their games",
            "Use fewer workers, or lower --num-envs or --num-areas.",
        )


class _MemoryNeed(NamedTuple):
    """Something that takes memory, and the words for when it takes too much."""

    size: int
    problem: str  # goes before "not fit into memory"
    remedy: str


def check_memory(
    name: str,
    spec: BehaviorSpec,
    settings: BehaviorSettings,
    *,
    learns: bool,
    learners: int = 1,
    others: Collection[BehaviorTrainer] = (),
) -> None:
    """Refuse a behavior that does not fit beside the run's `others`, and blame its largest need."""
    taken = _replay_bytes(others)
    for each in others:
        taken += sum(need.size for need in _needs(each.policy.spec, each.settings, each.training, learners))
    own = _needs(spec, settings, learns, learners)
    total, largest = sum(need.size for need in own), max(own)
    if total + taken > (most := ram.limit()).size:
        shared = f", of which other behaviors take {ram.gigabytes(taken)}" if taken else ""
        raise ConfigError(
            f"{largest.problem} not fit into memory. It would take {ram.gigabytes(total)} or more, "
            f"but {most}{shared}. {largest.remedy}"
        )
    if 2 * total + taken > (free := ram.free()) and total > _TRIAL_SHARE * most.size:
        logger.warning(
            "%s will take %s, at times twice that, and only %s are free now. %s",
            name,
            ram.gigabytes(total),
            ram.gigabytes(free),
            largest.remedy,
        )


def reserve_replay(behavior: BehaviorTrainer, replay: Replay, others: Collection[BehaviorTrainer]) -> None:
    """Allocate a behavior's replay buffer, and refuse it if all of the run's together would not fit."""
    replay.reserve(beside=sum(each.bytes_when_full() for each, _ in _replays(others)))
    ram.require(
        _replay_bytes([*others, behavior]),
        "The steps that the run keeps for replay",
        "Lower buffer_size, or make the observations smaller.",
    )


def _replay_bytes(behaviors: Collection[BehaviorTrainer]) -> int:
    return sum(replay.bytes_after(steps) for replay, steps in _replays(behaviors))


def _replays(behaviors: Collection[BehaviorTrainer]) -> list[tuple[Replay, int]]:
    """The replay buffers that are being filled, each with its behavior's `max_steps`."""
    found = ((each.algorithm.replay, each.settings.max_steps) for each in behaviors if each.training)
    return [(replay, steps) for replay, steps in found if replay is not None]


def _needs(spec: BehaviorSpec, settings: BehaviorSettings, learns: bool, learners: int) -> list[_MemoryNeed]:
    """All that one behavior holds, but for a replay, which is checked once it exists."""
    network, traits = settings.network_settings, settings.traits
    policy = _body_weights(spec, network)
    weights = policy * traits.bodies
    remedy = "Lower hidden_units, num_layers or memory_size."
    if not learns:
        return [_MemoryNeed(weights * _HELD_WEIGHT, "its networks do", remedy)]
    for signal in settings.reward_signals.values():
        if isinstance(signal, RewardNetworkSettings):  # A reward model has no memory.
            weights += _body_weights(spec, signal.network_settings.model_copy(update={"memory": None}))
    if copies := traits.workers + learners - 1:
        remedy += " Each worker or learner has a copy."
    window = network.window
    needs = [
        _MemoryNeed(weights * (_SAVED_WEIGHT + copies * _HELD_WEIGHT), "its networks do", remedy),
        _MemoryNeed(8 * window, f"a sequence of {window:,} steps does", "Lower sequence_length."),
        _experience_need(spec, settings, traits),
    ]
    if (self_play := settings.self_play) is not None:
        snapshots = min(self_play.window, settings.max_steps // self_play.save_steps + 1)
        remedy = "Lower self_play's window, or raise its save_steps."
        needs.append(_MemoryNeed(4 * policy * snapshots, f"its {snapshots:,} past opponents do", remedy))
    return needs


def _experience_need(spec: BehaviorSpec, settings: BehaviorSettings, traits: Traits) -> _MemoryNeed:
    """What the rollout buffer takes, or off-policy one batch with its successors and activations."""
    network = settings.network_settings
    row = row_bytes(spec, 0 if network.memory is None else network.memory.memory_size)
    if traits.off_policy:
        updates = settings.max_steps >= min(traits.batch_steps, traits.buffer_steps)
        size = traits.batch_steps * (2 * row + 4 * traits.bodies * network.hidden_units) * updates
        return _MemoryNeed(size, f"a batch of {traits.batch_steps:,} steps does", "Lower batch_size.")
    workers, most = max(traits.workers, 1), ram.limit().size
    rows = traits.buffer_steps * workers
    if settings.max_steps < rows and settings.max_steps * row < _TRIAL_SHARE * most:
        rows = settings.max_steps
    # A table is copied as it grows, so half of the memory is the most that is safe.
    key, safe = traits.buffer_key or "batch_size", most // (2 * row * workers)
    remedy = f"Lower {key} below {safe:,}, or make the observations smaller."
    return _MemoryNeed(rows * row, f"a buffer of {rows:,} steps does", remedy)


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
