"""The commands that train, and those that prepare a training's configuration."""

import argparse
import gc
import sys
from contextlib import redirect_stdout
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from sparring.cli.arguments import add_json, add_output, positive_integer, positive_number, say
from sparring.config.flags import add_game_flags, add_run_flags, flag_overrides
from sparring.errors import ConfigError, SparringError

_IMITATION_DEFAULTS = {
    "default_settings": {
        "max_steps": 5_000_000,
        "hyperparameters": {"batch_size": 128, "learning_rate": 1e-3},
        "network_settings": {"normalize": True},
    }
}


def add_train_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_flags(parser)
    parser.add_argument(
        "--seeds",
        type=positive_integer,
        metavar="N",
        help="train N times, with the seeds from --seed (default: 1) on, each into RUN_ID/seed<seed>",
    )
    # --seeds would make these prefixes of --seed ambiguous.
    parser.add_argument("--s", "--se", "--see", dest="seed", help=argparse.SUPPRESS)


def run_train(arguments: argparse.Namespace) -> None:
    """Train agents, and export each behavior as an ONNX model."""
    from sparring.ram import without_collections

    fresh = (
        "torch" not in sys.modules
    )  # Then no code of the user's has run, whose objects may need finalising.
    with without_collections():
        from sparring.run import run_training
        from sparring.training.configure import run_settings, settings_by_seed

        if fresh:
            gc.freeze()  # No later search looks at the libraries, of which the one at exit would take half a second.

    defaults = None if arguments.config else _default_config(arguments)
    asked = arguments.config, defaults, flag_overrides(arguments)
    for settings in settings_by_seed(*asked, arguments.seeds) if arguments.seeds else [run_settings(*asked)]:
        if run_training(settings, live=sys.stdout.isatty()).interrupted:
            break


def add_imitate_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "demos", type=Path, help="learn from this .demo file or Godot's .json, or from all in this folder"
    )
    parser.add_argument(
        "--behavior",
        metavar="NAME",
        help="give the behavior this name (default: the config's only one, or the recording's)",
    )
    parser.add_argument(
        "--pairing",
        type=str.lower,
        choices=["auto", "next", "same"],
        default="auto",
        help="say which record holds the action taken after an observation (default: auto, which detects it)",
    )
    add_run_flags(parser, stopping=False)


def run_imitate(arguments: argparse.Namespace) -> None:
    """Train and export a policy from recordings alone. Only a Godot game is started, to ask for its spaces."""
    from sparring.demos.load import load_demonstrations
    from sparring.training.configure import run_settings
    from sparring.training.imitating import declared_behavior, run_imitation

    defaults = None if arguments.config else _default_config(arguments) or _IMITATION_DEFAULTS
    # Training may go on from here with the same settings. Auto would shorten max_steps for its own learner.
    settings = run_settings(arguments.config, defaults, flag_overrides(arguments), preset="tuned")
    order = settings.env_settings.float_image_order
    name, live = declared_behavior(settings, arguments.demos, arguments.behavior)
    demonstrations = load_demonstrations(
        arguments.demos, live=live, pairing=arguments.pairing, float_image_order=order
    )
    may_choose = not arguments.config or settings.preset == "auto"
    run_imitation(demonstrations, settings, name, may_choose=may_choose)


def add_sweep_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("sweep").add_argument
    add(
        "--minutes",
        type=positive_number,
        default=60,
        metavar="X",
        help="search for this long, counted over all resumes (default: 60)",
    )
    add("--trials", type=positive_integer, metavar="N", help="stop after N trials, if that comes sooner")
    add(
        "--seeds",
        type=positive_integer,
        default=2,
        metavar="N",
        help="train each trial with N seeds (default: 2)",
    )
    add(
        "--steps",
        type=_steps,
        metavar="N",
        help="train each seed for N steps (default: the config's max_steps)",
    )
    add(
        "--space",
        type=Path,
        metavar="FILE",
        help="search the ranges in this YAML file (default: the algorithm's own)",
    )
    add("--behavior", metavar="NAME", help="tune and score this behavior, if the game has several")
    add("--workers", metavar="N", help="run N trials at a time on Ray (default: one, in this process)")
    add(
        "--ray", dest="ray_address", metavar="ADDRESS", help="join this Ray cluster (default: start one here)"
    )
    add_run_flags(parser, stopping=False)


def run_sweep(arguments: argparse.Namespace) -> None:
    """Search for hyperparameters within a time budget, and write the best as a config."""
    if find_spec("optuna") is None:
        raise ConfigError('A sweep needs Optuna. Install it with: pip install "sparring[sweep]"')
    from sparring.tools.sweep.session import sweep

    best = sweep(
        arguments.config,
        flag_overrides(arguments),
        behavior=arguments.behavior,
        space=arguments.space,
        seeds=arguments.seeds,
        steps=arguments.steps,
        minutes=arguments.minutes,
        trials=arguments.trials,
    )
    print(best)


def _steps(text: str) -> int:
    if (steps := positive_integer(text)) < 10:
        raise argparse.ArgumentTypeError(f"expected 10 or more, one for each score, got {text!r}")
    return steps


def run_check(arguments: argparse.Namespace) -> None:
    """Check a configuration, and print the settings that it resolves to."""
    from sparring.config.load import settings_yaml
    from sparring.training.configure import completed_settings

    defaults = None if arguments.config else _default_config(arguments)
    settings = completed_settings(arguments.config, defaults, flag_overrides(arguments), runnable=False)
    # As bytes: redirected into a file, the text must be UTF-8 whatever the console's encoding.
    sys.stdout.buffer.write(settings_yaml(settings).encode())


def add_schema_arguments(parser: argparse.ArgumentParser) -> None:
    add_output(parser, "FILE", "write the schema to this file instead of printing it")


def run_schema(arguments: argparse.Namespace) -> None:
    """Print the JSON Schema of a configuration, with which editors complete and check its keys."""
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


def add_doctor_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "config", nargs="?", type=Path, help="examine the game with the YAML file that you would train with"
    )
    add_json(parser)
    add_output(
        parser,
        "FILE",
        "write the starting config to this new file (default: starting-config.yaml, numbered if that exists)",
    )
    parser.add_argument(
        "--seconds",
        type=positive_integer,
        default=45,
        metavar="N",
        help="play for at most this long (default: 45)",
    )
    add_game_flags(parser)


def run_doctor(arguments: argparse.Namespace) -> None:
    """Say why an agent would not learn a game, and write a config to start with."""
    from sparring.tools.doctor.examine import examine
    from sparring.tools.doctor.starter import check_output, write_config
    from sparring.training.configure import completed_settings

    check_output(arguments.output)
    defaults = None if arguments.config else _default_config(arguments)
    settings = completed_settings(arguments.config, defaults, flag_overrides(arguments))
    with redirect_stdout(sys.stderr):  # What a Python game prints is not part of the result.
        diagnosis = examine(settings, arguments.seconds, keep_settings=arguments.config is not None)
    path = None
    try:
        path = write_config(diagnosis.config, arguments.output)
    finally:  # A folder that cannot be written to must not cost the findings.
        for line in [diagnosis.as_json(path)] if arguments.json else diagnosis.lines(path):
            say(line)
    if faults := diagnosis.faults:
        codes = dict.fromkeys(fault.code for fault in faults)
        raise SparringError(f"Likely to stop learning: {', '.join(codes)}.")


def _default_config(arguments: argparse.Namespace) -> dict[str, Any] | None:
    """What the game named by --env is trained with when there is no config file."""
    from sparring.engines.catalog import as_engine

    return as_engine(arguments.env_path).default_config()
