"""How much of the machine's matrix-product rate the fused PPO step reaches, at batch 64 and 2 x 128 units.

    python -m benchmarks.speed.kernel

Both rates are for one core: the step's actor and critic have a thread each, so its CPU time is what counts.
"""

import json
import time
from collections.abc import Callable

import numpy as np
from torch import nn

from sparring.config.behavior import BehaviorSettings
from sparring.experience.table import Experience
from sparring.fast.choose import build_algorithm
from sparring.fast.hardware import modest_threads
from sparring.spec import BehaviorSpec, Sensor

BATCH, UNITS, STEPS, ROWS = 64, 128, 500, 12_000
SPEC = BehaviorSpec((Sensor("vector", (8,)),), continuous=2, branches=())


def least_cpu_seconds(work: Callable[[], object], repeats: int = 15) -> float:
    seconds = []
    for _ in range(repeats):
        before = time.process_time()
        work()
        seconds.append(time.process_time() - before)
    return min(seconds)


def product_rate(rows: int, units: int, count: int) -> float:
    """GFLOP/s of NumPy's float32 product of [rows, units] by [units, units]."""
    left, right = np.ones((rows, units), np.float32), np.ones((units, units), np.float32)
    result = np.empty_like(left)
    seconds = least_cpu_seconds(lambda: [np.dot(left, right, result) for _ in range(count)])
    return 2 * rows * units**2 * count / seconds / 1e9


def step_figures() -> tuple[float, float]:
    """Microseconds a step, and the GFLOP/s of the products that it needs."""
    rng, settings = np.random.default_rng(0), BehaviorSettings()
    algorithm = build_algorithm(SPEC, settings, rng, device="cpu")
    table = Experience.blank(SPEC, 0, ROWS + 1)
    table.successor[:-1] = np.arange(1, ROWS + 1)
    for column in (table.observations[0], table.reward, table.continuous):
        column[:] = rng.normal(size=column.shape)
    table.log_prob[:] = -0.5 * (table.continuous**2 + np.log(2 * np.pi))
    given = (
        algorithm.estimate_advantages(table),
        rng.integers(ROWS, size=(STEPS, BATCH, 1)),
        algorithm.coefficients(0),
    )
    seconds = least_cpu_seconds(lambda: algorithm.accelerator.optimize(*given)) / STEPS
    # Forward, the weights' gradient, and the input's gradient in all layers but the first.
    layers = [each for each in algorithm.optimizer.module.modules() if isinstance(each, nn.Linear)]
    products = sum(each.weight.numel() * (3 if each.in_features == UNITS else 2) for each in layers)
    return 1e6 * seconds, 2 * BATCH * products / seconds / 1e9


def main() -> None:
    with modest_threads():
        microseconds, rate = step_figures()
        same_size, large = product_rate(BATCH, UNITS, 2000), product_rate(1024, 1024, 2)
    figures = {"step": microseconds, "rate": rate, "product rate": same_size, "large product rate": large}
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
