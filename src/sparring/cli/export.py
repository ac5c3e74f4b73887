"""Write the ONNX model of a checkpoint, or of each behavior in a run."""

import argparse
import logging
from pathlib import Path

from sparring.cli.arguments import add_import_encoders

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", type=Path, help="a .pt file, or the folder of a behavior or a run")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="PATH",
        help="an .onnx file or a folder (default: where training puts it)",
    )
    add_import_encoders(parser)


def run(arguments: argparse.Namespace) -> None:
    from sparring.checkpoints.reexport import export_checkpoints

    for path in export_checkpoints(
        arguments.checkpoint, arguments.output, import_encoders=arguments.import_encoders
    ):
        logger.info("Exported %s", path)
