"""The commands in which a trained model plays a game."""

import argparse
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

from sparring.cli.arguments import (
    add_import_encoders,
    add_json,
    add_output,
    finite_number,
    positive_integer,
    say,
)
from sparring.config.flags import add_game_flags, flag_overrides
from sparring.errors import ConfigError

if TYPE_CHECKING:
    from sparring.cli.eval_output import EvalOutput
    from sparring.tools.evaluate import Evaluator

_MODEL = "a run's folder, a checkpoint or an .onnx file"
_BASELINE = "baseline:random, or a Python function as module:function"


def add_eval_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "models",
        type=Path,
        nargs="+",
        metavar="model",
        help=f"score {_MODEL}, a folder of seeds, {_BASELINE}; further models are compared with the first",
    )
    _add_episodes(parser, "score")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument(
        "--against",
        type=Path,
        metavar="MODEL",
        help="play against this model, baseline or function, on both sides",
    )
    mode.add_argument(
        "--real-time",
        action="store_true",
        help="score the exported .onnx file at the time scale of training and at 1, and compare the two",
    )
    parser.add_argument(
        "--min-reward",
        type=_minimum,
        action="append",
        default=[],
        metavar="[BEHAVIOR=]NUMBER",
        help="exit with status 3 if a mean reward is below this; may be repeated",
    )
    add_json(parser)
    add_play_arguments(parser)


def run_eval(arguments: argparse.Namespace) -> None:
    """Score trained runs or ONNX models in a game, compare them, or play one against another."""
    if len(arguments.models) > 1 and (arguments.against or arguments.real_time):
        flag = "--against" if arguments.against else "--real-time"
        raise ConfigError(
            f"{flag} takes one model before it, not {len(arguments.models)}. Run it once for each."
        )
    with evaluator_for(arguments) as evaluator:
        output = _evaluate(evaluator, arguments)
    if arguments.json:
        print(json.dumps(output.data))
    else:
        for line in output.lines:
            say(line)
    output.require_rewards(dict(arguments.min_reward))


def _evaluate(evaluator: "Evaluator", arguments: argparse.Namespace) -> "EvalOutput":
    from sparring.checkpoints.folder import RunFolder
    from sparring.cli import eval_output
    from sparring.tools.duel import duel
    from sparring.tools.evaluate import compare_models, score_at_both_speeds, score_seeds

    models, opponent, episodes = arguments.models, arguments.against, arguments.episodes
    seeds = [RunFolder(model).seeds() for model in models]
    if all(seeds) and not (opponent or arguments.real_time):
        return eval_output.of_seeds(
            list(map(str, models)), [score_seeds(evaluator, each, episodes) for each in seeds]
        )
    if opponent:
        ours, theirs = evaluator.load(models[0]), evaluator.load(opponent, seed_offset=1)
        return eval_output.of_duel(str(models[0]), str(opponent), duel(evaluator, ours, theirs, episodes))
    if arguments.real_time:
        return eval_output.of_speeds(score_at_both_speeds(evaluator, models[0], episodes))
    comparison = compare_models(evaluator, models, episodes)
    if len(models) == 1:
        return eval_output.of_scores(comparison.scores[0], comparison.played_itself)
    return eval_output.of_comparison(list(map(str, models)), comparison)


def add_watch_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help=f"film {_MODEL}, {_BASELINE}")
    add_output(
        parser,
        "FILE",
        "write this .gif or .mp4 file, replacing any earlier one (default: watch.gif)",
        default=Path("watch.gif"),
    )
    parser.add_argument(
        "--seconds",
        type=finite_number,
        default=10,
        metavar="X",
        help="make the film this long, at most 60 (default: 10)",
    )
    parser.add_argument(
        "--speed",
        type=finite_number,
        default=1,
        metavar="X",
        help="show the game at X times its own pace (default: 1)",
    )
    add_play_arguments(parser)


def run_watch(arguments: argparse.Namespace) -> None:
    """Film a trained run or an ONNX model at play, as a GIF or a video."""
    from sparring.tools.watch import Film, film_models

    film = Film(arguments.output, arguments.seconds, arguments.speed)
    with evaluator_for(arguments) as evaluator:
        film_models(evaluator, arguments.model, film)
    say(f"Wrote {film.path} ({film.path.stat().st_size / 1000:,.0f} kB).")


def add_record_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help=f"record {_MODEL}, {_BASELINE}")
    add_output(
        parser, "PATH", "write this .demo file, or one for each behavior in this folder", required=True
    )
    parser.add_argument("--force", action="store_true", dest="overwrite", help="replace a file that exists")
    _add_episodes(parser, "record")
    add_play_arguments(parser)


def run_record(arguments: argparse.Namespace) -> None:
    """Record a trained run or an ONNX model as a .demo file."""
    from sparring.tools.record import record_models

    with evaluator_for(arguments) as evaluator:
        recorded = record_models(
            evaluator, arguments.model, arguments.episodes, arguments.output, overwrite=arguments.overwrite
        )
    for name, each in recorded.items():
        score = each.score
        say(f"{name}: {score.episodes} episodes, mean reward {score.mean_reward:.3f}, in {each.path}")


def _add_episodes(parser: argparse.ArgumentParser, verb: str) -> None:
    parser.add_argument(
        "--episodes",
        type=positive_integer,
        default=100,
        metavar="N",
        help=f"{verb} this many episodes of each behavior (default: 100)",
    )


def add_play_arguments(parser: argparse.ArgumentParser, *, deterministic: bool = True) -> None:
    """The flags that `evaluator_for` reads. Without `deterministic`, models always sample."""
    parser.set_defaults(greedy=False)
    if deterministic:
        parser.add_argument(
            "--deterministic",
            action="store_true",
            dest="greedy",
            help="take the most likely action instead of sampling",
        )
    parser.add_argument(
        "--config",
        type=Path,
        metavar="FILE",
        help="take the game's settings and parameters from this YAML file, such as a run's configuration.yaml",
    )
    parser.add_argument(
        "--param",
        type=_parameter,
        action="append",
        default=[],
        metavar="NAME=NUMBER",
        help="set an environment parameter; may be repeated",
    )
    add_import_encoders(parser)
    add_game_flags(parser)


@contextmanager
def evaluator_for(arguments: argparse.Namespace) -> Iterator["Evaluator"]:
    """What a user's code prints within the block is kept out of the result."""
    from sparring.config.load import load_settings
    from sparring.tools.evaluate import Evaluator

    parameters = {"environment_parameters": dict(arguments.param)} if arguments.param else {}
    with redirect_stdout(sys.stderr):
        settings = load_settings(arguments.config, flag_overrides(arguments) | parameters)
        yield Evaluator(settings, deterministic=arguments.greedy, import_encoders=arguments.import_encoders)


def _parameter(text: str) -> tuple[str, float]:
    name, _, value = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"expected NAME=NUMBER, such as gravity=9.81, got {text!r}")
    return name, finite_number(value)


def _minimum(text: str) -> tuple[str, float]:
    behavior, _, value = text.rpartition("=")
    return behavior, finite_number(value)
