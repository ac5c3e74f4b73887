"""The commands that work on stored files, and start no game."""

import argparse
import json
import logging
from pathlib import Path

from sparring.cli.arguments import add_import_encoders, add_json, add_output, say

logger = logging.getLogger(__name__)


def add_export_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "checkpoint", type=Path, help="export this .pt file, or the newest in a behavior's or a run's folder"
    )
    add_output(parser, "PATH", "write to this file or folder (default: where training puts the model)")
    parser.add_argument(
        "--format",
        type=str.lower,
        choices=["onnx", "gdscript"],
        help="gdscript needs nothing but Godot 4 (default: onnx, unless the output ends with .gd)",
    )
    add_import_encoders(parser)


def run_export(arguments: argparse.Namespace) -> None:
    """Write the model of a checkpoint, or of each behavior in a run."""
    from sparring.checkpoints.archive import export_checkpoints

    output, trusting = arguments.output, arguments.import_encoders
    named = output is not None and output.suffix.lower() == ".gd"
    suffix = ".gd" if arguments.format == "gdscript" or (named and not arguments.format) else ".onnx"
    for path in export_checkpoints(arguments.checkpoint, output, import_encoders=trusting, suffix=suffix):
        logger.info("Exported %s", path)


def add_inspect_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        type=Path,
        help="describe this .demo, .json, .pt or .onnx file, a folder's recordings, or a run's newest checkpoints",
    )
    add_json(parser)


def run_inspect(arguments: argparse.Namespace) -> None:
    """Describe a recording, a checkpoint or an ONNX model."""
    from sparring.tools.describe import as_lines, describe

    descriptions = describe(arguments.file)
    if arguments.json:
        print(json.dumps(descriptions))
        return
    for description in descriptions:
        for line in as_lines(description):
            say(line)


def add_report_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "runs", type=Path, nargs="+", metavar="run", help="show this run's folder, or each run in this folder"
    )
    add_output(
        parser,
        "FILE",
        "write the page here, replacing any earlier one (default: report.html)",
        default=Path("report.html"),
    )


def run_report(arguments: argparse.Namespace) -> None:
    """Write one HTML page that compares runs, Sparring's or ML-Agents'."""
    from sparring.tools.report.page import write_report

    count = write_report(arguments.runs, arguments.output)
    say(f"Wrote a report of {count} run{'s' * (count > 1)} to {arguments.output}.")
