"""Say why an agent would not learn a game, and write a config to start with."""

import argparse
import json
import sys
import textwrap
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from sparring.cli.arguments import positive_integer
from sparring.config.flags import add_game_flags, flag_overrides
from sparring.errors import SparringError

if TYPE_CHECKING:
    from sparring.tools.doctor.examine import Baseline, Diagnosis

_JSON_VERSION = 1
_WIDTH = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "config", nargs="?", type=Path, help="the YAML configuration that you would train with"
    )
    parser.add_argument("--json", action="store_true", help="print only a JSON object")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="FILE",
        help="a new file for the starting config (default: starting-config.yaml, numbered if that exists)",
    )
    parser.add_argument(
        "--seconds", type=positive_integer, default=45, metavar="N", help="the longest to play (default: 45)"
    )
    add_game_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    from sparring.config.load import load_settings
    from sparring.engines.catalog import default_config
    from sparring.metrics.console import printable
    from sparring.tools.doctor.examine import examine
    from sparring.tools.doctor.starter import check_output, write_config

    check_output(arguments.output)
    source = arguments.config or default_config(arguments.env_path)
    settings = load_settings(source, flag_overrides(arguments))
    keep_settings = arguments.config is not None or (arguments.env_path or "").startswith(
        ("builtin:", "sc2:")
    )
    with redirect_stdout(sys.stderr):  # What a Python game prints is not part of the result.
        diagnosis = examine(settings, arguments.seconds, keep_settings=keep_settings)
    path = None
    try:
        path = write_config(diagnosis.config, arguments.output)
    finally:  # A folder that cannot be written to must not cost the findings.
        lines = [_json(diagnosis, path)] if arguments.json else _lines(diagnosis, path)
        print("\n".join(printable(line, sys.stdout.encoding) for line in lines))
    if faults := diagnosis.faults:
        codes = dict.fromkeys(fault.code for fault in faults)
        raise SparringError(f"Likely to stop learning: {', '.join(codes)}.")


def _json(diagnosis: "Diagnosis", path: Path | None) -> str:
    findings = [
        {key: value for key, value in asdict(each).items() if key != "step"} for each in diagnosis.findings
    ]
    baselines = {name: asdict(baseline) for name, baseline in diagnosis.baselines.items()}
    result = {"seed": diagnosis.seed, "faults": len(diagnosis.faults), "findings": findings}
    return json.dumps({"version": _JSON_VERSION, **result, "random": baselines, "config": path and str(path)})


def _lines(diagnosis: "Diagnosis", path: Path | None) -> Iterator[str]:
    for finding in diagnosis.findings:
        about = f", {finding.behavior}" if finding.behavior else ""
        heading = f"{finding.severity.upper()} ({finding.code}{about}): {finding.summary}"
        yield from textwrap.wrap(heading, _WIDTH, subsequent_indent="  ")
        for label, text in (("  Evidence: ", finding.evidence), ("  Fix:      ", finding.fix)):
            yield from textwrap.wrap(text, _WIDTH, initial_indent=label, subsequent_indent=" " * len(label))
        yield ""
    for name, baseline in diagnosis.baselines.items():
        yield f"Random play, {name}: {_baseline(baseline)}."
    faults = len(diagnosis.faults)
    yield f"Faults: {faults}. Notes: {len(diagnosis.findings) - faults}. The seed was {diagnosis.seed}."
    if path is not None:
        yield f"A config to start with is in {path}. Pass it to sparring train."


def _baseline(baseline: "Baseline") -> str:
    if baseline.mean_reward is None:
        return f"no score after {baseline.decisions:,} decisions"
    error = "" if baseline.standard_error is None else f" (standard error {baseline.standard_error:.2g})"
    episodes = f"{baseline.episodes:,} episodes of {baseline.mean_length:.1f} decisions"
    return f"mean reward {baseline.mean_reward:.4g}{error} over {episodes}"
