"""Race Sparring against `godot-rl` with Stable-Baselines3, to the reward at which that peer ends.

    python -m benchmarks.godot.race PROJECT --peer-python PATH

It needs Linux, and the engine in the variable GODOT. Each clock starts with the command, and a reward is the mean of
the last 100 episodes of training. A run that is already in the results folder is not repeated.
"""

import argparse
import json
import os
import shlex
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.speed.process import measured
from tests.fake_unity.client import free_ports

WINDOW = 100  # episodes
SUMMARY_STEPS = 500
OURS, PEERS = "sparring", {"as-shipped": [], "fixed-fps": ["--fixed-fps", "60"]}


class Episodes(NamedTuple):
    """Some that have ended together."""

    seconds: float
    step: int
    number: int
    mean_reward: float


class Curve(NamedTuple):
    episodes: list[Episodes]
    seconds: float

    def reward(self, end: int | None = None) -> float:
        """Over the last `WINDOW` episodes before the `end`th entry, or as many as there are."""
        total, count = 0.0, 0
        for each in reversed(self.episodes[:end]):
            taken = min(each.number, WINDOW - count)
            total, count = total + taken * each.mean_reward, count + taken
        return total / count

    def first_at(self, reward: float) -> Episodes | None:
        """When it first had this reward, over a whole window."""
        ended = 0
        for index, each in enumerate(self.episodes):
            if (ended := ended + each.number) >= WINDOW and self.reward(index + 1) >= reward:
                return each
        return None


def run_peer(python: str, flags: list[str], project: Path, steps: int, seed: int) -> Curve:
    with tempfile.TemporaryDirectory() as scratch:
        game = Path(scratch, "game.x86_64")  # It takes only an exported game, so this stands in for one.
        engine = shlex.join([os.environ["GODOT"], "--path", str(project), *flags])
        game.write_text(f'#!/bin/sh\nexec {engine} "$@" >/dev/null 2>&1\n', encoding="utf-8")
        game.chmod(0o700)
        arguments, began = (
            (Path(__file__).with_name("peer.py"), game, steps, seed, free_ports(1)),
            time.time(),
        )
        output, _ = measured([python, *map(str, arguments)], {"OMP_NUM_THREADS": "1"})
    (result,) = (json.loads(line) for line in output.splitlines() if line.startswith('{"'))
    return Curve([Episodes(at - began, *rest) for at, *rest in result["episodes"]], result["ended"] - began)


def run_ours(results: Path, project: Path, steps: int, seed: int) -> Curve:
    config, folder = results / "often.yaml", results / f"{project.name}-{seed}"
    config.write_text(f"default_settings: {{summary_freq: {SUMMARY_STEPS}}}", encoding="utf-8")
    flags = [f"--env=godot:{project}", f"--max-steps={steps}", f"--seed={seed}", "--preset=auto", "--force"]
    flags += [f"--results-dir={results}", f"--run-id={folder.name}"]
    began = time.time()
    measured([sys.executable, "-m", "sparring", "train", str(config), *flags], {})
    (metrics,) = folder.rglob("metrics.jsonl")
    rows = [json.loads(line) for line in metrics.read_bytes().splitlines()]
    episodes = [
        Episodes(row["wall_time"] - began, row["step"], row["episodes"], reward)
        for row in rows
        if (reward := row["tags"].get("Environment/Cumulative Reward")) is not None
    ]
    return Curve(episodes, time.time() - began)


def stored(file: Path, run: Callable[[], Curve]) -> Curve:
    if not file.exists():
        file.write_text(json.dumps(run()), encoding="utf-8")
    episodes, seconds = json.loads(file.read_bytes())
    return Curve([Episodes(*each) for each in episodes], seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("project", type=Path, help="a Godot project that has been imported")
    parser.add_argument("--peer-python", required=True, help="a Python that has godot-rl")
    parser.add_argument("--steps", type=int, default=100_000, help="for each run (default: 100,000)")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--only", nargs="+", choices=[*PEERS, OURS], default=[*PEERS, OURS])
    parser.add_argument("--results", type=Path, default=Path("results", "godot"))
    options = parser.parse_args()
    project, results = options.project.resolve(), options.results
    results.mkdir(parents=True, exist_ok=True)
    trainers = {name: partial(run_peer, options.peer_python, flags) for name, flags in PEERS.items()}
    trainers[OURS] = partial(run_ours, results)
    curves = {
        name: [
            stored(
                results / f"{project.name}-{name}-{options.steps}-{seed}.json",
                partial(trainers[name], project, options.steps, seed),
            )
            for seed in options.seeds
        ]
        for name in options.only
    }
    for name, runs in curves.items():
        reward = statistics.median(run.reward() for run in runs)
        print(f"{name} ends at {reward:.3g}, after {statistics.median(run.seconds for run in runs):.0f} s.")
        for other in [name, OURS] if name != OURS and OURS in curves else []:
            firsts = (run.first_at(reward) for run in curves[other])
            times = (f"{each.seconds:.0f} s (step {each.step:,})" if each else "never" for each in firsts)
            print(f"  {other} first has that reward at: {'; '.join(times)}")


if __name__ == "__main__":
    main()
