"""Arguments that several commands take."""

import argparse
from pathlib import Path

from sparring.config.flags import add_game_flags


def positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of 1 or more, got {text!r}")
    return int(text)


def add_import_encoders(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--import-encoders",
        action="store_true",
        help="import the custom encoders that the checkpoint names; that runs their code",
    )


def add_play_arguments(parser: argparse.ArgumentParser, also: str = "") -> None:
    """For the commands in which a trained model plays a game."""
    parser.add_argument("model", type=Path, help=f"a run's folder, a checkpoint or an .onnx file{also}")
    parser.add_argument(
        "--episodes", type=positive_integer, default=100, metavar="N", help="for each behavior (default: 100)"
    )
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
    add_import_encoders(parser)
    add_game_flags(parser)
