"""Where the time goes."""

from collections import defaultdict
from collections.abc import Mapping
from time import perf_counter


class Timers:
    """A stopwatch whose laps are credited to named stages, so that the stages never overlap."""

    def __init__(self) -> None:
        self._started = self._last_lap = perf_counter()
        self._seconds: defaultdict[str, float] = defaultdict(float)
        self._counts: defaultdict[str, int] = defaultdict(int)

    def lap(self, name: str) -> None:
        """Credit the time since the previous lap, or since creation, to `name`."""
        now = perf_counter()
        self._seconds[name] += now - self._last_lap
        self._counts[name] += 1
        self._last_lap = now

    @property
    def seconds(self) -> Mapping[str, float]:
        """Seconds by stage, in order of first appearance."""
        return dict(self._seconds)

    @property
    def counts(self) -> Mapping[str, int]:
        """Laps by stage."""
        return dict(self._counts)

    @property
    def elapsed(self) -> float:
        """Seconds since creation, the lap under way included."""
        return perf_counter() - self._started
