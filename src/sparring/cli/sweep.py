"""Search for hyperparameters within a time budget, and write the best as a config."""

import argparse
import math
from importlib.util import find_spec
from pathlib import Path

from sparring.cli.arguments import positive_integer
from sparring.config.flags import add_run_flags, flag_overrides
from sparring.errors import ConfigError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("sweep").add_argument
    add("--minutes", type=_minutes, default=60, metavar="X", help="over all resumes (default: 60)")
    add("--trials", type=positive_integer, metavar="N", help="stop after this many, if that comes sooner")
    add("--seeds", type=positive_integer, default=2, metavar="N", help="trainings in a trial (default: 2)")
    add("--steps", type=_steps, metavar="N", help="of each training (default: the config's max_steps)")
    add("--space", type=Path, metavar="FILE", help="what to search, as YAML (default: by trainer)")
    add("--behavior", metavar="NAME", help="the one to tune and score, if there are several")
    add("--workers", metavar="N", help="trials at a time, on Ray (default: one, in this process)")
    add(
        "--ray",
        dest="ray_address",
        metavar="ADDRESS",
        help="the Ray cluster to join (default: start one here)",
    )
    add_run_flags(parser, stopping=False)


def run(arguments: argparse.Namespace) -> None:
    if find_spec("optuna") is None:
        raise ConfigError('A sweep needs Optuna. Install it with: pip install "sparring[sweep]"')
    from sparring.config.load import load_settings
    from sparring.engines.catalog import default_config
    from sparring.tools.sweep.plan import Plan

    overrides = flag_overrides(arguments)
    typed = overrides.pop("checkpoint_settings", {})
    # These are about the sweep's folder. A config's own are meant for training, as is its run_id.
    start = {key: bool(typed.pop(key, False)) for key in ("resume", "load_model", "auto_resume", "force")}
    overrides["checkpoint_settings"] = {"run_id": "sweep"} | typed | dict.fromkeys(start, False)
    settings = load_settings(arguments.config or default_config(arguments.env_path), overrides)
    plan = Plan.of(settings, arguments.behavior, arguments.space, arguments.seeds, arguments.steps)

    # Only now, so that a mistake is reported without waiting for PyTorch.
    from sparring.tools.sweep.session import run_sweep

    print(run_sweep(plan, arguments.minutes, arguments.trials, start))


def _minutes(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a number above 0, got {text!r}")


def _steps(text: str) -> int:
    if (steps := positive_integer(text)) < 10:
        raise argparse.ArgumentTypeError(f"expected 10 or more, one for each score, got {text!r}")
    return steps
