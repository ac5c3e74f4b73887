"""Time PPO's gradient steps on a GPU: plain PyTorch, then with the table resident, CUDA graphs and bfloat16.

    python -m benchmarks.gpu --device cuda

The tables are random, with the shapes of Unity's Walker (`wide`) and GridWorld (`grid`). No game is played.
"""

import argparse
import statistics
import time

import numpy as np
import torch

from sparring.config.behavior import BehaviorSettings
from sparring.experience.table import Experience
from sparring.experience.windows import cut_windows, shuffled_minibatches
from sparring.fast.choose import build_algorithm
from sparring.fast.gpu import CudaRecorder, DeviceOptions, OnDevice
from sparring.spec import BehaviorSpec, Sensor

EPOCHS = 3
WORK = {  # the behavior, its buffer and batch sizes, and its network
    "wide": (
        BehaviorSpec((Sensor("vector", (243,)),), continuous=39),
        (20480, 2048),
        {"normalize": True, "hidden_units": 256, "num_layers": 3},
    ),
    "grid": (
        BehaviorSpec((Sensor("camera", (3, 64, 84), "uint8"),), branches=(5,)),
        (256, 32),
        {"hidden_units": 128, "num_layers": 1},
    ),
}


def random_table(spec: BehaviorSpec, steps: int, rng: np.random.Generator) -> Experience:
    """One long episode."""
    table = Experience.blank(spec, 0, steps + 1)
    table.successor[:-1], table.age[:], table.masks[:] = np.arange(1, steps + 1), np.arange(steps + 1), True
    for column in (*table.observations, table.reward, table.continuous):
        column[:] = rng.random(column.shape) * (255 if column.dtype == np.uint8 else 1)
    table.log_prob[:] = -1.5
    return table


def paths(device: torch.device) -> dict[str, DeviceOptions | None]:
    """None is PPO's own loop."""
    ways = {"eager": None, "resident": DeviceOptions()}
    if device.type == "cuda":
        ways["graphs"] = DeviceOptions(CudaRecorder(device))
        ways["graphs, bfloat16"] = DeviceOptions(CudaRecorder(device), bfloat16=True)
    return ways


def time_updates(work: str, path: DeviceOptions | None, device: str, runs: int) -> list[float]:
    """Seconds for each of several updates, after one that warms up. Each uploads a new table."""
    spec, (buffer_size, batch_size), network = WORK[work]
    hyperparameters = {"buffer_size": buffer_size, "batch_size": batch_size}
    settings = BehaviorSettings.model_validate(
        {"hyperparameters": hyperparameters, "network_settings": network}
    )
    torch.manual_seed(0)
    algorithm = build_algorithm(spec, settings, rng := np.random.default_rng(0), device=device, autograd=True)
    optimize, seconds = algorithm.optimize if path is None else OnDevice(algorithm, path).optimize, []
    for _ in range(runs + 1):
        rollout = algorithm.estimate_advantages(table := random_table(spec, buffer_size, rng))
        minibatches = shuffled_minibatches(cut_windows(table.successor, 1), batch_size, EPOCHS, rng)
        start = time.perf_counter()
        optimize(rollout, minibatches, algorithm.coefficients(0))  # It ends by reading from the device.
        seconds.append(time.perf_counter() - start)
    return seconds[1:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--device", default="cuda", help="on any other than CUDA, there are no graphs to time"
    )
    parser.add_argument("--work", nargs="+", choices=WORK, default=list(WORK))
    parser.add_argument("--runs", type=int, default=10, help="updates to take the median of")
    options = parser.parse_args()
    if options.device.startswith("cuda") and not torch.cuda.is_available():
        parser.error("PyTorch finds no CUDA device. Name another with --device.")

    print("| Work | Path | Update, ms | Range | Times eager's speed |\n|---|---|---|---|---|")
    for work in options.work:
        medians = {}
        for name, path in paths(torch.device(options.device)).items():
            times = [1000 * each for each in time_updates(work, path, options.device, options.runs)]
            median = medians[name] = statistics.median(times)
            figures = f"{median:.1f} | {min(times):.1f}-{max(times):.1f} | {medians['eager'] / median:.1f}"
            print(f"| {work} | {name} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
