"""Race Sparring against mlagents-learn on the fake Unity game, with the same YAML, one after the other.

    python -m benchmarks.race --peer /path/to/mlagents-learn

The game keeps the clock and the score. Needs Linux or macOS, and a machine that does nothing else.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.fake_unity.client import free_ports
from tests.fake_unity.launcher import write_player

CONFIG = Path(__file__).with_name("balance.yaml")
AGENTS = {"balance": 12, "crowd": 120}
BYTES_PER_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


def race(trainer: list[str], agents: int, seed: int) -> dict[str, float]:
    """Train once. Returns steps a second, the final reward and the largest process's peak memory."""
    with tempfile.TemporaryDirectory() as scratch:
        report, log = Path(scratch, "report.json"), Path(scratch, "log.txt")
        command = [*trainer, str(CONFIG), f"--env={write_player(scratch)}", f"--base-port={free_ports()}"]
        command += [f"--results-dir={scratch}", f"--seed={seed}", "--no-graphics"]
        command += ["--env-args", "--scene", "balance", "--agents", str(agents), "--report", str(report)]
        with log.open("wb") as output:
            _, status, usage = os.wait4(subprocess.Popen(command, stdout=output, stderr=output).pid, 0)
        if status or not report.exists():
            sys.exit(f"{trainer[0]} failed:\n{log.read_text(errors='replace')[-2000:]}")
        result = json.loads(report.read_bytes())
    if result["faults"]:
        sys.exit(f"The game found faults in the replies of {trainer[0]}: {result['faults']}")
    megabytes = usage.ru_maxrss * BYTES_PER_RSS_UNIT / 2**20
    return {"speed": result["steps_per_second"], "reward": result["final_reward"], "memory": megabytes}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--peer", required=True, help="ML-Agents' own mlagents-learn, in its own environment")
    parser.add_argument("--scenes", nargs="+", choices=AGENTS, default=list(AGENTS))
    parser.add_argument("--runs", type=int, default=1, help="seeds to take the median of")
    options = parser.parse_args()
    trainers = {"mlagents": [options.peer], "Sparring": [sys.executable, "-m", "sparring", "train"]}

    print(
        "| Scene | Trainer | Steps a second | Ratio | Final reward | Peak memory, MB |\n|---|---|---|---|---|---|"
    )
    for scene in options.scenes:
        runs = [
            {name: race(command, AGENTS[scene], seed) for name, command in trainers.items()}
            for seed in range(1, options.runs + 1)
        ]
        for name in trainers:
            speed, reward, memory = (
                statistics.median(run[name][key] for run in runs) for key in runs[0][name]
            )
            ratio = statistics.median(run[name]["speed"] / run["mlagents"]["speed"] for run in runs)
            print(
                f"| {scene} | {name} | {speed:,.0f} | {ratio:.1f} | {reward:.1f} | {memory:.0f} |", flush=True
            )


if __name__ == "__main__":
    main()
