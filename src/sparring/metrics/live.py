"""The live view: progress, redrawn below the scrolling log lines to fit the terminal's width and encoding."""

import logging
import math
import sys
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from time import perf_counter
from typing import NamedTuple

import numpy as np
from rich.cells import cell_len, set_cell_size
from rich.console import Console, ConsoleOptions, RenderResult
from rich.live import Live
from rich.text import Text

from sparring.metrics.console import PACKAGE_LOGGER, printable
from sparring.metrics.run_logs import Timers
from sparring.metrics.summary import BehaviorMetrics

_MAX_WIDTH = 100
_MIN_BAR_WIDTH = 5
_SPARKLINE_WIDTH = 24
_SPEED_SAMPLES = 120  # Half a minute or more, to span the pauses in which the trainer learns.


class _Glyphs(NamedTuple):
    done: str
    to_do: str
    levels: str


_UNICODE = _Glyphs("━", "─", "▁▂▃▄▅▆▇█")
_ASCII = _Glyphs("#", "-", "_.:=+*#")


class LiveView:
    """Draws progress on standard output, which it takes over until closed. It has no thread of its own."""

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

    def draw(self, records: Iterable[BehaviorMetrics], notes: Sequence[str] = ()) -> None:
        """Replace the frame on the screen."""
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


class Trend:
    """A behavior's recent speed, and its reward from the first frame to now, in constant memory."""

    def __init__(self) -> None:
        self._steps: deque[tuple[float, int]] = deque(maxlen=_SPEED_SAMPLES)
        self._rewards: list[float] = []  # every `_stride`-th sample, then the newest
        self._stride = 1
        self._samples = 0

    def add(self, now: float, step: int, reward: float | None) -> None:
        """Take in a sample, made at `now` seconds."""
        self._steps.append((now, step))
        if reward is None or not math.isfinite(reward):
            return
        if (self._samples - 1) % self._stride:
            self._rewards.pop()  # It was kept only for being the newest.
        self._rewards.append(reward)
        self._samples += 1
        if len(self._rewards) > 4 * _SPARKLINE_WIDTH and (self._samples - 1) % self._stride == 0:
            self._rewards = self._rewards[::2]
            self._stride *= 2

    @property
    def steps_per_second(self) -> float:
        (first_time, first_step), (last_time, last_step) = self._steps[0], self._steps[-1]
        return (last_step - first_step) / (last_time - first_time) if last_time > first_time else 0.0

    def sparkline(self, width: int, levels: str) -> str:
        """At most `width` characters of `levels`, from the lowest reward shown to the highest."""
        count = min(width, len(self._rewards))
        if count < 2:
            return ""
        rewards = np.take(self._rewards, np.linspace(0, len(self._rewards) - 1, count).round().astype(int))
        heights = (rewards - rewards.min()) / (np.ptp(rewards) or 1.0)
        return "".join(levels[round(height * (len(levels) - 1))] for height in heights.tolist())


@dataclass(frozen=True)
class Frame:
    """Two lines a behavior, any notes, and one line for the time, for rich to draw."""

    rows: Sequence[tuple[BehaviorMetrics, Trend]]
    seconds: Mapping[str, float]
    notes: Sequence[str] = ()

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        # Old Windows consoles wrap a line that touches the last column.
        width = min(options.max_width - 1, _MAX_WIDTH)
        glyphs = _ASCII if options.ascii_only or options.legacy_windows else _UNICODE
        lines = []
        for record, trend in self.rows:
            name = printable(record.name, options.encoding)
            lines += [_progress_line(name, record, width, glyphs), _reward_line(record, trend, width, glyphs)]
        lines += [Text(printable(note, options.encoding)) for note in self.notes]
        for line in [*lines, _time_line(self.seconds, width)]:
            line.truncate(width, overflow="crop")
            yield line


def _progress_line(name: str, record: BehaviorMetrics, width: int, glyphs: _Glyphs) -> Text:
    if cell_len(name) > width // 3:
        name = set_cell_size(name, max(width // 3 - 2, 1)) + ".."
    share = min(record.step / max(record.max_steps, 1), 1.0)
    room = width - cell_len(name) - 1
    count = f" {int(100 * share):3}%  {record.step:,}/{record.max_steps:,} steps"
    if room - len(count) < _MIN_BAR_WIDTH:
        count = f" {int(100 * share):3}%  {record.step:,}"
    bar_width = max(room - len(count), 0)
    done = int(share * bar_width)
    bar = (glyphs.done * done, "green"), (glyphs.to_do * (bar_width - done), "dim")
    return Text.assemble((name, "bold"), " ", *bar, count)


def _reward_line(record: BehaviorMetrics, trend: Trend, width: int, glyphs: _Glyphs) -> Text:
    reward, speed = record.recent_reward, trend.steps_per_second
    head = "  no episode yet" if reward is None else f"  reward {reward:.3f}"
    tail = [f"{speed:,.0f} steps/s"] if speed else []
    if not record.training:
        tail.append("not training")
    elif speed and record.step < record.max_steps:
        tail.append(f"{_duration((record.max_steps - record.step) / speed)} left")
    figures = _fit(tail, "  ", width - len(head) - 2)
    sparkline = trend.sparkline(min(_SPARKLINE_WIDTH, width - len(head) - len(figures) - 3), glyphs.levels)
    return Text.assemble(head, (f" {sparkline}".rstrip(), "cyan"), f"  {figures}".rstrip())


def _time_line(seconds: Mapping[str, float], width: int) -> Text:
    total = sum(seconds.values())
    stages = sorted(seconds, key=seconds.__getitem__, reverse=True)
    shares = [f"{stage} {seconds[stage] / total:.0%}" for stage in stages if seconds[stage] > total / 200]
    return Text(f"Time: {_fit(shares, ', ', width - len('Time: '))}", "dim")


def _fit(parts: list[str], separator: str, width: int) -> str:
    """Join as many of the first parts as fit. Half a number would mislead."""
    while parts and len(separator.join(parts)) > width:
        parts = parts[:-1]
    return separator.join(parts)


def _duration(seconds: float) -> str:
    minutes, seconds = divmod(math.ceil(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h {minutes:02}m" if hours else f"{minutes}m {seconds:02}s"
