"""A trial of a device before a run relies on it: the same first gradient steps there and on the CPU."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from sparring.algorithms.base import Algorithm
from sparring.config.behavior import BehaviorSettings
from sparring.config.rewards import RewardSettings
from sparring.experience.table import Experience
from sparring.fast.passes import is_large
from sparring.spec import BehaviorSpec, SensorKind

# Builds an algorithm from these settings and this generator.
Build = Callable[[BehaviorSettings, np.random.Generator], Algorithm]

_AGENTS, _WINDOW = 2, 4
_BATCH_SIZE, _LARGE_BATCH_SIZE = 16, 512  # Only with the latter are dense layers multiplied in bfloat16.
# Two minibatches give eight gradient steps, enough to record and replay a CUDA graph. An algorithm takes its own keys.
_HYPERPARAMETERS = {
    "learning_rate": 1e-4,
    "num_epoch": 4,
    "target_kl": None,
    "buffer_init_steps": 0,
    "compute_ms": 1e6,
}
# As a share of the CPU's result. bfloat16 and TF32 round, and Adam makes whole steps of gradients that are only noise.
_MOST_DIFFERENCE = {"gradients": 0.2, "changes of the weights": 0.5}


def why_untrusted(spec: BehaviorSpec, settings: BehaviorSettings, device: Build, cpu: Build) -> str | None:
    """How a built-in algorithm's first steps on a device differ from the CPU's, if they do. No random state moves."""
    settings = _shortened(spec, settings)
    try:
        expected = _first_steps(spec, settings, cpu)
    except (
        Exception
    ):  # That says nothing of the device. If the settings are at fault, the run itself will tell.
        return None
    try:
        found = _first_steps(spec, settings, device)
    except Exception as error:  # The type depends on the back end.
        first_line = str(error).strip().partition("\n")[0].rstrip(".")
        return f"its first gradient steps failed ({first_line})"
    for ours, theirs in zip(found, expected, strict=True):
        for (what, most), mine, reference in zip(_MOST_DIFFERENCE.items(), ours, theirs, strict=True):
            if not (difference := (mine - reference).norm()) <= most * reference.norm():
                return f"its first {what} differ from the CPU's by {difference / reference.norm():.0%}"
    return None


def _shortened(spec: BehaviorSpec, settings: BehaviorSettings) -> BehaviorSettings:
    network, known = settings.network_settings, type(settings.hyperparameters).model_fields
    if network.memory is not None:
        network = network.model_copy(
            update={"memory": network.memory.model_copy(update={"sequence_length": _WINDOW})}
        )
    plain = {
        "network_settings": network,
        "reward_signals": {"extrinsic": RewardSettings()},
        "behavioral_cloning": None,
    }
    rows, width = min(settings.hyperparameters.batch_size, _LARGE_BATCH_SIZE), network.hidden_units
    if not is_large(rows, width, width) or any(each.kind is not SensorKind.VECTOR for each in spec.sensors):
        rows = _BATCH_SIZE
    sizes = {"batch_size": rows, "buffer_size": 4 * rows, "steps_per_update": rows / 4}
    own = {key: value for key, value in (_HYPERPARAMETERS | sizes).items() if key in known}
    return settings.model_copy(update=plain).with_hyperparameters(**own)


def _first_steps(spec: BehaviorSpec, settings: BehaviorSettings, build: Build) -> list[tuple[Tensor, Tensor]]:
    """For each optimiser, the mean gradient of one update, and how it has changed the weights."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        algorithm = build(settings, np.random.default_rng(0))
        if algorithm.replay is not None:
            algorithm.replay.allocate()
        optimizers = algorithm.flat_optimizers
        before = [each.values.clone() for each in optimizers]
        algorithm.train_on(
            _random_table(spec, algorithm.policy.memory_size, 2 * settings.hyperparameters.batch_size), 0
        )
    return [
        (each.means.cpu(), (each.values - old).cpu()) for each, old in zip(optimizers, before, strict=True)
    ]


def _random_table(spec: BehaviorSpec, memory_size: int, steps: int) -> Experience:
    """Episodes of one group, which are all under way."""
    rng, table = np.random.default_rng(0), Experience.blank(spec, memory_size, steps + _AGENTS)
    rows = np.arange(len(table))
    table.age[:], table.agent[:] = np.divmod(rows, _AGENTS)
    table.successor[:steps], table.exchange[:], table.group[:], table.masks[:] = (
        rows[_AGENTS:],
        table.age,
        1,
        True,
    )
    for column in (*table.observations, table.reward, table.continuous):
        column[:] = rng.random(column.shape) * {"uint8": 255, "int16": 2}.get(column.dtype.name, 1)
    table.discrete[:] = rng.random(table.discrete.shape) * spec.branches
    # Far less likely than they are now, so that the side of the clip on which a ratio falls never depends on rounding.
    table.log_prob[:] = -np.log([10] * spec.continuous + [3 * size for size in spec.branches])
    return table
