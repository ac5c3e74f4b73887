"""Standard streams that are closed, or that nobody reads any more. Only the standard library is imported here."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO

_STANDARD = 0, 1, 2


@contextmanager
def unfailing_streams(*, stdout: bool = True) -> Iterator[None]:
    """Within this, the streams exist and printing cannot fail. `stdout` is false where that carries a result."""
    # The next file to be opened, such as a checkpoint, would take a closed stream's number and get its output.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) in _STANDARD:
        os.set_inheritable(descriptor, True)
    with ExitStack() as stack:
        nowhere = stack.enter_context(open(descriptor, "w", encoding="utf-8"))  # noqa: PTH123
        out, error = (
            nowhere if each is None or getattr(each, "closed", False) else each
            for each in (sys.stdout, sys.stderr)
        )
        for stream in (out, error):
            stack.callback(_discard_unwritten, stream, descriptor)
        stack.enter_context(redirect_stdout(_Unfailing(out) if stdout else out))  # type: ignore[type-var]
        stack.enter_context(redirect_stderr(_Unfailing(error)))  # type: ignore[type-var]
        yield


class _Unfailing:
    """With nobody left to read, as after `| head`, there is nobody to tell either."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with suppress(OSError, ValueError):  # The latter is a closed file, or text that its encoding lacks.
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with suppress(OSError, ValueError):
            self._stream.flush()


def _discard_unwritten(stream: TextIO, nowhere: int) -> None:
    """Python flushes the streams as it exits, and would turn a closed pipe into exit status 120."""
    try:
        stream.flush()
    except (OSError, ValueError):
        with suppress(OSError, ValueError):
            os.dup2(nowhere, stream.fileno())
