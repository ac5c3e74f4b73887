"""Peak memory against a run's length, and time and memory against the number of agents, on builtin:3DBall.

    python -m benchmarks.scaling

Needs Linux or macOS.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.speed.process import BYTES_PER_RSS_UNIT

AGENTS_IN_A_COPY = 12
USUAL_STEPS = 300_000
EXCHANGES = 100


def measure(copies: int, steps: int, buffer_size: int) -> tuple[float, float]:
    """Seconds of training, without start-up and saving, and peak megabytes."""
    hyperparameters = {"batch_size": 512, "buffer_size": buffer_size}
    behavior = {
        "max_steps": steps,
        "hyperparameters": hyperparameters,
        "network_settings": {"normalize": True},
    }
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "config.yaml")
        config.write_text(json.dumps({"default_settings": behavior}), encoding="utf-8")
        command = [sys.executable, "-m", "sparring", "train", str(config), "--env=builtin:3DBall", "--seed=1"]
        trainer = subprocess.Popen(
            [*command, f"--num-envs={copies}", f"--results-dir={folder}"], stdout=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(trainer.pid, 0)
        if status:
            sys.exit("Training failed.")
        timers = json.loads(Path(folder, "ppo", "run_logs", "timers.json").read_bytes())["children"]
    seconds = sum(timers[stage]["total"] for stage in ("game", "acting", "learning"))
    return seconds, usage.ru_maxrss * BYTES_PER_RSS_UNIT / 2**20


def main() -> None:
    lengths = [(8, steps, 12_000) for steps in (USUAL_STEPS, 10 * USUAL_STEPS)]
    crowds = [(n, n * AGENTS_IN_A_COPY * EXCHANGES, n * AGENTS_IN_A_COPY * 20) for n in (9, 84, 834)]
    print("| Agents | Steps | Seconds | Microseconds a step | Peak memory, MB |\n|---|---|---|---|---|")
    for copies, steps, buffer_size in lengths + crowds:
        seconds, megabytes = measure(copies, steps, buffer_size)
        cells = f"{copies * AGENTS_IN_A_COPY:,} | {steps:,} | {seconds:.2f} | {1e6 * seconds / steps:.1f}"
        print(f"| {cells} | {megabytes:.0f} |", flush=True)


if __name__ == "__main__":
    main()
