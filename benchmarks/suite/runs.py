"""One run: training and then scoring, each by its command in a process of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import psutil

from benchmarks.speed.process import BYTES_PER_RSS_UNIT
from benchmarks.suite.tasks import ABLATIONS, TASKS

PRESETS = "auto", "tuned"
SB3 = {"sb3-ppo": "PPO", "sb3-sac": "SAC", "sb3-dqn": "DQN"}
VARIANTS = *PRESETS, *SB3, *ABLATIONS

_STARTED = " learns with "  # in the line of the log that ends the start-up
_SCORING_SEED = 1_000_000  # is added to the run's, so that the episodes scored are not those it began with


class Run(NamedTuple):
    task: str
    variant: str
    seed: int
    steps: int


class Figures(NamedTuple):
    score: float
    ms: float  # of processor time a step, for the whole training command
    ms_after_start: float  # the same, once the networks are built
    megabytes: float  # at the peak


class RunFailed(Exception):
    """A command failed. The message has the end of its output."""


def applies(variant: str, name: str) -> bool:
    """Stable-Baselines3 plays Gymnasium's games only. Its SAC needs continuous actions, and its DQN discrete."""
    if variant in ABLATIONS:
        return name in ABLATIONS[variant].tasks
    task = TASKS[name]
    suits = {"sb3-sac": task.continuous, "sb3-dqn": not task.continuous}.get(variant, True)
    return variant not in SB3 or (task.env.startswith("gym:") and suits)


def measure(run: Run, results: Path) -> Figures:
    """Leaves the model and the log in a folder under `results`."""
    folder = results / "-".join(map(str, run))
    folder.mkdir(parents=True, exist_ok=True)
    training, scoring = (_sb3_commands if run.variant in SB3 else _sparring_commands)(run, folder)
    seconds, start_up, megabytes = _train(training, folder / "train.log")
    return Figures(
        _score(scoring), 1000 * seconds / run.steps, 1000 * (seconds - start_up) / run.steps, megabytes
    )


def _sparring_commands(run: Run, folder: Path) -> tuple[list[str], list[str]]:
    program = ["benchmarks.suite.ablated", run.variant] if run.variant in ABLATIONS else ["sparring"]
    task, sparring = TASKS[run.task], [sys.executable, "-m", *program]
    training = [*sparring, "train", f"--env={task.env}", f"--max-steps={run.steps}", f"--seed={run.seed}"]
    training += [f"--results-dir={folder}", "--run-id=run", "--force"]
    if run.variant == "tuned":  # A run with no config gets auto by itself.
        training.append(f"--preset={run.variant}")
    scoring = [*sparring, "eval", str(folder / "run"), f"--env={task.env}", f"--episodes={task.episodes}"]
    return training, [*scoring, f"--seed={run.seed + _SCORING_SEED}", "--json"]


def _sb3_commands(run: Run, folder: Path) -> tuple[list[str], list[str]]:
    def command(name: str, seed: int, count: int) -> list[str]:
        arguments = name, SB3[run.variant], run.task, seed, count, folder / "model.zip"
        return [sys.executable, "-m", "benchmarks.suite.sb3", *map(str, arguments)]

    episodes = TASKS[run.task].episodes
    return command("train", run.seed, run.steps), command("eval", run.seed + _SCORING_SEED, episodes)


def _train(command: list[str], log: Path) -> tuple[float, float, float]:
    """Its processor seconds, those of them that start-up took, and its peak memory in MB."""
    process, start_up = (
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True),
        0.0,
    )
    with process.stdout as lines, log.open("w", buffering=1, encoding="utf-8") as file:
        for line in lines:
            file.write(line)
            if not start_up and _STARTED in line:
                start_up = sum(psutil.Process(process.pid).cpu_times()[:2])
    _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode or not start_up:
        raise RunFailed(f"{' '.join(command)} did not train:\n{log.read_text('utf-8')[-2000:]}")
    return usage.ru_utime + usage.ru_stime, start_up, usage.ru_maxrss * BYTES_PER_RSS_UNIT / 2**20


def _score(command: list[str]) -> float:
    """The mean reward, with the group's, averaged over the behaviors."""
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RunFailed(f"{' '.join(command)} failed:\n{done.stderr[-2000:]}")
    scores = json.loads(done.stdout[done.stdout.index("{") :])  # A game may greet first.
    return mean(each["mean_reward"] + each["mean_group_reward"] for each in scores.values())
