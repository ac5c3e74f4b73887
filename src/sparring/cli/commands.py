"""Reading the command line, running the command, and reporting its failure."""

import argparse
import sys
from collections.abc import Sequence
from contextlib import nullcontext

from sparring.cli import (
    check,
    doctor,
    evaluate,
    export,
    imitate,
    inspect,
    record,
    report,
    schema,
    sweep,
    train,
    watch,
)
from sparring.errors import SparringError
from sparring.streams import unfailing_streams
from sparring.version import __version__

_COMMANDS = {
    "train": train,
    "imitate": imitate,
    "sweep": sweep,
    "check": check,
    "schema": schema,
    "doctor": doctor,
    "eval": evaluate,
    "report": report,
    "watch": watch,
    "export": export,
    "record": record,
    "inspect": inspect,
}


def run_sparring(arguments: Sequence[str] | None) -> int:
    parser = argparse.ArgumentParser(
        prog="sparring", description="Train agents for Unity games, Gymnasium and PettingZoo."
    )
    parser.add_argument("--version", action="version", version=f"sparring {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, module in _COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(command=module)
    return _execute(parser.parse_args(arguments))


def run_mlagents_learn(arguments: Sequence[str] | None) -> int:
    parser = argparse.ArgumentParser(
        prog="mlagents-learn", description=f"Sparring {__version__}. {train.__doc__}"
    )
    train.add_arguments(parser)
    parser.set_defaults(command=train)
    return _execute(parser.parse_args(arguments))


def _execute(namespace: argparse.Namespace) -> int:
    from sparring.metrics.console import console_logging, printable
    from sparring.ram import explaining_shortage

    debug = bool(getattr(namespace, "debug", False))
    # Training logs to standard output, as ML-Agents does. The other commands keep it for their result.
    trains = namespace.command in (train, imitate)
    try:
        with (
            unfailing_streams() if trains else nullcontext(),
            console_logging(debug=debug, stream=sys.stdout if trains else sys.stderr),
            explaining_shortage(),
        ):
            namespace.command.run(namespace)
        sys.stdout.flush()  # A result that cannot be written is a failure.
    except (SparringError, OSError) as error:
        if debug:
            raise
        print("[ERROR]", "\n".join(map(printable, str(error).expandtabs().splitlines())), file=sys.stderr)
        return error.exit_status if isinstance(error, SparringError) else 1
    return 0
