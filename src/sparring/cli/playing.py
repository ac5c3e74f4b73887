"""What the commands in which a trained model plays a game have in common."""

import argparse
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

from sparring.cli.arguments import add_import_encoders, finite_number, positive_integer
from sparring.config.flags import add_game_flags, flag_overrides

if TYPE_CHECKING:
    from sparring.config.settings import RunSettings

MODEL_HELP = "a run's folder, a checkpoint or an .onnx file"


def add_episodes(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--episodes", type=positive_integer, default=100, metavar="N", help="for each behavior (default: 100)"
    )


def add_play_arguments(parser: argparse.ArgumentParser) -> None:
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
def game_settings(arguments: argparse.Namespace) -> Iterator["RunSettings"]:
    """The settings to play with. What a Python game prints within the block is kept out of the result."""
    from sparring.config.load import load_settings

    parameters = {"environment_parameters": dict(arguments.param)} if arguments.param else {}
    settings = load_settings(arguments.config, flag_overrides(arguments) | parameters)
    with redirect_stdout(sys.stderr):
        yield settings


def say(line: str) -> None:
    """Print a line that holds users' names."""
    from sparring.metrics.console import printable

    print(printable(line, sys.stdout.encoding))


def _parameter(text: str) -> tuple[str, float]:
    name, _, value = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"expected NAME=NUMBER, such as gravity=9.81, got {text!r}")
    return name, finite_number(value)
