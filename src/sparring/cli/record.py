"""Record a trained run or an ONNX model as a .demo file."""

import argparse
import sys
from contextlib import redirect_stdout
from pathlib import Path

from sparring.cli.arguments import add_play_arguments
from sparring.config.flags import flag_overrides


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_play_arguments(parser)
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        required=True,
        metavar="PATH",
        help="a .demo file, or a folder that gets one for each behavior",
    )
    parser.add_argument("--force", action="store_true", dest="overwrite", help="replace a file that exists")


def run(arguments: argparse.Namespace) -> None:
    from sparring.config.load import load_settings
    from sparring.insight.record import record_models
    from sparring.run.reporting.console import printable

    settings = load_settings(arguments.config, flag_overrides(arguments))
    with redirect_stdout(sys.stderr):  # What a Python game prints is not part of the result.
        recorded = record_models(
            arguments.model,
            settings,
            arguments.episodes,
            arguments.output,
            deterministic=arguments.greedy,
            overwrite=arguments.overwrite,
            import_encoders=arguments.import_encoders,
        )
    for name, each in recorded.items():
        line = f"{name}: {each.score.episodes} episodes, mean reward {each.score.mean_reward:.3f}, in {each.path}"
        print(printable(line, sys.stdout.encoding or "utf-8"))
