"""Arguments that several commands take."""

import argparse
import math
from contextlib import suppress


def positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of 1 or more, got {text!r}")
    return int(text)


def finite_number(text: str) -> float:
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    raise argparse.ArgumentTypeError(f"expected a number, got {text!r}")


def add_import_encoders(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--import-encoders",
        action="store_true",
        help="import the custom encoders that the checkpoint names; that runs their code",
    )
