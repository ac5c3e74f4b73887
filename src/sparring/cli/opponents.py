"""The commands that rate opponents and prepare them for shipping."""

import argparse
import json
import logging
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sparring.cli.arguments import (
    add_json,
    add_output,
    finite_number,
    positive_integer,
    positive_number,
    say,
    steps,
)
from sparring.cli.playing import add_play_arguments, evaluator_for

if TYPE_CHECKING:
    from sparring.tools.distill import Distillation
    from sparring.tools.standings import Tournament
    from sparring.tools.tiers import Tiers

logger = logging.getLogger(__name__)

_EXPLOIT_STEPS = 50_000


def add_tournament_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "models",
        type=Path,
        nargs="+",
        metavar="model",
        help="a run's folder, a checkpoint, an .onnx file, baseline:random or module:function; "
        "if only one is a run, its earlier checkpoints play too",
    )
    _add_episodes(parser, 100, "let each pair play this many episodes on each side")
    parser.add_argument(
        "--exploit", action="store_true", help="train a best response to each model, and report what it wins"
    )
    parser.add_argument(
        "--exploit-steps",
        type=steps,
        metavar="N",
        help=f"train each for N steps, which implies --exploit (default: {_EXPLOIT_STEPS})",
    )
    add_output(
        parser, "FILE", "save the result here (default: tournament.json in the first run, for the report)"
    )
    add_json(parser)
    add_play_arguments(parser)


def run_tournament(arguments: argparse.Namespace) -> None:
    """Rate models by playing each against every other, and find how far they can be exploited."""
    from sparring.tools.tournament import play_tournament, usual_place

    exploit_steps = arguments.exploit_steps or (_EXPLOIT_STEPS if arguments.exploit else None)
    with evaluator_for(arguments) as evaluator:
        tournament = play_tournament(evaluator, arguments.models, arguments.episodes, exploit_steps)
    if arguments.json:
        print(tournament.to_json())
    else:
        for line in _tournament_lines(tournament):
            say(line)
    if path := arguments.output or usual_place(arguments.models):
        (tournament if arguments.output else tournament.laid_over(path)).save(path)
        logger.info("Saved to %s.", path)


def _tournament_lines(tournament: "Tournament") -> Iterator[str]:
    names = list(tournament.ratings)
    if names:
        width = max(map(len, ["Player", *names]))
        places = "".join(f"{place:5} " for place in range(1, len(names) + 1))
        yield f"    {'Player':{width}}   Elo  95% interval {places}"
    for place, (name, rating) in enumerate(tournament.ratings.items(), 1):
        low, high = rating.interval or (rating.mean, rating.mean)
        cells = (
            f"{tournament.results[name][other].points.mean:5.0%}{' *'[tournament.is_upset(name, other)]}"
            if other != name
            else "    - "
            for other in names
        )
        yield f"{place:2}  {name:{width}} {rating.mean:5.0f} {low:5.0f} to {high:4.0f} {''.join(cells)}"
    if names:
        yield "A cell has the row's share of the points against the column. With *, the lower rated clearly wins."
        yield from (f"Cycle: {' beats '.join([*cycle, cycle[0]])}." for cycle in tournament.cycles)
        yield from ["No cycles."] * (not tournament.cycles)
    for name, exploit in tournament.exploits.items():
        yield f"A best response to {name}, trained for {exploit.steps:,} steps: {exploit.matches.describe()}"
        yield f"  Share of the points {exploit.points.describe()}; mean reward {exploit.reward.describe()}"


def add_tiers_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, help="make tiers of this run's folder or checkpoint")
    add_output(parser, "FOLDER", "write a model for each tier here, and tiers.json", required=True)
    parser.add_argument(
        "--names",
        nargs="+",
        default=["easy", "medium", "hard"],
        metavar="NAME",
        help="the tiers, the weakest first (default: easy medium hard)",
    )
    parser.add_argument(
        "--gaps",
        type=_share,
        nargs="+",
        default=[],
        metavar="X",
        help="with opponents: the share of the points that each takes from the one below (default: 0.75)",
    )
    parser.add_argument(
        "--shares",
        type=_share,
        nargs="+",
        default=[],
        metavar="X",
        help="without opponents: each one's share of the way from random play to the run's score (default: even steps)",
    )
    _add_episodes(parser, 200, "play this many in each of a tier's 16 tries, and 5 times as many to rate it")
    _add_force(parser)
    add_json(parser)
    add_play_arguments(parser, deterministic=False)


