"""Kill the trainer outright at random moments, resume it, and check that nothing is lost or left running.

    python -m benchmarks.soak [--kills 50]

The kills go round PPO on the fake Unity player, SAC with a saved replay, and self-play with a curriculum. Every
other one waits until a checkpoint is being written.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import psutil

from sparring.checkpoints.checkpoint import Checkpoint, read_checkpoint
from tests.fake_unity.client import free_ports
from tests.fake_unity.launcher import write_player
from tests.terminal import survivors

LONGEST_LIFE = 1.5  # seconds of training before a kill
PATIENCE = 120
KINDS = "ppo", "sac", "self-play"


def configurations(folder: Path) -> dict[str, dict[str, Any]]:
    small = {"max_steps": 10**9, "summary_freq": 200, "network_settings": {"hidden_units": 16}}
    ppo = small | {"checkpoint_interval": 1000, "hyperparameters": {"batch_size": 128, "buffer_size": 512}}
    sac = {"batch_size": 32, "buffer_size": 5000, "steps_per_update": 20, "save_replay_buffer": True}
    criteria = {"behavior": "Sumo", "threshold": -2, "min_lesson_length": 50}
    lessons = [{"name": str(n), "value": 1 + n / 1000, "completion_criteria": criteria} for n in range(500)]
    return {
        "ppo": {
            "env_settings": {
                "env_path": str(write_player(folder)),
                "num_envs": 2,
                "base_port": free_ports(2),
            },
            "default_settings": ppo,
        },
        "sac": {
            "env_settings": {"env_path": "builtin:3DBall"},
            "default_settings": small
            | {"trainer_type": "sac", "checkpoint_interval": 500, "hyperparameters": sac},
        },
        "self-play": {
            "env_settings": {"env_path": "builtin:Sumo"},
            "default_settings": ppo | {"self_play": {"save_steps": 1000}},
            "environment_parameters": {"ring": {"curriculum": [*lessons, {"name": "last", "value": 2}]}},
        },
    }


def newest(run: Path) -> Checkpoint | None:
    return next(map(read_checkpoint, run.glob("*/checkpoint.pt")), None)


def half_written(run: Path) -> set[tuple[str, int]]:
    """The files that are being written, or were when a trainer died."""
    with suppress(FileNotFoundError):
        return {(path.name, path.stat().st_mtime_ns) for path in run.glob("*/*.partial")}
    return set()


def wait_until(
    condition: Callable[[], object], trainer: subprocess.Popen[bytes], log: Path, pause: float
) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert trainer.poll() is None and time.monotonic() < deadline, log.read_text(errors="replace")[-2000:]
        time.sleep(pause)


def live_and_die(config: Path, run: Path, seconds: float, in_a_save: bool) -> bool:
    """Start or resume, kill, and check. Returns whether the kill struck while a file was being written."""
    before, stale, log = newest(run), half_written(run), config.with_suffix(".log")
    command = [sys.executable, "-m", "sparring", "train", str(config), "--auto-resume"]
    command += [f"--results-dir={run.parent}", f"--run-id={run.name}"]
    with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output) as trainer:
        try:
            wait_until(lambda: b"Step: " in log.read_bytes(), trainer, log, pause=0.05)
            family = psutil.Process(trainer.pid).children(recursive=True)
            time.sleep(seconds)
            wait_until(lambda: not in_a_save or half_written(run) - stale, trainer, log, pause=0.0002)
        finally:
            trainer.kill()

    text, after = log.read_text(errors="replace"), newest(run)
    assert "[ERROR]" not in text and "damaged" not in text, text
    if before is not None:
        assert f"Resuming {before.behavior} from step {before.step}." in text, text
        assert after is not None and after.step >= before.step and after.seed == before.seed
        assert all(after.lessons[name] >= lesson for name, lesson in before.lessons.items())
    assert not survivors(family)
    return bool(half_written(run) - stale)


def soak(kills: int, folder: Path, kinds: Sequence[str] = KINDS) -> dict[str, tuple[int, int, int]]:
    """For each kind of run: its kills, those that struck inside a save, and the step that it reached."""
    rng, settings = random.Random(0), configurations(folder)
    names, inside = list(islice(cycle(kinds), kills)), Counter[str]()
    for number, name in enumerate(names):
        (config := folder / f"{name}.yaml").write_text(json.dumps(settings[name]), encoding="utf-8")
        inside[name] += live_and_die(config, folder / name, rng.uniform(0, LONGEST_LIFE), number % 2 == 0)
    return {
        name: (names.count(name), inside[name], getattr(newest(folder / name), "step", 0)) for name in kinds
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=50)
    with tempfile.TemporaryDirectory() as folder:
        results = soak(parser.parse_args().kills, Path(folder))
    print("| Run | Kills | Inside a save | Step reached |\n|---|---|---|---|")
    for name, (kills, inside, step) in results.items():
        print(f"| {name} | {kills} | {inside} | {step:,} |")


if __name__ == "__main__":
    main()
