"""Time updates alone, on random tables, and print the figures as JSON.

    python -m benchmarks.speed.updates {layers,groups,auto}

`layers` races the explicit backward passes against autograd with autocast. `groups` compares POCA's update for groups
of 50 and of 5. `auto` compares DSAC's update with the bare matrix products that it holds.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from sparring.algorithms.base import Algorithm
from sparring.config.behavior import BehaviorSettings
from sparring.experience.table import Experience
from sparring.fast.choose import build_algorithm
from sparring.fast.hardware import modest_threads
from sparring.spec import BehaviorSpec, Sensor

CAMERA = BehaviorSpec((Sensor("camera", (3, 64, 84), "uint8"),), branches=(5,))
WALKER = BehaviorSpec((Sensor("vector", (243,)),), continuous=39)
TEAM = BehaviorSpec((Sensor("vector", (24,)),), branches=(5,))
LAYERS = {  # the behavior, its batch size and its network
    "3 x 256": (WALKER, 2048, {"hidden_units": 256, "num_layers": 3}),
    "3 x 512": (WALKER, 2048, {"hidden_units": 512, "num_layers": 3}),
    "simple, 32": (CAMERA, 32, {"num_layers": 1}),
    "simple, 256": (CAMERA, 256, {"num_layers": 1}),
    "nature_cnn, 32": (CAMERA, 32, {"num_layers": 1, "vis_encode_type": "nature_cnn"}),
    "nature_cnn, 256": (CAMERA, 256, {"num_layers": 1, "vis_encode_type": "nature_cnn"}),
}
AUTO = {
    "continuous": BehaviorSpec((Sensor("vector", (17,)),), continuous=6),
    "discrete": BehaviorSpec((Sensor("vector", (8,)),), branches=(4,)),
}


def built(spec: BehaviorSpec, autograd: bool = False, **settings: Any) -> Any:
    own, rng = BehaviorSettings.model_validate(settings), np.random.default_rng(0)
    return build_algorithm(spec, own, rng, device="cpu", autograd=autograd)


def random_table(spec: BehaviorSpec, steps: int, group_size: int = 1) -> Experience:
    """One long episode of one group."""
    rng, table = np.random.default_rng(0), Experience.blank(spec, 0, steps + group_size)
    rows = np.arange(len(table))
    table.successor[:steps], table.masks[:], table.log_prob[:] = rows[group_size:], True, -1.5
    table.age[:], table.agent[:] = np.divmod(rows, group_size)
    table.exchange[:], table.group[:] = table.age, group_size > 1
    for column in (*table.observations, table.reward, table.continuous):
        column[:] = rng.random(column.shape) * (255 if column.dtype == np.uint8 else 1)
    return table


def milliseconds(work: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """The median time of each. They take turns, since the machine's speed drifts, and the first turn is not timed."""
    times: dict[str, list[float]] = {name: [] for name in work}
    for _ in range(rounds + 1):
        for name, each in work.items():
            before = time.perf_counter()
            each()
            times[name].append(1000 * (time.perf_counter() - before))
    return {name: statistics.median(each[1:]) for name, each in times.items()}


def with_autocast(work: Callable[[], object]) -> None:
    """With all cores, as the explicit passes have."""
    threads = torch.get_num_threads()
    torch.set_num_threads(2 * threads)
    with torch.autocast("cpu", torch.bfloat16, cache_enabled=False):
        work()
    torch.set_num_threads(threads)


def layers() -> dict[str, float]:
    """Milliseconds for six gradient steps of PPO."""
    figures = {}
    for name, (spec, batch, network) in LAYERS.items():
        settings = {
            "hyperparameters": {"batch_size": batch, "buffer_size": 2 * batch},
            "network_settings": network,
        }
        explicit, plain = built(spec, **settings), built(spec, autograd=True, **settings)
        rollout = plain.estimate_advantages(random_table(spec, 2 * batch))
        given = (
            rollout,
            np.random.default_rng(0).integers(2 * batch, size=(6, batch, 1)),
            plain.coefficients(0),
        )
        work = {
            f"{name}: explicit": partial(explicit.accelerator.optimize, *given),
            f"{name}: autocast": partial(with_autocast, partial(plain.optimize, *given)),
        }
        figures |= milliseconds(work, rounds=3)
    return figures


def groups() -> dict[str, float]:
    """Milliseconds for a whole update on 2,000 steps."""

    def update(algorithm: Algorithm, table: Experience) -> None:
        table.exchange[:] += table.exchange.max() + 1  # It counts as a new table.
        algorithm.learn(table, 0)

    settings = {"trainer_type": "poca", "hyperparameters": {"batch_size": 500, "buffer_size": 2000}}
    work = {
        f"groups of {size}": partial(update, built(TEAM, **settings), random_table(TEAM, 2000, size))
        for size in (5, 50)
    }
    return milliseconds(work, rounds=3)


def products_of(dsac: Any) -> list[tuple[int, int, int]]:
    """The rows, terms and columns of each matrix product in two updates, of which the actor learns in one."""
    batch = dsac.hyperparameters.batch_size
    critic, actor = (
        [(each.in_features, each.out_features) for each in network.modules() if isinstance(each, nn.Linear)]
        for network in (dsac.critics[0], dsac.optimizer["actor"].module)
    )

    def forward(sizes: list[tuple[int, int]]) -> list[tuple[int, int, int]]:
        return [(batch, inputs, outputs) for inputs, outputs in sizes]

    def to_inputs(sizes: list[tuple[int, int]]) -> list[tuple[int, int, int]]:
        return [(batch, outputs, inputs) for inputs, outputs in sizes[1:]]

    def training(sizes: list[tuple[int, int]]) -> list[tuple[int, int, int]]:
        return forward(sizes) + to_inputs(sizes) + [(outputs, batch, inputs) for inputs, outputs in sizes]

    each_update = forward(actor) + len(dsac.critics) * (forward(critic) + training(critic))
    through_critic = []
    if actions := dsac.policy.spec.continuous:
        through_critic = [*forward(critic), *to_inputs(critic), (batch, critic[0][1], actions)]
    return 2 * each_update + training(actor) + through_critic


def auto() -> dict[str, float]:
    """Milliseconds for 100 updates with their sampling, and for their products alone in NumPy."""

    def multiply(factors: list[list[np.ndarray]]) -> None:
        for left, right, result in 50 * factors:
            np.dot(left, right, result)

    figures = {}
    for name, spec in AUTO.items():
        dsac, table = (
            built(spec, trainer_type="dsac", network_settings={"normalize": True}),
            random_table(spec, 5000),
        )
        dsac.replay.allocate()
        dsac.add_to_replay(table, table.transitions())
        shapes = [
            ((rows, terms), (terms, columns), (rows, columns)) for rows, terms, columns in products_of(dsac)
        ]
        matrices = {each: [np.ones(shape, np.float32) for shape in each] for each in shapes}
        work = {
            f"{name}: updates": partial(dsac.replay_updates, 100, 0),
            f"{name}: products": partial(multiply, [matrices[each] for each in shapes]),
        }
        figures |= milliseconds(work, rounds=9)
    return figures


if __name__ == "__main__":
    with modest_threads():
        print(json.dumps({"layers": layers, "groups": groups, "auto": auto}[sys.argv[1]]()))
