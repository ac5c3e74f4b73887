"""A behavior's metrics, gathered in constant memory between two multiples of `summary_freq`."""

import math
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from time import perf_counter

import numpy as np

from sparring.steps import Aggregation, Array, Stat

REWARD = "Environment/Cumulative Reward"
GROUP_REWARD = "Environment/Group Cumulative Reward"
ELO = "Self-play/ELO"
AGAINST = "Self-play/Points against "  # and a fixed opponent's name
HELD_OUT_LOSS = "Imitation/Held-out Loss"
EPISODE_LENGTH = "Environment/Episode Length"

RECENT_EPISODES = 100  # of which `recent_reward` is the mean

# TensorBoard's usual buckets: each 10% wider than the one before, from 1e-12 to 1e20, on both sides of 0.
_POSITIVE_LIMITS = 1e-12 * 1.1 ** np.arange(774)
BUCKET_LIMITS = np.concatenate([-_POSITIVE_LIMITS[::-1], [0.0], _POSITIVE_LIMITS, [np.finfo(float).max]])

# A NumPy call costs as much as appending dozens of floats, so small additions wait in a list.
_BATCH = 512


@dataclass(slots=True)
class Statistics:
    """The count, sum, spread and range of a stream of numbers."""

    count: int = 0
    total: float = 0.0
    squared_deviation: float = 0.0
    low: float = math.inf
    high: float = -math.inf

    @property
    def mean(self) -> float:
        return self.total / self.count

    @property
    def std(self) -> float:
        """The population's standard deviation."""
        return math.sqrt(self.squared_deviation / self.count)

    def add(self, values: Array) -> None:
        """Merge in [N] float64 values, by Chan's formula: a large mean does not drown a small spread."""
        count = len(values)
        if count == 0:
            return
        with np.errstate(invalid="ignore", over="ignore"):  # A non-finite value shows in the result.
            total = float(values.sum())
            self.squared_deviation += float(np.square(values - total / count).sum())
        if self.count:
            shift = total / count - self.mean
            self.squared_deviation += shift * shift * self.count * count / (self.count + count)
        self.count += count
        self.total += total
        self.low = min(self.low, float(values.min()))
        self.high = max(self.high, float(values.max()))


class Histogram:
    """The finite values of a stream. Bucket `i` counts those up to `BUCKET_LIMITS[i]`."""

    def __init__(self) -> None:
        self.counts = np.zeros(len(BUCKET_LIMITS), np.int64)
        self.statistics = Statistics()

    def add(self, values: Array) -> None:
        finite = values[np.isfinite(values)]
        self.counts += np.bincount(np.searchsorted(BUCKET_LIMITS, finite), minlength=len(self.counts))
        self.statistics.add(finite)


@dataclass(frozen=True, slots=True)
class Aggregate:
    """What a summary says of one tag. `value` is the point on its curve."""

    value: float
    statistics: Statistics
    histogram: Histogram | None


class Accumulator:
    """Collects a tag's values and combines them by its aggregation."""

    def __init__(self, aggregation: Aggregation) -> None:
        self._aggregation = aggregation
        self._waiting: list[float] = []
        self._statistics = Statistics()
        self._histogram = Histogram() if aggregation == Aggregation.HISTOGRAM else None

    def add(self, value: float) -> None:
        if self._aggregation == Aggregation.MOST_RECENT:
            self._waiting.clear()
        self._waiting.append(value)
        if len(self._waiting) >= _BATCH:
            self._absorb_waiting()

    def extend(self, values: Array) -> None:
        """Add every element of an array of any shape."""
        if values.size >= _BATCH:
            self._absorb(values.astype(np.float64).ravel())
            return
        self._waiting += values.ravel().tolist()
        if len(self._waiting) >= _BATCH:
            self._absorb_waiting()

    def aggregate(self) -> Aggregate | None:
        """The result, or None if no value came."""
        self._absorb_waiting()
        statistics = self._statistics
        if statistics.count == 0:
            return None
        value = statistics.total if self._aggregation == Aggregation.SUM else statistics.mean
        return Aggregate(value, statistics, self._histogram)

    def _absorb_waiting(self) -> None:
        self._absorb(np.array(self._waiting, np.float64))
        self._waiting.clear()

    def _absorb(self, values: Array) -> None:
        self._statistics.add(values)
        if self._histogram is not None:
            self._histogram.add(values)


