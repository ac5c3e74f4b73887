"""The evidence for `--preset tuned`: it, the default preset, and it without each of its parts.

    python -m benchmarks.ablation {ppo,sac} [--parts]

Each run is added to the results file at once, and one that is already there is not repeated. Only steps are
counted, so the machine need not be quiet.
"""

import argparse
import json
import math
import multiprocessing
import os
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import closing
from pathlib import Path
from statistics import geometric_mean, mean, median
from typing import Any, NamedTuple

import numpy as np

import sparring
from benchmarks.learning import GROUP_REWARD, REWARD, curve, final_reward
from sparring.config.load import load_settings
from sparring.engines.catalog import as_engine, open_env

SUMMARIES = 100  # in a run
DEFAULT, TUNED = "default", "tuned"
Runs = dict[str, dict[str, float]]  # by "task|variant|seed": the steps to the target, and the final reward


class Task(NamedTuple):
    env: str
    target: float
    steps: int
    config: dict[str, Any] | None = None  # None for the game's default settings
    tag: str = REWARD
    in_parts: bool = True  # whether it is also run without each part of the preset
    episodes: int = 20  # the fewest whose mean can reach the target


class Suite(NamedTuple):
    tasks: dict[str, Task]
    without: dict[str, list[str]]  # the keys that each variant keeps from the task's own settings


def _sac(env: str, target: float, steps: int, steps_per_update: int = 4) -> Task:
    """With the settings that Unity publishes for SAC on 3DBall, which have 10 steps an update."""
    hyper = {
        "batch_size": 64,
        "buffer_size": 200_000,
        "init_entcoef": 0.5,
        "steps_per_update": steps_per_update,
    }
    network = {"normalize": True, "hidden_units": 64}
    behavior = {"trainer_type": "sac", "hyperparameters": hyper, "network_settings": network}
    return Task(env, target, steps, {"default_settings": behavior}, episodes=10)


_CROWD = {**(as_engine("builtin:3DBall").default_config() or {}), "env_settings": {"num_areas": 40}}
SUITES = {
    "ppo": Suite(
        {
            "3DBall": Task("builtin:3DBall", 90, 200_000, in_parts=False),
            "3DBallHard": Task("builtin:3DBallHard", 90, 200_000),
            "3DBall, 480 agents": Task("builtin:3DBall", 90, 1_000_000, _CROWD, episodes=480, in_parts=False),
            "Basic": Task("builtin:Basic", 0.9, 30_000, in_parts=False),
            "Drawbridge, POCA": Task("builtin:Drawbridge", 0.6, 30_000, tag=GROUP_REWARD, episodes=200),
            "Maze, curiosity": Task("builtin:Maze", 0.8, 60_000, in_parts=False),
            "CartPole": Task("gym:CartPole-v1", 475, 100_000),
            "Acrobot": Task("gym:Acrobot-v1", -100, 80_000),
            "Pendulum": Task("gym:Pendulum-v1", -250, 150_000),
            "InvertedDoublePendulum": Task("gym:InvertedDoublePendulum-v5", 8000, 120_000),
            "Hopper": Task("gym:Hopper-v5", 1000, 200_000, in_parts=False),
        },
        {
            "own sizes": ["buffer_size", "batch_size", "num_epoch"],
            "own rate": ["learning_rate"],
            "no normalize_values": ["normalize_values"],
            "no steady_advantages": ["steady_advantages"],
            "no growing_updates": ["growing_updates"],
        },
    ),
    "sac": Suite(
        {
            "SAC 3DBall": _sac("builtin:3DBall", 90, 80_000, steps_per_update=10),
            "SAC 3DBallHard": _sac("builtin:3DBallHard", 90, 100_000, steps_per_update=10),
            "SAC Basic": _sac("builtin:Basic", 0.9, 20_000),
            "SAC CartPole": _sac("gym:CartPole-v1", 300, 30_000),
            "SAC Pendulum": _sac("gym:Pendulum-v1", -250, 30_000),
            "SAC InvertedPendulum": _sac("gym:InvertedPendulum-v5", 900, 30_000),
        },
        {"own rate": ["learning_rate"], "own tau": ["tau"]},
    ),
}
TASKS = {name: task for suite in SUITES.values() for name, task in suite.tasks.items()}


