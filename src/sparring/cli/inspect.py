"""Describe a recording, a checkpoint or an ONNX model."""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sparring.spec import Leaf

_LABEL_WIDTH = 19


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        type=Path,
        help="a .demo file or a folder of them, a checkpoint or a run's folder, or an .onnx file",
    )
    parser.add_argument("--json", action="store_true", help="print only a JSON list, with an object a file")


def run(arguments: argparse.Namespace) -> None:
    from sparring.metrics.console import printable
    from sparring.tools.describe import describe

    descriptions = describe(arguments.file)
    if arguments.json:
        print(json.dumps(descriptions))
        return
    for description in descriptions:
        print(printable(description.pop("path"), sys.stdout.encoding))
        for label, text in _lines(description):
            print(printable(f"  {label:{_LABEL_WIDTH}}{text}", sys.stdout.encoding))


def _lines(description: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for key, value in description.items():
        if key == "sensors":
            yield from ((f"sensor {index}", _sensor(**sensor)) for index, sensor in enumerate(value))
        elif key in ("actions", "one_hots"):
            yield from ((key[:-1].replace("_", "-"), Leaf(**leaf).describe()) for leaf in value)
        elif value is not None:
            yield key.replace("_", " "), _text(value)


def _sensor(name: str, shape: tuple[int, ...], dtype: str, goal: bool) -> str:
    return f"{list(shape)} {dtype}{' goal' if goal else ''} {name}".rstrip()


def _text(value: object) -> str:
    match value:
        case int():
            return f"{value:,}"
        case float():
            return f"{value:,.3f}"
        case tuple():
            return str(list(value))
    return str(value)
