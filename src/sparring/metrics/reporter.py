"""Gathering a run's metrics, and writing them to all its logs."""

import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any, Self

from sparring.config.behavior import BehaviorSettings
from sparring.metrics.console import summary_line
from sparring.metrics.logfiles import LogFile, WriteGuard
from sparring.metrics.run_logs import Gauges, Timers, write_timers
from sparring.metrics.summary import BehaviorMetrics, Summary
from sparring.metrics.writers import (
    METRICS_FILE,
    WriterFeed,
    event_file_name,
    first_events,
    summary_event,
    summary_json,
)
from sparring.steps import Array, Stat

if TYPE_CHECKING:
    from sparring.metrics.live import LiveView

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_FRAMES = 0.25


class Reporter:
    """Gathers metrics and writes summaries to the console, TensorBoard and metrics.jsonl.

    A context manager: leaving it stops the live view and writes run_logs/timers.json. With `live`,
    enter it inside `console_logging`, so that log lines scroll above the view. `writers` are those
    of plugins, from `load_writers`.
    """

    def __init__(self, folder: Path, timers: Timers, *, live: bool, writers: Sequence[Any] = ()) -> None:
        self.folder, self.timers = folder, timers
        self._live = live
        self._guard = WriteGuard()
        self._logs: list[LogFile] = []
        self._metrics = self.open_log(folder / METRICS_FILE)
        self._gauges = Gauges()
        self._records: dict[str, BehaviorMetrics] = {}
        self._event_files: dict[str, LogFile] = {}
        self._writers = list(writers)
        self._feeds: dict[str, WriterFeed] = {}
        self._view: LiveView | None = None
        self._next_frame = 0.0
        self._lesson_numbers: dict[str, float] = {}  # by tag
        self._notes: Sequence[str] = ()

    def __enter__(self) -> Self:
        if self._live:
            from sparring.metrics.live import LiveView  # Only a terminal pays for importing rich.

            self._view = LiveView(self.timers)
        return self

    def __exit__(self, *exception: object) -> None:
        if self._view is not None:
            if self._records:
                self._view.draw(self._records.values(), self._notes)
            self._view.close()
        for log in self._logs:
            log.finish()
        path = self.folder / "run_logs" / "timers.json"
        with self._guard.writing(path):
            write_timers(path, self.timers, self._gauges)

    def open_log(self, path: Path) -> LogFile:
        """Open a file that only grows, and from then on flush and finish it with the run's other logs."""
        self._logs.append(LogFile(path, self._guard))
        return self._logs[-1]

    def add_behavior(self, name: str, folder: Path, settings: BehaviorSettings, *, step: int) -> None:
        """Start reporting on a behavior, whose event file goes in `folder`. `step` is above 0 on resume."""
        self._event_files[name] = self.open_log(folder / event_file_name())
        self._event_files[name].append(first_events(step, settings))
        listener = None
        if self._writers:  # They want every single value, which is otherwise not kept.
            feed = self._feeds[name] = WriterFeed(name, settings, self._writers)
            listener = feed.add
        self._records[name] = BehaviorMetrics(
            name,
            step=step,
            max_steps=settings.max_steps,
            summary_freq=settings.summary_freq,
            listener=listener,
        )

    def add_episodes(self, name: str, returns: Array, lengths: Array, group_returns: Array | None) -> None:
        """Record finished episodes.

        Args:
            returns: [E] each agent's own reward, summed over its episode.
            lengths: [E] decisions.
            group_returns: [G] group reward, for those agents that were in a group.
        """
        self._records[name].add_episodes(returns, lengths, group_returns)

    def add_metrics(self, name: str, metrics: Mapping[str, float | Array]) -> None:
        """Record values by TensorBoard tag. In the mean, each element of an array counts as one value."""
        self._records[name].add_metrics(metrics)

    def add_stats(self, stats: Sequence[Stat]) -> None:
        """Record the game's statistics under their behavior, or else under every behavior added so far."""
        for stat in stats:
            for name, record in self._records.items():
                if stat.behavior in (None, name):
                    record.add_stat(stat)

    def show_lessons(self, numbers: Mapping[str, int], notes: Sequence[str]) -> None:
        """Give each parameter's lesson, which every summary repeats, and lines on them for the live view."""
        self._lesson_numbers = {f"Environment/Lesson Number/{name}": each for name, each in numbers.items()}
        self._notes = notes

    def advance(
        self,
        name: str,
        step: int,
        *,
        training: bool,
        callback: Callable[[Summary], Mapping[str, float]] | None = None,
    ) -> None:
        """Note the step count, and write a summary or draw a frame if one is due.

        `callback` is given a summary before it is written, and returns further metrics for it.
        """
        record = self._records[name]
        record.advance(step, training)
        if step >= record.next_summary:
            record.add_metrics(self._lesson_numbers)
            if callback is not None:
                record.add_metrics(callback(record.summary()))
            self._write(record.summary())
            record.start_period()
        if self._view is not None and perf_counter() >= self._next_frame:
            self._view.draw(self._records.values(), self._notes)
            self._next_frame = perf_counter() + _SECONDS_BETWEEN_FRAMES

    def recent_reward(self, name: str) -> float | None:
        """The mean return of the last 100 episodes, or None before the first."""
        return self._records[name].recent_reward

    def flush(self) -> None:
        """Write what could not be written before, or has been deleted since."""
        for log in self._logs:
            log.flush()

    def _write(self, summary: Summary) -> None:
        self._event_files[summary.behavior].append(summary_event(summary))
        self._metrics.append(summary_json(summary))
        self._gauges.add(summary)
        logger.info("%s", summary_line(summary, self.timers.elapsed))
        if feed := self._feeds.get(summary.behavior):
            feed.write(summary)