def run_tiers(arguments: argparse.Namespace) -> None:
    """Write easy, medium and hard models of a run, with measured gaps between them."""
    from sparring.tools.tiers import make_tiers

    how = {key: getattr(arguments, key) for key in ("gaps", "shares", "episodes", "overwrite")}
    with evaluator_for(arguments) as evaluator:
        tiers = make_tiers(evaluator, arguments.run, arguments.output, arguments.names, **how)
    _show(tiers, _tiers_lines(tiers), as_json=arguments.json)


def _tiers_lines(tiers: "Tiers") -> Iterator[str]:
    below = ""
    for name, tier in tiers.tiers.items():
        yield f"{name}: {', '.join(map(str, tier.files))}, at temperature {tier.temperature:.3g}"
        if tier.measured is not None:
            what = f"the points against {below}" if tiers.measure == "points" else "the gain over random play"
            yield f"  {tier.measured.describe('.0%')} of {what}; {tier.asked:.0%} was asked for"
        below = name


def add_distill_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="the teacher: a run's folder, a checkpoint or an .onnx file")
    parser.add_argument(
        "--max-kb",
        type=positive_number,
        required=True,
        metavar="N",
        help="the most that each behavior's file may take, in units of 1,000 bytes",
    )
    add_output(
        parser,
        "FILE",
        "write this .onnx file, and a checkpoint beside it (default: student.onnx)",
        default=Path("student.onnx"),
    )
    parser.add_argument(
        "--steps",
        type=steps,
        default=100_000,
        metavar="N",
        help="let the student play N steps (default: 100000)",
    )
    _add_episodes(parser, 200, "score the teacher and the student on this many episodes")
    _add_force(parser)
    add_json(parser)
    add_play_arguments(parser, deterministic=False)


def run_distill(arguments: argparse.Namespace) -> None:
    """Train a small student of a model, and compare their size, latency and score."""
    from sparring.tools.distill import distill_model

    how = {key: getattr(arguments, key) for key in ("steps", "episodes", "overwrite")}
    with evaluator_for(arguments) as evaluator:
        outcome = distill_model(evaluator, arguments.model, arguments.output, arguments.max_kb, **how)
    _show(outcome, _distill_lines(outcome), as_json=arguments.json)


def _distill_lines(outcome: "Distillation") -> Iterator[str]:
    measure = "mean reward" if outcome.measure == "reward" else "share of the points against random play"
    for name, each in (("Teacher", outcome.teacher), ("Student", outcome.student)):
        costs = f"{each.kilobytes:,.1f} kB, {each.microseconds:,.0f} microseconds a decision"
        yield f"{name}: {costs}, {measure} {each.score.describe()}"
    if outcome.measure == "reward":
        yield f"Random play: mean reward {outcome.random_score.describe()}"
    if outcome.kept is not None:
        yield f"The student keeps {outcome.kept.describe('.0%')} of the teacher's gain over random play."
    if outcome.against_teacher is not None:
        yield f"Against the teacher, it takes {outcome.against_teacher.describe('.0%')} of the points."
    yield f"Wrote {', '.join(map(str, outcome.files))}."


def _show(outcome: Any, lines: Iterator[str], *, as_json: bool) -> None:
    if as_json:
        print(json.dumps(asdict(outcome), default=str))
        return
    for line in lines:
        say(line)


def _add_episodes(parser: argparse.ArgumentParser, default: int, help: str) -> None:
    parser.add_argument(
        "--episodes", type=positive_integer, default=default, metavar="N", help=f"{help} (default: {default})"
    )


def _add_force(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--force", action="store_true", dest="overwrite", help="replace files that exist")


def _share(text: str) -> float:
    """0.75 or 75%."""
    return finite_number(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
