"""Arguments that several commands take."""

import argparse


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