def config_of(task: Task, tune: bool, without: Sequence[str] = ()) -> dict[str, Any]:
    """The task's settings, with the preset's hyperparameters written out."""
    settings = load_settings(
        task.config or as_engine(task.env).default_config(), {"env_settings": {"env_path": task.env}}
    )
    with closing(open_env(settings, 0, None)) as env:
        env.reset()
        name, spec = next(iter(env.behaviors.items()))
    own = settings.for_behavior(name).model_copy(
        update={"max_steps": task.steps, "summary_freq": task.steps // SUMMARIES}
    )
    kept = {key: getattr(own.hyperparameters, key) for key in without}
    chosen = own.with_hyperparameters(**{**own.algorithm.tuned(own, spec).values, **kept}) if tune else own
    return {"env_settings": settings.env_settings.model_dump(), "default_settings": chosen.model_dump()}


def steps_to_target(points: np.ndarray, task: Task) -> float:
    """The first summary at which the latest episodes reach it. A run that never does counts with all its steps."""
    steps, rewards, episodes = points.T
    for end in range(1, len(points) + 1):
        enough = np.flatnonzero(episodes[:end][::-1].cumsum() >= task.episodes)
        latest = slice(end - 1 - enough[0], end) if len(enough) else None
        if latest and np.average(rewards[latest], weights=episodes[latest]) >= task.target:
            return float(steps[end - 1])
    return task.steps


def run(key: str) -> dict[str, float]:
    name, variant, seed = key.split("|")
    task, suite = TASKS[name], next(each for each in SUITES.values() if name in each.tasks)
    with tempfile.TemporaryDirectory() as scratch:
        config = config_of(task, variant != DEFAULT, suite.without.get(variant, ()))
        result = sparring.train(task.env, config, results_dir=scratch, seed=int(seed), verbose=False)
        points = curve(result.folder, task.tag)
    return {"steps": steps_to_target(points, task), "reward": final_reward(points)}


def run_all(keys: list[str], file: Path) -> Runs:
    runs: Runs = json.loads(file.read_bytes()) if file.exists() else {}
    file.parent.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(os.cpu_count(), multiprocessing.get_context("spawn")) as pool:
        pending = {pool.submit(run, key): key for key in keys if key not in runs}
        for done in as_completed(pending):
            runs[pending[done]] = done.result()
            file.write_text(json.dumps(runs, indent=1), encoding="utf-8")
    return runs


def table(runs: Runs, tasks: list[str], variants: list[str], seeds: range) -> Iterator[str]:
    """Each cell: the median of the steps to the target, and the mean final reward with its standard error."""
    yield f"| Task (target) | {' | '.join(variants)} |\n|---{'|---' * len(variants)}|"
    steps: dict[str, list[float]] = {variant: [] for variant in variants}
    for name in tasks:
        cells = []
        for variant in variants:
            own = [runs[f"{name}|{variant}|{seed}"] for seed in seeds]
            steps[variant].append(needed := median(each["steps"] for each in own))
            rewards = [each["reward"] for each in own]
            error = np.std(rewards, ddof=1) / math.sqrt(len(rewards))
            never = ">" * (needed >= TASKS[name].steps)
            digits = 3 if abs(TASKS[name].target) < 1 else 1 if abs(TASKS[name].target) <= 100 else 0
            cells.append(f"{never}{needed / 1000:.0f}k: {mean(rewards):.{digits}f} ± {error:.{digits}f}")
        yield f"| {name} ({TASKS[name].target:g}) | {' | '.join(cells)} |"
    shares = (geometric_mean(steps[variant]) / geometric_mean(steps[variants[0]]) for variant in variants)
    yield f"| Steps, geometric mean | {' | '.join(f'{share:.2f}' for share in shares)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("--parts", action="store_true", help="leave out each part of the preset in turn")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--results", type=Path, default=Path("results", "ablation.json"))
    options = parser.parse_args()
    suite, seeds = SUITES[options.suite], range(1, options.seeds + 1)
    variants = [TUNED, *suite.without] if options.parts else [DEFAULT, TUNED]
    tasks = [name for name, task in suite.tasks.items() if task.in_parts or not options.parts]
    keys = [f"{task}|{each}|{seed}" for each in variants for seed in seeds for task in tasks]
    print(*table(run_all(keys, options.results), tasks, variants, seeds), sep="\n")


if __name__ == "__main__":
    main()
