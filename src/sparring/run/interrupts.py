"""Stopping a run between updates, so that what is saved is whole."""

import signal
import threading
from types import FrameType
from typing import Any, Self

# SIGBREAK is Ctrl-Break on Windows. SIGHUP is a terminal being closed.
SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGBREAK", "SIGHUP") if hasattr(signal, name)
]


class Interrupts:
    """A context in which Ctrl-C and SIGTERM raise KeyboardInterrupt, but only while that is safe.

    A signal that comes between `hold` and `release` takes effect at `release`. A second one does not wait.
    """

    def __init__(self) -> None:
        self._held = self._pending = False
        self._earlier: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # No other may handle signals.
            # A signal that is ignored, as under nohup, stays so.
            heeded = [number for number in SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
            self._earlier = {number: signal.signal(number, self._handle) for number in heeded}
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._earlier.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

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
