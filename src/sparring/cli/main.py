"""The `sparring` and `mlagents-learn` commands. Until Ctrl-C is caught, they use only what Python has loaded."""

import io
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import FrameType

_INTERRUPTED = 130


def main(arguments: "Sequence[str] | None" = None) -> int:
    """Run `sparring`, and return its exit status."""
    try:
        return _run(arguments, trains=False)
    except KeyboardInterrupt:
        return _INTERRUPTED


def mlagents_learn(arguments: "Sequence[str] | None" = None) -> int:
    """Run `mlagents-learn`, which is `sparring train` under the name that scripts and tutorials use."""
    try:
        return _run(arguments, trains=True)
    except KeyboardInterrupt:
        return _INTERRUPTED


def _run(arguments: "Sequence[str] | None", *, trains: bool) -> int:
    import signal

    # An ignored signal stays so, and a caller's own handler too.
    handling = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    try:
        if handling:
            signal.signal(signal.SIGINT, _interrupt)
    except ValueError:  # Only the main thread may.
        handling = False
    try:
        from sparring.cli.commands import run_mlagents_learn, run_sparring
        from sparring.terminal import unfailing_streams

        if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.closed:
            sys.stdout.reconfigure(errors="backslashreplace")  # As standard error has it.
        with unfailing_streams(stdout=False):
            return (run_mlagents_learn if trains else run_sparring)(arguments)
    finally:
        if handling:
            signal.signal(signal.SIGINT, signal.default_int_handler)


def _interrupt(number: int, frame: "FrameType | None") -> None:
    """A run that has something to save installs a handler of its own."""
    while frame is not None and frame.f_code is not _run.__code__:
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            # In mid-import, libraries swallow the exception, turn it into another, or abort.
            os._exit(_INTERRUPTED)
        frame = frame.f_back
    raise KeyboardInterrupt
