"""Train on the benchmark tasks, print a table of rewards and plot the curves.

    python -m benchmarks.learning [TASK ...] [--results FOLDER]

A run that is already in the results folder is not repeated. Needs the `benchmarks` extra.
"""

import argparse
import json
import math
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

ROOT = Path(__file__).resolve().parents[1]
REWARD, GROUP_REWARD = "Environment/Cumulative Reward", "Environment/Group Cumulative Reward"
COLUMNS = 4


class Task(NamedTuple):
    env: str
    config: str | None  # in examples/; None for the game's own settings, without the tuned preset
    target: float | None
    seeds: int = 1
    # Where to cut a long config short.
    stop: float = math.inf
    seconds: float = math.inf
    tag: str = REWARD


TASKS = {
    "3DBall": Task("builtin:3DBall", None, 90, seeds=3),
    "3DBallHard": Task("builtin:3DBallHard", None, 95),
    "Basic": Task("builtin:Basic", None, 0.9, seeds=3),
    "GridWorld": Task("builtin:GridWorld", None, 0.8, stop=240_000),
    "Hallway": Task("builtin:Hallway", None, 0.7, stop=5_000_000),
    "Hallway-no-memory": Task("builtin:Hallway", "hallway-no-memory.yaml", 0.7, stop=5_000_000),
    "CartPole": Task("gym:CartPole-v1", None, 475, seeds=3),
    "RepeatFirstEasy": Task("gym:popgym:popgym-RepeatFirstEasy-v0", "repeat-first.yaml", 0.9, seeds=3),
    "Hopper": Task("gym:Hopper-v4", "mujoco.yaml", 2383, seeds=3),
    "HalfCheetah": Task("gym:HalfCheetah-v4", "mujoco.yaml", 1443, seeds=3),
    "SimpleSpread": Task("pettingzoo:mpe2.simple_spread_v4", "simple-spread.yaml", None),
    "Pendulum-SAC": Task("gym:Pendulum-v1", "pendulum-sac.yaml", -200),
    "HalfCheetah-SAC": Task("gym:HalfCheetah-v4", "mujoco-sac.yaml", None, seconds=1200),
    "Drawbridge-POCA": Task("builtin:Drawbridge", None, 0.6, seeds=3, tag=GROUP_REWARD),
    "Drawbridge-PPO": Task("builtin:Drawbridge", "drawbridge-ppo.yaml", 0.6, seeds=3, tag=GROUP_REWARD),
    "Maze-curiosity": Task("builtin:Maze", None, 0.8, seeds=5),
    "Maze-RND": Task("builtin:Maze", "maze-rnd.yaml", 0.8, seeds=5),
    "Maze-plain": Task("builtin:Maze", "maze-plain.yaml", 0.8, seeds=5),
    "CartPole-A3C": Task("gym:CartPole-v1", "cartpole-a3c.yaml", 475),
    "MoveToBeacon": Task("builtin:MoveToBeacon", "starcraft-beacon.yaml", 25, seeds=3),
    "MoveToBeacon-A3C": Task("builtin:MoveToBeacon", "starcraft-a3c.yaml", 25, seeds=3),
    "CollectMineralShards": Task("builtin:CollectMineralShards", "starcraft-shards.yaml", 60),
    "DefeatRoaches": Task("builtin:DefeatRoaches", "starcraft-roaches.yaml", None),
}


def train(task: Task, seed: int, folder: Path) -> None:
    config = ["--preset=default"] if task.config is None else [str(ROOT / "examples" / task.config)]
    command = [sys.executable, "-m", "sparring", "train", *config, f"--env={task.env}", f"--seed={seed}"]
    command += [f"--results-dir={folder.parent}", f"--run-id={folder.name}"]
    cut = False
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as run:
        for line in run.stdout or ():
            found = re.search(r"Step: (\d+)\. Time Elapsed: (\d+)", line)
            if found and not cut and (int(found[1]) >= task.stop or int(found[2]) >= task.seconds):
                cut = True
                run.terminate()
    if run.returncode and not cut:
        sys.exit(f"Training on {task.env} failed.")


def curve(folder: Path, tag: str) -> np.ndarray:
    """[summaries, 3]: step, mean reward and episodes, for the summaries in which an episode ended.

    Of several behaviors that share their rewards, it follows the first.
    """
    lines = [json.loads(line) for line in (folder / "metrics.jsonl").read_bytes().splitlines()]
    own = [line for line in lines if line["episodes"] and line["behavior"] == lines[0]["behavior"]]
    return np.array([(line["step"], line["tags"][tag], line["episodes"]) for line in own])


def final_reward(points: np.ndarray) -> float:
    """The mean over the episodes of the last tenth of the steps."""
    _, rewards, episodes = points[points[:, 0] > 0.9 * points[-1, 0]].T
    return float(np.average(rewards, weights=episodes))


def table_row(name: str, task: Task, curves: list[np.ndarray]) -> str:
    finals = [final_reward(points) for points in curves]
    goal = math.inf if task.target is None else task.target
    reached = np.median([points[points[:, 1] >= goal, 0].min(initial=math.inf) for points in curves])
    each = f" ({', '.join(f'{final:.4g}' for final in finals)})" if len(finals) > 1 else ""
    cells = [name, f"{curves[0][-1, 0]:,.0f}", f"{np.mean(finals):.4g}{each}", str(task.target or "")]
    return f"| {' | '.join(cells)} | {f'{reached:,.0f}' if reached < math.inf else ''} |"


def plot(curves: dict[str, list[np.ndarray]], path: Path) -> None:
    rows = math.ceil(len(curves) / COLUMNS)
    figure = Figure((3.2 * COLUMNS, 2.3 * rows), layout="constrained")
    for index, (name, runs) in enumerate(curves.items(), start=1):
        axes = figure.add_subplot(rows, COLUMNS, index, title=name)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        for points in runs:
            axes.plot(points[:, 0], points[:, 1], linewidth=1)
        if (target := TASKS[name].target) is not None:
            axes.axhline(target, color="grey", linestyle="--", linewidth=1)
    figure.supxlabel("steps")
    figure.supylabel("mean episode reward (dashed: threshold)")
    figure.savefig(path, dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks", nargs="*", help=f"by default all: {', '.join(TASKS)}")
    parser.add_argument("--results", type=Path, default=Path("results", "learning"))
    parser.add_argument("--plot", type=Path, help="a PNG file to write")
    options = parser.parse_args()
    if unknown := set(options.tasks) - set(TASKS):
        parser.error(f"unknown tasks {sorted(unknown)}; the choices: {', '.join(TASKS)}")

    print("| Task | Steps | Final reward (each seed) | Threshold | First reached at |\n|---|---|---|---|---|")
    curves = {}
    for name in options.tasks or TASKS:
        folders = {seed: options.results / f"{name}-{seed}" for seed in range(1, TASKS[name].seeds + 1)}
        for seed, folder in folders.items():
            if not (folder / "metrics.jsonl").exists():
                train(TASKS[name], seed, folder)
        curves[name] = [curve(folder, TASKS[name].tag) for folder in folders.values()]
        print(table_row(name, TASKS[name], curves[name]), flush=True)
    if options.plot:
        plot(curves, options.plot)


if __name__ == "__main__":
    main()
