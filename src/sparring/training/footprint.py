"""How much memory a run's settings ask for, worked out before any of it is allocated. Sizes are bytes.

Each figure errs on the low side, so that what fits is never refused.
"""

import logging
import math
from typing import NamedTuple

from sparring import ram
from sparring.config.behavior import BehaviorSettings
from sparring.config.hyperparameters import A3CHyperparameters, OnPolicyHyperparameters
from sparring.config.network import NetworkSettings
from sparring.config.settings import RunSettings
from sparring.engines.builtin.catalog import scene_bytes
from sparring.errors import ConfigError
from sparring.experience.table import row_bytes
from sparring.spec import BehaviorSpec, SensorKind

logger = logging.getLogger(__name__)

_TORCH_PROCESS = 150_000_000
_HELD_WEIGHT = 16  # itself, its gradient and Adam's two moments
_SAVED_WEIGHT = 32  # with the copies that a save makes
_BODIES = {"ppo": 2, "a3c": 2, "poca": 2, "sac": 4}
# A run that ends before its first update learns nothing. It is let through as a trial, while it stays this small.
_TRIAL_SHARE = 0.1


class Part(NamedTuple):
    size: int
    problem: str  # goes before "not fit into memory"
    remedy: str


def check_processes(settings: RunSettings, a3c_workers: int) -> None:
    """Refuse more workers than this machine can hold with their games. A cluster's are not on this machine."""
    game, cluster = settings.env_settings, settings.cluster_settings
    workers = a3c_workers or (settings.workers if cluster.ray_address in (None, "local") else 0)
    if not workers:
        return
    kind, _, name = (game.env_path or "").partition(":")
    if kind == "builtin":
        games = scene_bytes(name) * game.num_envs * game.num_areas
    else:
        games = 0 if kind in ("", "gym", "pettingzoo") else ram.GAME_PROCESS * game.num_envs
    ram.require(
        workers * (_TORCH_PROCESS + games),
        f"{workers:,} workers with their games",
        "Use fewer workers, or lower --num-envs or --num-areas.",
    )


def parts(spec: BehaviorSpec, settings: BehaviorSettings, *, learns: bool, learners: int = 1) -> list[Part]:
    """All that one behavior holds, but for a replay, which is checked once it exists."""
    network, hyper = settings.network_settings, settings.hyperparameters
    policy = _weights(spec, network)
    weights = policy * (1 if getattr(hyper, "shared_critic", False) else _BODIES[settings.trainer_type])
    remedy = "Lower hidden_units, num_layers or memory_size."
    if not learns:
        return [Part(weights * _HELD_WEIGHT, "its networks do", remedy)]
    for name, signal in settings.reward_signals.items():
        if name != "extrinsic":  # A reward model has no memory.
            weights += _weights(spec, signal.network_settings.model_copy(update={"memory": None}))
    workers = hyper.workers if isinstance(hyper, A3CHyperparameters) else 0
    if copies := workers + learners - 1:
        remedy += " Each worker or learner has a copy."
    window = network.window
    found = [
        Part(weights * (_SAVED_WEIGHT + copies * _HELD_WEIGHT), "its networks do", remedy),
        Part(8 * window, f"a sequence of {window:,} steps does", "Lower sequence_length."),
        _experience(spec, settings, max(workers, 1)),
    ]
    if (self_play := settings.self_play) is not None:
        snapshots = min(self_play.window, settings.max_steps // self_play.save_steps + 1)
        remedy = "Lower self_play's window, or raise its save_steps."
        found.append(Part(4 * policy * snapshots, f"its {snapshots:,} past opponents do", remedy))
    return found


def check_behavior(name: str, own: list[Part], others: int) -> None:
    """Refuse a behavior that does not fit beside the bytes that the run's `others` take, and blame its largest part."""
    total, largest = sum(part.size for part in own), max(own)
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


def _experience(spec: BehaviorSpec, settings: BehaviorSettings, workers: int) -> Part:
    """An on-policy learner's buffer. For SAC, one batch with its successors, and what its networks make of it."""
    network, hyper = settings.network_settings, settings.hyperparameters
    row = row_bytes(spec, 0 if network.memory is None else network.memory.memory_size)
    if not isinstance(hyper, OnPolicyHyperparameters | A3CHyperparameters):
        updates = settings.max_steps >= min(hyper.batch_size, hyper.buffer_size)
        size = hyper.batch_size * (2 * row + 4 * _BODIES["sac"] * network.hidden_units) * updates
        return Part(size, f"a batch of {hyper.batch_size:,} steps does", "Lower batch_size.")
    rows, most = hyper.buffer_size * workers, ram.limit().size
    if settings.max_steps < rows and settings.max_steps * row < _TRIAL_SHARE * most:
        rows = settings.max_steps
    key = "batch_size" if isinstance(hyper, A3CHyperparameters) else "buffer_size"
    # A table is copied as it grows, so half of the memory is the most that is safe.
    remedy = f"Lower {key} below {most // (2 * row * workers):,}, or make the observations smaller."
    return Part(rows * row, f"a buffer of {rows:,} steps does", remedy)


def _weights(spec: BehaviorSpec, network: NetworkSettings) -> int:
    """How many one `Body` has in its hidden layers and memory. Encoders are left out."""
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
