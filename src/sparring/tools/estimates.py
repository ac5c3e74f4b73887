"""Means and shares of points, with 95% confidence intervals."""

import math
from dataclasses import dataclass

import numpy as np

from sparring.steps import Array

_CONFIDENCE = 0.95
_RESAMPLES = 999
_MOST_FOR_BCA = 5_000  # Its cost grows with the square of the number of samples.
_VALUES_AT_ONCE = 2**20  # Bounds the bootstrap's memory.

Interval = tuple[float, float]


@dataclass(frozen=True)
class Estimate:
    """A mean. It has no interval if it rests on one sample."""

    mean: float
    interval: Interval | None

    def differs_from(self, value: float) -> bool:
        return self.interval is not None and not self.interval[0] <= value <= self.interval[1]

    def scaled(self, factor: float) -> "Estimate":
        ends = sorted(factor * end for end in self.interval or ())
        return Estimate(factor * self.mean, (ends[0], ends[1]) if ends else None)

    def describe(self, style: str = ".3f") -> str:
        """With its interval. `style` is a format for each number."""
        interval = " (95% interval {:{s}} to {:{s}})".format(*self.interval, s=style) if self.interval else ""
        return f"{self.mean:{style}}{interval}"


@dataclass(frozen=True)
class Tally:
    """Matches, as the model saw them."""

    wins: int
    draws: int
    losses: int

    @property
    def points(self) -> Estimate:
        """The share of the points, a draw being half of one."""
        return share_of_points(self.wins, self.draws, self.losses)

    @property
    def reversed(self) -> "Tally":
        """As the opponent saw them."""
        return Tally(self.losses, self.draws, self.wins)

    def describe(self) -> str:
        return f"{self.wins} won, {self.draws} drawn, {self.losses} lost"


def mean_interval(samples: Array) -> Interval | None:
    """Student's interval of [N] independent samples, widened to hold the bootstrap's.

    Rewards are rarely normal: a good policy has many full scores and a few failures, and Student's
    interval alone then misses the truth far more often than one time in twenty.
    """
    from scipy import stats  # It takes most of a second, which `sparring.train` should not wait for.

    count, mean = len(samples), samples.mean()
    if count < 2:
        return None
    if math.isclose(samples.min(), samples.max()):
        return float(samples.min()), float(samples.max())
    low, high = stats.t.interval(_CONFIDENCE, count - 1, mean, samples.std(ddof=1) / math.sqrt(count))
    bootstrap = stats.bootstrap(
        (samples,),
        np.mean,
        confidence_level=_CONFIDENCE,
        method="BCa" if count <= _MOST_FOR_BCA else "percentile",
        n_resamples=_RESAMPLES,
        batch=_VALUES_AT_ONCE // count + 1,
        random_state=np.random.default_rng(0),
    ).confidence_interval
    return float(min(low, bootstrap.low)), float(max(high, bootstrap.high))


def share_of_points(wins: int, draws: int, losses: int) -> Estimate:
    """The mean result of some matches, a draw being half a point. Without draws its interval is exact."""
    from scipy import stats

    results = np.repeat([1, 0.5, 0], [wins, draws, losses])
    if not len(results):
        return Estimate(0.5, None)
    share = float(results.mean())
    if not draws:
        low, high = stats.binomtest(wins, len(results)).proportion_ci(_CONFIDENCE)
        return Estimate(share, (float(low), float(high)))
    interval = widened(Estimate(share, mean_interval(results)), len(results), (0, 1)).interval
    return Estimate(share, interval and (max(interval[0], 0.0), min(interval[1], 1.0)))


def difference(first: Estimate, second: Estimate) -> Estimate:
    """`first - second`, of independent estimates. Their margins add in squares, each on the side that matters."""
    gap = first.mean - second.mean
    if first.interval is None or second.interval is None:
        return Estimate(gap, None)
    below = math.hypot(first.mean - first.interval[0], second.interval[1] - second.mean)
    above = math.hypot(first.interval[1] - first.mean, second.mean - second.interval[0])
    return Estimate(gap, (gap - below, gap + above))


def mean_of(estimates: list[Estimate]) -> Estimate:
    """The mean of independent estimates. Their margins add in squares."""
    count = len(estimates)
    mean = sum(each.mean for each in estimates) / count
    margins = [np.abs(np.subtract(each.interval, each.mean)) for each in estimates if each.interval]
    if len(margins) < count:
        return Estimate(mean, None)
    below, above = (np.linalg.norm(margins, axis=0) / count).tolist()
    return Estimate(mean, (mean - below, mean + above))


def widened(estimate: Estimate, count: int, extremes: Interval) -> Estimate:
    """The estimate, allowing for `extremes` that are known to be possible and that `count` samples may have missed."""
    if estimate.interval is None:
        return estimate
    # The highest chance at which an outcome can plausibly stay unseen.
    missed = 1 - ((1 - _CONFIDENCE) / 2) ** (1 / count)
    low, high = (estimate.mean + missed * (extreme - estimate.mean) for extreme in extremes)
    return Estimate(estimate.mean, (min(estimate.interval[0], low), max(estimate.interval[1], high)))


def one_per_cluster(samples: Array, clusters: Array) -> Array:
    """[C] independent values with the mean of the [N] samples, of which those in a cluster may rise together."""
    _, cluster = np.unique(clusters, return_inverse=True)
    deviations = np.bincount(cluster, weights=samples - samples.mean())
    return samples.mean() + deviations * len(deviations) / len(samples)
