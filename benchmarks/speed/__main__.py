"""Race Sparring against its peers: the same work and settings, one after the other.

    python -m benchmarks.speed [WORK ...] --mlagents PATH

Needs Linux or macOS, and a machine that does nothing else. Each run is added to the results file at once, and
a run that is already there is not repeated.
"""

import argparse
import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path

from benchmarks.speed import tables
from benchmarks.speed.rows import Contender, Tools, paced, probes, races, waits


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", nargs="*", help="by default all that the tools given allow")
    parser.add_argument("--mlagents", help="ML-Agents' own mlagents-learn, in its own environment")
    parser.add_argument(
        "--standin", type=Path, help="the stand-in player's folder (default: play the fake game)"
    )
    parser.add_argument("--sb-python", help="a Python that has stable-baselines3 and sbx-rl")
    parser.add_argument("--rltools-python", help="a Python that has rltools[mkl] and gymnasium")
    parser.add_argument("--runs", type=int, default=3, help="seeds to take the median of (default: 3)")
    parser.add_argument("--results", type=Path, help="a JSON file (default: one for each game, in results/)")
    parser.add_argument("--plot", type=Path, help="a PNG file to write")
    return parser.parse_args()


def run_all(work: Mapping[str, Mapping[str, Contender]], seeds: int, file: Path) -> tables.Runs:
    runs: tables.Runs = json.loads(file.read_bytes()) if file.exists() else {}
    file.parent.mkdir(parents=True, exist_ok=True)
    for seed in range(1, seeds + 1):
        for key, contenders in work.items():
            for name, contender in contenders.items():
                if len(results := runs.setdefault(key, {}).setdefault(name, [])) < seed:
                    results.append(contender(seed))
                    print(key, name, seed, results[-1], file=sys.stderr, flush=True)
                    file.write_text(json.dumps(runs, indent=1), encoding="utf-8")
    return {key: runs[key] for key in work}


def main() -> None:
    options = parse_arguments()
    for name in (
        "OPENBLAS_CORETYPE",
        "OPENBLAS_L2_SIZE",
    ):  # They would keep NumPy from the processor's best code.
        os.environ.pop(name, None)
    standin = options.standin and options.standin.resolve()
    tools = Tools(options.mlagents, standin, options.sb_python, options.rltools_python)
    file = options.results or Path("results", "speed-standin.json" if standin else "speed.json")
    rows, at_pace, waiting = races(tools), paced(tools), waits(tools)
    work = probes(tools) | {key: row.contenders for key, row in rows.items()} | at_pace | waiting
    if unknown := set(options.work) - set(work):
        sys.exit(f"Cannot run {sorted(unknown)}. With the tools given, the choices are: {', '.join(work)}.")
    runs = run_all({key: work[key] for key in options.work or work}, options.runs, file)
    rows = {key: row for key, row in rows.items() if key in runs}
    print(*tables.race_table(rows, runs), sep="\n", end="\n\n")
    if "ball" in runs:
        print(*tables.target_table(runs["ball"]), sep="\n", end="\n\n")
    if scenes := {key: runs[key] for key in at_pace if key in runs}:
        print(*tables.pace_table(scenes), sep="\n", end="\n\n")
    if scenes := {key: runs[key] for key in waiting if key in runs}:
        print(*tables.wait_table(scenes), sep="\n", end="\n\n")
    print(*tables.probe_table(runs), sep="\n")
    if options.plot:
        tables.plot(rows, runs, options.plot)


if __name__ == "__main__":
    main()
