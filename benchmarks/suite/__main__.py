"""Train with no config but --max-steps, score each final model, and print a table of the medians over seeds.

    python -m benchmarks.suite [TASK ...] [--variants auto sb3-ppo ...] [--seeds 201 202 203] [--jobs N]
    python -m benchmarks.suite --ablation

Each run adds a line to runs.jsonl in the results folder, and one that is already there is not repeated. Processor
time is counted, so the machine need not be quiet. Needs Linux or macOS, and the `benchmarks` extra.
"""

import argparse
import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from statistics import median

from benchmarks.suite.runs import VARIANTS, Figures, Run, RunFailed, applies, measure
from benchmarks.suite.tasks import ABLATION_STEPS, ABLATIONS, TASKS


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks", nargs="*", help=f"by default all: {', '.join(TASKS)}")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=["auto", "sb3-ppo"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[201, 202, 203])
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time (default: 1)")
    parser.add_argument("--steps", type=int, help="in place of each task's own number")
    parser.add_argument(
        "--ablation", action="store_true", help="leave out one part at a time, in shorter runs"
    )
    parser.add_argument("--table", action="store_true", help="run nothing, and print what has been run")
    parser.add_argument("--results", type=Path, default=Path("results", "suite"))
    options = parser.parse_args()
    if unknown := set(options.tasks) - set(TASKS):
        parser.error(f"unknown tasks {sorted(unknown)}; the choices: {', '.join(TASKS)}")
    return options


def finished(file: Path) -> dict[Run, Figures]:
    lines = map(json.loads, file.read_bytes().splitlines() if file.exists() else ())
    return {Run(*map(line.get, Run._fields)): Figures(*map(line.get, Figures._fields)) for line in lines}


def run_all(runs: Sequence[Run], file: Path, jobs: int) -> None:
    """A run that fails is reported, and the others go on."""
    pool = ThreadPoolExecutor(jobs)
    pending = {pool.submit(measure, run, file.parent): run for run in runs}
    try:
        for done in as_completed(pending):
            try:
                line = json.dumps(pending[done]._asdict() | done.result()._asdict())
            except RunFailed as failure:
                print(failure, file=sys.stderr)
                continue
            with file.open("a", encoding="utf-8") as lines:
                print(line, file=lines)
            print(line, file=sys.stderr)
    finally:
        pool.shutdown(cancel_futures=True)


def table(figures: Mapping[Run, Figures], steps: Mapping[str, int], variants: Sequence[str]) -> Iterator[str]:
    """Each variant's median score, bold if it meets the target, and each seed's. The costs are the first variant's."""
    titles = ["Task", "Steps", "Target", *variants, "ms a step (with start-up)", "Peak MB"]
    yield f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|"
    for name, count in steps.items():
        target = TASKS[name].target
        columns = [
            [each for run, each in figures.items() if (run.task, run.variant) == (name, variant)]
            for variant in variants
        ]
        scores = [_scores([each.score for each in column], target) for column in columns]
        yield f"| {' | '.join([name, f'{count:,}', f'{target:,}', *scores, *_costs(columns[0])])} |"


def ablation_table(figures: Mapping[Run, Figures]) -> Iterator[str]:
    """Each ablation's scores beside the whole preset's."""
    yield "| Ablation | Task | Steps | Whole | Ablated |\n|---|---|---|---|---|"
    for ablation, (_, names) in ABLATIONS.items():
        for name in names:
            whole, ablated = (
                _scores(
                    [each.score for run, each in figures.items() if run[:2] == (name, variant)],
                    TASKS[name].target,
                )
                for variant in ("auto", ablation)
            )
            yield f"| {ablation} | {name} | {ABLATION_STEPS[name]:,} | {whole} | {ablated} |"


def _scores(scores: Sequence[float], target: float) -> str:
    if not scores:
        return ""
    style = ",.2f" if abs(target) < 1 else ",.1f" if abs(target) < 200 else ",.0f"
    bold = "**" * (median(scores) >= target)
    return f"{bold}{median(scores):{style}}{bold} ({'; '.join(format(score, style) for score in scores)})"


def _costs(runs: Sequence[Figures]) -> list[str]:
    if not runs:
        return ["", ""]
    typical = Figures(*map(median, zip(*runs, strict=True)))
    return [f"{typical.ms_after_start:.2f} ({typical.ms:.2f})", f"{typical.megabytes:,.0f}"]


def main() -> None:
    options = parse_arguments()
    file = options.results / "runs.jsonl"
    steps = {name: options.steps or TASKS[name].steps for name in options.tasks or TASKS}
    if options.ablation:
        steps = {name: count for name, count in ABLATION_STEPS.items() if name in steps}
        options.variants = ["auto", *ABLATIONS]
    wanted = [
        Run(name, variant, seed, count)
        for seed in options.seeds
        for name, count in steps.items()
        for variant in options.variants
        if applies(variant, name)
    ]
    if not options.table:
        done = finished(file)
        run_all([run for run in wanted if run not in done], file, options.jobs)
    done = finished(file)
    figures = {run: done[run] for run in wanted if run in done}
    print(
        *(ablation_table(figures) if options.ablation else table(figures, steps, options.variants)), sep="\n"
    )
    if missing := [run for run in wanted if run not in done]:
        sys.exit(f"{len(missing)} of the {len(wanted)} runs have not finished.")


if __name__ == "__main__":
    main()
