"""Surviving what happens to the terminal: Ctrl-C, a closed window, and streams that nobody reads any more.

Only the standard library is imported here, since every command does so first.
"""

import ctypes
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from types import FrameType
from typing import Any, Self, TextIO

# SIGBREAK is Ctrl-Break on Windows. SIGHUP is a terminal being closed.
SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGBREAK", "SIGHUP") if hasattr(signal, name)
]
_CONSOLE_CLOSED = 2  # Windows' CTRL_CLOSE_EVENT
_STANDARD_STREAMS = 0, 1, 2


class Interrupts:
    """A context in which Ctrl-C and SIGTERM raise KeyboardInterrupt, but only while that is safe.

    A signal that comes between `hold` and `release` takes effect at `release`. A second one does not wait.
    """

    def __init__(self) -> None:
        self._held = self._pending = False
        self._undo = ExitStack()

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # No other may handle signals.
            for number in SIGNALS:
                if signal.getsignal(number) != signal.SIG_IGN:  # An ignored one, as under nohup, stays so.
                    earlier = signal.signal(number, self._handle)
                    self._undo.callback(signal.signal, number, signal.SIG_DFL if earlier is None else earlier)
            self._undo.enter_context(_delayed_console_closing())
        return self

    def __exit__(self, *exception: object) -> None:
        self._undo.close()

    @property
    def pending(self) -> bool:
        """Whether a signal is waiting for `release`."""
        return self._pending

    def hold(self) -> None:
        """Make a signal wait, so that what is saved is whole."""
        self._held = True

    def release(self) -> None:
        """Let a signal interrupt, at once if one has waited."""
        self._held = False
        self.raise_if_pending()

    def raise_if_pending(self) -> None:
        """Let a signal that has waited interrupt. Later ones still wait."""
        if self._pending:
            self._interrupt()

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if self._held and not self._pending:
            self._pending = True
        else:
            self._interrupt()

    def _interrupt(self) -> None:
        self._held, self._pending = True, False  # Saving comes next.
        raise KeyboardInterrupt


@contextmanager
def _delayed_console_closing() -> Iterator[None]:
    """Windows ends a process as soon as its handler of a closed console returns, or after about 5 seconds.

    This handler interrupts the run, and returns only when the context has been left.
    """
    if sys.platform != "win32":
        yield
        return
    left = threading.Event()

    @ctypes.WINFUNCTYPE(ctypes.c_int, ctypes.c_ulong)
    def handle(event: int) -> bool:
        if event == _CONSOLE_CLOSED:
            signal.raise_signal(signal.SIGBREAK)
            left.wait()
        return event == _CONSOLE_CLOSED

    ctypes.windll.kernel32.SetConsoleCtrlHandler(handle, True)
    try:
        yield
    finally:
        left.set()
        ctypes.windll.kernel32.SetConsoleCtrlHandler(handle, False)


@contextmanager
def unfailing_streams(*, stdout: bool = True) -> Iterator[None]:
    """Within this, the streams exist and printing cannot fail. `stdout` is false where that carries a result."""
    # The next file to be opened, such as a checkpoint, would take a closed stream's number and get its output.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) in _STANDARD_STREAMS:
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
    """A stream that drops what it cannot write, as when nobody is left to read after `| head`."""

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
    """Point a broken stream at `nowhere`, or Python's last flush would turn it into exit status 120."""
    try:
        stream.flush()
    except (OSError, ValueError):
        with suppress(OSError, ValueError):
            os.dup2(nowhere, stream.fileno())
