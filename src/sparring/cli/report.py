"""Write one HTML page that compares runs, Sparring's or ML-Agents'."""

import argparse
from pathlib import Path

from sparring.cli.playing import say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "runs", type=Path, nargs="+", metavar="run", help="a run's folder, or a folder of runs"
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("report.html"),
        metavar="FILE",
        help="the page, which is replaced if it exists (default: report.html)",
    )


def run(arguments: argparse.Namespace) -> None:
    from sparring.tools.report.page import write_report

    count = write_report(arguments.runs, arguments.output)
    say(f"Wrote a report of {count} run{'s' * (count > 1)} to {arguments.output}.")
