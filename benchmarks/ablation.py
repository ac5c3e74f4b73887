"""The evidence for `--preset tuned`: it, the default preset, and it without each of its parts.

    python -m benchmarks.ablation [--tasks ...] [--variants ...] [--seeds 5]

Each run is added to the results file at once, and one that is already there is not repeated. Only steps are
counted, so the machine need not be quiet.
"""

import argparse
import json
import math
import multiprocessing
import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import closing
from pathlib import Path
from statistics import geometric_mean, mean, median
from typing import Any, NamedTuple

import numpy as np

import sparring
from benchmarks.learning import GROUP_REWARD, REWARD, curve, final_reward
from sparring.config.load import load_settings
from sparring.config.preset import tuned
from sparring.envs.catalog import default_config, open_env

SUMMARIES, EPISODES = 200, 20  # in a run; and the fewest whose mean can reach a target
DEFAULT, TUNED = "default", "tuned"
# The keys that each variant takes from the game's default settings and not from the preset.
WITHOUT = {
    "no small updates": ["buffer_size", "batch_size", "num_epoch"],
    "no rate": ["learning_rate"],
    "no normalize_values": ["normalize_values"],
    "no steady_advantages": ["steady_advantages"],
}

Runs = dict[str, dict[str, float]]  # by "task|variant|seed": the steps to the target, and the final reward


class Task(NamedTuple):
    env: str
    target: float
    steps: int
    tag: str = REWARD


TASKS = {
    "3DBall": Task("builtin:3DBall", 90, 200_000),
    "3DBallHard": Task("builtin:3DBallHard", 90, 250_000),
    "Basic": Task("builtin:Basic", 0.9, 30_000),
    "Drawbridge": Task("builtin:Drawbridge", 0.6, 30_000, GROUP_REWARD),
    "Maze": Task("builtin:Maze", 0.8, 60_000),
    "CartPole": Task("gym:CartPole-v1", 475, 120_000),
    "Acrobot": Task("gym:Acrobot-v1", -100, 100_000),
    "Pendulum": Task("gym:Pendulum-v1", -250, 200_000),
    "DoublePendulum": Task("gym:InvertedDoublePendulum-v5", 8000, 200_000),
    "Hopper": Task("gym:Hopper-v5", 1000, 200_000),
    "HalfCheetah": Task("gym:HalfCheetah-v5", 0, 150_000),
}


def config_of(task: Task, variant: str) -> dict[str, Any]:
    """The game's default settings, with the variant's hyperparameters written out."""
    settings = load_settings(default_config(task.env), {"env_settings": {"env_path": task.env}})
    with closing(open_env(settings, 0, None)) as env:
        env.reset()
        name, spec = next(iter(env.behaviors.items()))
    own = settings.for_behavior(name).model_copy(
        update={"max_steps": task.steps, "summary_freq": task.steps // SUMMARIES}
    )
    kept = {key: getattr(own.hyperparameters, key) for key in WITHOUT.get(variant, ())}
    chosen = own if variant == DEFAULT else tuned(own, spec).with_hyperparameters(**kept)
    return {"env_settings": settings.env_settings.model_dump(), "default_settings": chosen.model_dump()}


def steps_to_target(points: np.ndarray, task: Task) -> float:
    """The first summary at which the latest episodes reach it. A run that never does counts with all its steps."""
    steps, rewards, episodes = points.T
    for end in range(1, len(points) + 1):
        enough = np.flatnonzero(episodes[:end][::-1].cumsum() >= EPISODES)
        latest = slice(end - 1 - enough[0], end) if len(enough) else None
        if latest and np.average(rewards[latest], weights=episodes[latest]) >= task.target:
            return float(steps[end - 1])
    return task.steps


def run(key: str) -> dict[str, float]:
    name, variant, seed = key.split("|")
    task = TASKS[name]
    with tempfile.TemporaryDirectory() as scratch:
        config = config_of(task, variant)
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
    variants = [DEFAULT, TUNED, *WITHOUT]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--variants", nargs="+", choices=variants, default=variants)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--results", type=Path, default=Path("results", "ablation.json"))
    options = parser.parse_args()
    seeds = range(1, options.seeds + 1)
    keys = [f"{task}|{each}|{seed}" for each in options.variants for seed in seeds for task in options.tasks]
    print(*table(run_all(keys, options.results), options.tasks, options.variants, seeds), sep="\n")


if __name__ == "__main__":
    main()