class _ForwardingAccumulator(Accumulator):
    """Also passes each value to `listener`."""

    def __init__(self, aggregation: Aggregation, listener: Callable[[list[float]], None]) -> None:
        super().__init__(aggregation)
        self._listener = listener

    def add(self, value: float) -> None:
        super().add(value)
        self._listener([value])

    def extend(self, values: Array) -> None:
        super().extend(values)
        self._listener(values.astype(np.float64).ravel().tolist())


@dataclass(frozen=True)
class Summary:
    """One behavior's metrics for a period of `summary_freq` steps, as every log is given them."""

    behavior: str
    step: int
    wall_time: float  # Unix seconds
    steps_per_second: float
    training: bool
    metrics: Mapping[str, Aggregate]  # by TensorBoard tag

    @property
    def episodes(self) -> int:
        """How many ended in the period."""
        return self.metrics[REWARD].statistics.count if REWARD in self.metrics else 0


Listener = Callable[[str, Aggregation, list[float]], None]  # Is given every single value, with its tag.


class BehaviorMetrics:
    """How far a behavior is, and what it has reported since its last summary."""

    def __init__(
        self, name: str, *, step: int, max_steps: int, summary_freq: int, listener: Listener | None = None
    ) -> None:
        self.name = name
        self.step = step
        self.max_steps = max_steps
        self.training = True
        self._summary_freq, self._listener = summary_freq, listener
        self._recent_returns: deque[float] = deque(maxlen=RECENT_EPISODES)
        self.start_period()

    @property
    def recent_reward(self) -> float | None:
        """The mean return of the last episodes, or None before the first."""
        returns = self._recent_returns
        return sum(returns) / len(returns) if returns else None

    def add_episodes(self, returns: Array, lengths: Array, group_returns: Array | None) -> None:
        """Record [E] returns and lengths, and the [G] group returns of those agents that were in a group."""
        self._recent_returns.extend(returns[-RECENT_EPISODES:].tolist())
        self._accumulator(REWARD, Aggregation.HISTOGRAM).extend(returns)
        self._accumulator(EPISODE_LENGTH).extend(lengths - 1)  # ML-Agents leaves the first decision out.
        if group_returns is not None:
            self._accumulator(GROUP_REWARD, Aggregation.HISTOGRAM).extend(group_returns)

    def add_metrics(self, metrics: Mapping[str, float | Array]) -> None:
        """Record values by TensorBoard tag."""
        for tag, value in metrics.items():
            if type(value) is float:  # SAC sends a dozen of these at every step.
                self._accumulator(tag).add(value)
            else:
                self._accumulator(tag).extend(np.asarray(value))

    def add_stat(self, stat: Stat) -> None:
        """Record one of the game's statistics."""
        self._accumulator(stat.key, stat.aggregation).add(stat.value)

    def advance(self, step: int, training: bool) -> None:
        """Note how far the behavior is. A summary is due from `next_summary` on."""
        self.step, self.training = step, training

    def summary(self) -> Summary:
        """The period so far. Of several multiples of `summary_freq` crossed at once, the last one labels it."""
        return Summary(
            behavior=self.name,
            step=self.step - self.step % self._summary_freq,
            wall_time=time.time(),
            steps_per_second=(self.step - self._period_step) / max(perf_counter() - self._period_time, 1e-9),
            training=self.training,
            metrics={tag: value for tag, each in self._accumulators.items() if (value := each.aggregate())},
        )

    def start_period(self) -> None:
        """Drop what has been gathered, and gather for the next summary."""
        self.next_summary = (self.step // self._summary_freq + 1) * self._summary_freq
        self._period_step = self.step
        self._period_time = perf_counter()
        self._accumulators: dict[str, Accumulator] = {}

    def _accumulator(self, tag: str, aggregation: Aggregation = Aggregation.AVERAGE) -> Accumulator:
        """The first aggregation that is named for a tag in a period holds for that period."""
        if tag not in self._accumulators:
            listener = self._listener and partial(self._listener, tag, aggregation)
            self._accumulators[tag] = (
                _ForwardingAccumulator(aggregation, listener) if listener else Accumulator(aggregation)
            )
        return self._accumulators[tag]
