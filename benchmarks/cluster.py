"""What workers gain in a slow game, and what one learner can take in.

    python -m benchmarks.cluster {scaling,solving} [--standin FOLDER]
    python -m benchmarks.cluster capacity

The first two need Linux, where they keep Ray in a network namespace, and a machine that does nothing else.
"""

import argparse
import pickle
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.ablation import Task, steps_to_target
from benchmarks.learning import REWARD, curve
from benchmarks.speed.rows import SLOW_GAME_MS, slow_game
from benchmarks.speed.tables import spread
from benchmarks.speed.unity import SPARRING, Scene, race
from sparring.config.behavior import BehaviorSettings
from sparring.distributed.driver import RolloutBuffer
from sparring.experience.table import Table
from sparring.fast.choose import build_algorithm
from sparring.fast.hardware import modest_threads
from sparring.play.collector import PolicyCollector
from sparring.spec import BehaviorSpec, Sensor
from sparring.steps import Steps
from tests.distributed.isolated import isolated

AGENTS, PARTS = 16, 16  # in a made-up game; and rollouts in an update
# The shapes and settings of Unity's 3DBall, Walker and GridWorld.
SHAPES = {
    "8 floats, 2 x 128 units": (BehaviorSpec((Sensor("v", (8,)),), 2), 64, 12_000, 128, 2),
    "243 floats, 39 actions, 3 x 256 units": (BehaviorSpec((Sensor("v", (243,)),), 39), 2048, 20_480, 256, 3),
    "An 84 x 64 colour camera": (
        BehaviorSpec((Sensor("c", (3, 64, 84), "uint8"),), 0, (5,)),
        128,
        2048,
        128,
        1,
    ),
}


def scaling(standin: Path | None, seeds: int) -> Iterator[str]:
    yield "| Workers | Steps a second |\n|---|---|"
    for workers in (1, 4):
        runs = [slow_game(standin, workers, seed, _trainer(workers)) for seed in range(1, seeds + 1)]
        yield f"| {workers} | {spread([run['speed'] for run in runs], ',.0f')} |"


def solving(standin: Path | None, seeds: int) -> Iterator[str]:
    yield "| Workers | Steps to a reward of 90 | Final reward |\n|---|---|---|"
    for workers in (0, 4):
        steps, rewards = zip(*(_solve(standin, workers, seed) for seed in range(1, seeds + 1)), strict=True)
        yield f"| {workers} | {spread(steps, ',.0f')} | {spread(rewards, '.0f')} |"


def _solve(standin: Path | None, workers: int, seed: int) -> tuple[float, float]:
    """The delay does not change the steps of a local run, so that has none."""
    scene = Scene("ball", standin, delay_ms=SLOW_GAME_MS if workers else 0)
    (behavior,) = scene.settings()["behaviors"].values()
    with tempfile.TemporaryDirectory() as scratch:
        result = race(_trainer(workers), scene, seed, results=Path(scratch), summary_freq=1000)
        needed = steps_to_target(curve(Path(scratch, "ppo"), REWARD), Task("", 90, behavior["max_steps"]))
    return needed, result["reward"]


def _trainer(workers: int) -> list[str]:
    return isolated([*SPARRING, f"--workers={workers}"])


def capacity() -> Iterator[str]:
    yield "| Behavior | Bytes a step | Weights, kB | Taking in, µs a step | Learning, µs a step | Steps a second |"
    yield "|---" * 6 + "|"
    for title, (spec, batch, buffer, units, layers) in SHAPES.items():
        hyper = {"batch_size": batch, "buffer_size": buffer, "vtrace": True}
        network = {"hidden_units": units, "num_layers": layers, "normalize": True}
        settings = BehaviorSettings.model_validate({"hyperparameters": hyper, "network_settings": network})
        size, weights, taking_in, learning = _costs(spec, settings)
        costs = f"{size:,.0f} | {weights / 1000:,.0f} | {taking_in:.1f} | {learning:.0f}"
        yield f"| {title} | {costs} | {1e6 / (taking_in + learning):,.0f} |"


def _costs(spec: BehaviorSpec, settings: BehaviorSettings) -> list[float]:
    """The medians of five updates. Pickling stands in for Ray's object store, which copies less."""
    rng = np.random.default_rng(0)
    algorithm = build_algorithm(spec, settings, rng, device="cpu")
    collector = PolicyCollector(algorithm.policy, False, rng, record=True)
    rollouts, figures = RolloutBuffer(Table(spec, 0), 1), []
    for _ in range(5):
        messages = []
        for _ in range(PARTS):
            while collector.table.transitions < settings.traits.buffer_steps / PARTS:
                collector.act(_noise(spec, rng))
            messages.append(pickle.dumps(collector.drain(), pickle.HIGHEST_PROTOCOL))
        began = time.perf_counter()
        for message in messages:
            rollouts.add(0, pickle.loads(message))
        steps, taken = rollouts.table.transitions, time.perf_counter()
        algorithm.train_on(rollouts.drain(), 0)
        microseconds = 1e6 * np.diff([began, taken, time.perf_counter()]) / steps
        weights = len(pickle.dumps(algorithm.policy.copied_weights()))
        figures.append([sum(map(len, messages)) / steps, weights, *microseconds])
    return np.median(figures, axis=0).tolist()


def _noise(spec: BehaviorSpec, rng: np.random.Generator) -> Steps:
    observations = [rng.integers(256, size=(AGENTS, *each.shape)).astype(each.dtype) for each in spec.sensors]
    reward, masks = rng.random(AGENTS, np.float32), np.ones((AGENTS, sum(spec.branches)), bool)
    return Steps.solo(np.arange(AGENTS), observations, reward, np.zeros(AGENTS, np.int8), masks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["scaling", "solving", "capacity"])
    parser.add_argument(
        "--standin", type=Path, help="the stand-in player's folder (default: play the fake game)"
    )
    parser.add_argument("--runs", type=int, default=3, help="seeds to take the median of (default: 3)")
    options = parser.parse_args()
    if options.what == "capacity":
        with modest_threads():
            print(*capacity(), sep="\n")
    else:
        measure = scaling if options.what == "scaling" else solving
        print(*measure(options.standin and options.standin.resolve(), options.runs), sep="\n")


if __name__ == "__main__":
    main()
