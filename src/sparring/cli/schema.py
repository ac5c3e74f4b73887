"""Print the JSON Schema of a configuration, with which editors complete and check its keys."""

import argparse
import sys
from pathlib import Path

from sparring.errors import ConfigError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="write it there instead")


def run(arguments: argparse.Namespace) -> None:
    from sparring.config.schema import schema_text

    if arguments.output is None:
        sys.stdout.write(schema_text())
        return
    try:
        arguments.output.write_bytes(schema_text().encode())
    except OSError as error:
        raise ConfigError(
            f"Cannot write {arguments.output}: {error.strerror}. Choose another --output."
        ) from error
