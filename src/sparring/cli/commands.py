"""Reading the command line, running the command, and reporting its failure.

A command is two functions. One adds its arguments. The other runs it, has its help as a docstring, and imports
what it needs itself, so that `--help` waits for neither PyTorch nor NumPy.
"""

import argparse
import sys
from collections.abc import Sequence
from contextlib import nullcontext

from sparring.cli import files, opponents, playing, training
from sparring.config.flags import add_run_flags
from sparring.errors import SparringError
from sparring.terminal import unfailing_streams
from sparring.version import __version__

_COMMANDS = {
    "train": (training.add_train_arguments, training.run_train),
    "imitate": (training.add_imitate_arguments, training.run_imitate),
    "sweep": (training.add_sweep_arguments, training.run_sweep),
    "check": (add_run_flags, training.run_check),
    "schema": (training.add_schema_arguments, training.run_schema),
    "doctor": (training.add_doctor_arguments, training.run_doctor),
    "eval": (playing.add_eval_arguments, playing.run_eval),
    "tournament": (opponents.add_tournament_arguments, opponents.run_tournament),
    "tiers": (opponents.add_tiers_arguments, opponents.run_tiers),
    "distill": (opponents.add_distill_arguments, opponents.run_distill),
    "report": (files.add_report_arguments, files.run_report),
    "watch": (playing.add_watch_arguments, playing.run_watch),
    "export": (files.add_export_arguments, files.run_export),
    "record": (playing.add_record_arguments, playing.run_record),
    "inspect": (files.add_inspect_arguments, files.run_inspect),
}


def build_parser() -> argparse.ArgumentParser:
    """The parser of `sparring`, with a subparser for each command."""
    parser = argparse.ArgumentParser(
        prog="sparring", description="Train agents for Unity games, Gymnasium and PettingZoo."
    )
    parser.add_argument("--version", action="version", version=f"sparring {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, (add_arguments, run) in _COMMANDS.items():
        command = commands.add_parser(name, help=run.__doc__, description=run.__doc__)
        add_arguments(command)
        command.set_defaults(command=run)
    return parser


def run_sparring(arguments: Sequence[str] | None) -> int:
    return _execute(build_parser().parse_args(arguments))


def run_mlagents_learn(arguments: Sequence[str] | None) -> int:
    add_arguments, run = _COMMANDS["train"]
    parser = argparse.ArgumentParser(
        prog="mlagents-learn", description=f"Sparring {__version__}. {run.__doc__}"
    )
    add_arguments(parser)
    parser.set_defaults(command=run)
    return _execute(parser.parse_args(arguments))


def _execute(namespace: argparse.Namespace) -> int:
    from sparring.metrics.console import console_logging, printable
    from sparring.ram import explaining_shortage

    debug = bool(getattr(namespace, "debug", False))
    # Training logs to standard output, as ML-Agents does. The other commands keep it for their result.
    trains = namespace.command in (training.run_train, training.run_imitate)
    try:
        with (
            unfailing_streams() if trains else nullcontext(),
            console_logging(debug=debug, stream=sys.stdout if trains else sys.stderr),
            explaining_shortage(),
        ):
            namespace.command(namespace)
        sys.stdout.flush()  # A result that cannot be written is a failure.
    except (SparringError, OSError) as error:
        if debug:
            raise
        print("[ERROR]", "\n".join(map(printable, str(error).expandtabs().splitlines())), file=sys.stderr)
        return error.exit_status if isinstance(error, SparringError) else 1
    return 0
