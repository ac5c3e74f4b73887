"""Stopping a run between updates, so that what is saved is whole."""

import ctypes
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Self

# SIGBREAK is Ctrl-Break on Windows. SIGHUP is a terminal being closed.
SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGBREAK", "SIGHUP") if hasattr(signal, name)
]
_CONSOLE_CLOSED = 2  # Windows' CTRL_CLOSE_EVENT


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
                if (
                    signal.getsignal(number) != signal.SIG_IGN
                ):  # One that is ignored, as under nohup, stays so.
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
        self._held = True

    def release(self) -> None:
        self._held = False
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
