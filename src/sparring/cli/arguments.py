"""What several commands share: argument types, flags, and printing."""

import argparse
import math
import sys
from contextlib import suppress
from pathlib import Path


def positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of 1 or more, got {text!r}")
    return int(text)


def finite_number(text: str) -> float:
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    raise argparse.ArgumentTypeError(f"expected a number, got {text!r}")


def positive_number(text: str) -> float:
    with suppress(ValueError):
        if 0 < (number := float(text)) < math.inf:
            return number
    raise argparse.ArgumentTypeError(f"expected a number above 0, got {text!r}")


def steps(text: str) -> int:
    """200000 or 2e5."""
    if (number := positive_number(text)) != int(number):
        raise argparse.ArgumentTypeError(f"expected a whole number, got {text!r}")
    return int(number)


def add_output(
    parser: argparse.ArgumentParser,
    metavar: str,
    help: str,
    *,
    default: Path | None = None,
    required: bool = False,
) -> None:
    parser.add_argument(
        "-o", "--output", type=Path, metavar=metavar, help=help, default=default, required=required
    )


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON, and nothing else")


def add_import_encoders(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--import-encoders",
        action="store_true",
        help="import all the custom classes that the checkpoint needs (encoders, a network body, an algorithm), "
        "which runs their code",
    )


def say(line: str) -> None:
    """Print a line that holds users' names, which may have control characters."""
    from sparring.metrics.console import printable

    print(printable(line, sys.stdout.encoding))
