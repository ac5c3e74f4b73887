"""The live view: progress, redrawn below the scrolling log lines."""

import logging
import sys
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from time import perf_counter

from rich.console import Console
from rich.live import Live

from sparring.metrics.console import PACKAGE_LOGGER
from sparring.metrics.frame import Frame, Trend
from sparring.metrics.summary import BehaviorRecord
from sparring.metrics.timers import Timers


class LiveView:
    """Takes over standard output until closed. It has no thread: it draws only when told to."""

    def __init__(self, timers: Timers) -> None:
        self._timers = timers
        self._trends: dict[str, Trend] = {}
        terminal = sys.stdout
        # What a game prints passes through this console, and must come out as it went in.
        console = Console(file=terminal, markup=False, emoji=False, highlight=False, soft_wrap=True)
        self._live = Live(console=console, auto_refresh=False, redirect_stderr=sys.stderr.isatty())
        self._undo = ExitStack()
        self._undo.callback(self._live.stop)
        with suppress(OSError):
            self._live.start()
            console.show_cursor()  # A killed process could not bring it back.
        # rich has replaced sys.stdout with a stream that prints above the view. Log lines must use it too.
        for handler in logging.getLogger(PACKAGE_LOGGER).handlers:
            if isinstance(handler, logging.StreamHandler) and handler.stream is terminal:
                handler.stream = sys.stdout
                self._undo.callback(setattr, handler, "stream", terminal)

    def draw(self, records: Iterable[BehaviorRecord], notes: Sequence[str] = ()) -> None:
        if not self._live.is_started:
            return
        now = perf_counter()
        rows = [(record, self._trends.setdefault(record.name, Trend())) for record in records]
        for record, trend in rows:
            trend.add(now, record.step, record.recent_reward)
        try:
            self._live.update(Frame(rows, self._timers.seconds, notes), refresh=True)
        except OSError:  # The terminal is gone, as when a connection drops.
            self.close()

    def close(self) -> None:
        """Give standard output back, leaving the last frame on the screen."""
        with suppress(OSError):
            self._undo.close()
