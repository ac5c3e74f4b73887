"""The values of one tag between two summaries, in constant memory."""

import math
from dataclasses import dataclass

import numpy as np

from sparring.steps import Aggregation, Array

# TensorBoard's usual buckets: each 10% wider than the one before, from 1e-12 to 1e20, on both sides of 0.
_POSITIVE_LIMITS = 1e-12 * 1.1 ** np.arange(774)
BUCKET_LIMITS = np.concatenate([-_POSITIVE_LIMITS[::-1], [0.0], _POSITIVE_LIMITS, [np.finfo(float).max]])

# A NumPy call costs as much as appending dozens of floats, so small additions wait in a list.
_BATCH = 512


@dataclass(slots=True)
class Moments:
    """Enough of a stream of numbers to give its mean, spread and range."""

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
        self.moments = Moments()

    def add(self, values: Array) -> None:
        finite = values[np.isfinite(values)]
        self.counts += np.bincount(np.searchsorted(BUCKET_LIMITS, finite), minlength=len(self.counts))
        self.moments.add(finite)


@dataclass(frozen=True, slots=True)
class Figure:
    """What a summary says of one tag. `value` is the point on its curve."""

    value: float
    moments: Moments
    histogram: Histogram | None


class Tally:
    """Collects a tag's values and combines them by its aggregation."""

    def __init__(self, aggregation: Aggregation) -> None:
        self._aggregation = aggregation
        self._waiting: list[float] = []
        self._moments = Moments()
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

    def figure(self) -> Figure | None:
        """The result, or None if no value came."""
        self._absorb_waiting()
        moments = self._moments
        if moments.count == 0:
            return None
        value = moments.total if self._aggregation == Aggregation.SUM else moments.mean
        return Figure(value, moments, self._histogram)

    def _absorb_waiting(self) -> None:
        self._absorb(np.array(self._waiting, np.float64))
        self._waiting.clear()

    def _absorb(self, values: Array) -> None:
        self._moments.add(values)
        if self._histogram is not None:
            self._histogram.add(values)
