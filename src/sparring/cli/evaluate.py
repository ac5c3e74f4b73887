"""Score trained runs or ONNX models in a game, compare them, or play one against another."""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING

from sparring.cli.arguments import finite_number
from sparring.cli.playing import MODEL_HELP, add_episodes, add_play_arguments, game_settings, say
from sparring.errors import ConfigError

if TYPE_CHECKING:
    from sparring.config.settings import RunSettings
    from sparring.tools.verdicts import Verdict


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "models",
        type=Path,
        nargs="+",
        metavar="model",
        help=f"{MODEL_HELP}; in StarCraft II also baseline:random or baseline:scripted. "
        "Further models are compared with the first",
    )
    add_episodes(parser)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--against", type=Path, metavar="MODEL", help="play against this model, on both sides")
    mode.add_argument(
        "--real-time",
        action="store_true",
        help="score the exported .onnx in a Unity game at training speed and at time scale 1, and compare",
    )
    parser.add_argument(
        "--min-reward",
        type=_minimum,
        action="append",
        default=[],
        metavar="[BEHAVIOR=]NUMBER",
        help="exit with status 3 if a mean reward is below this; may be repeated",
    )
    parser.add_argument("--json", action="store_true", help="print only a JSON object")
    add_play_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    if len(arguments.models) > 1 and (arguments.against or arguments.real_time):
        flag = "--against" if arguments.against else "--real-time"
        raise ConfigError(
            f"{flag} takes one model before it, not {len(arguments.models)}. Run it once for each."
        )
    with game_settings(arguments) as settings:
        verdict = _judge(arguments, settings)
    if arguments.json:
        print(json.dumps(verdict.data))
    else:
        for line in verdict.lines:
            say(line)
    verdict.require(dict(arguments.min_reward))


def _judge(arguments: argparse.Namespace, settings: "RunSettings") -> "Verdict":
    from sparring.tools import verdicts
    from sparring.tools.duel import duel_models
    from sparring.tools.evaluate import compare_models
    from sparring.tools.real_time import at_training_speed, score_at_both_speeds

    models, episodes = arguments.models, arguments.episodes
    how = {"deterministic": arguments.greedy, "import_encoders": arguments.import_encoders}
    if arguments.against:
        duel = duel_models(models[0], arguments.against, settings, episodes, **how)
        return verdicts.of_duel(str(models[0]), str(arguments.against), duel)
    if arguments.real_time:
        settings = at_training_speed(models[0], settings)
        return verdicts.of_speeds(
            score_at_both_speeds(models[0], settings, episodes, deterministic=arguments.greedy)
        )
    comparison = compare_models(models, settings, episodes, **how)
    if len(models) == 1:
        return verdicts.of_scores(comparison.scores[0], comparison.played_itself)
    return verdicts.of_comparison(list(map(str, models)), comparison)


def _minimum(text: str) -> tuple[str, float]:
    behavior, _, value = text.rpartition("=")
    return behavior, finite_number(value)
