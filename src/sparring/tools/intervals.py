"""95% confidence intervals of means, of shares of wins, and of differences."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv, stdtrit

from sparring.steps import Array

Interval = tuple[float, float]

_TAIL = 0.025


@dataclass(frozen=True)
class Estimate:
    """A mean. It has no interval if it rests on one sample."""

    mean: float
    interval: Interval | None

    def differs_from(self, value: float) -> bool:
        return self.interval is not None and not self.interval[0] <= value <= self.interval[1]


def mean_interval(samples: Array) -> Interval | None:
    """Student's interval, stretched on the side where the [N] independent samples have a long tail.

    Rewards are rarely normal: a good policy has many full scores and a few failures, and Student's
    interval alone then misses the truth far more often than one time in twenty.
    """
    count = len(samples)
    if count < 2:
        return None
    mean = float(samples.mean())
    margin = float(stdtrit(count - 1, 1 - _TAIL) * samples.std(ddof=1) / math.sqrt(count))
    low, high = bounded_interval(samples, float(samples.min()), float(samples.max()))
    return min(low, mean - margin), max(high, mean + margin)


def bounded_interval(samples: Array, lowest: float, highest: float) -> Interval:
    """For [N] samples that cannot leave these bounds. For wins and losses alone, it is Clopper and Pearson's."""
    if lowest == highest:
        return lowest, highest
    span = highest - lowest
    shares = (samples - lowest) / span
    return lowest + span * _lower_bound(shares), highest - span * _lower_bound(1 - shares)


def difference(first: Estimate, second: Estimate) -> Estimate:
    """`first - second`, of independent estimates. Their margins add in squares, each on the side that matters."""
    gap = first.mean - second.mean
    if first.interval is None or second.interval is None:
        return Estimate(gap, None)
    below = math.hypot(first.mean - first.interval[0], second.interval[1] - second.mean)
    above = math.hypot(first.interval[1] - first.mean, second.mean - second.interval[0])
    return Estimate(gap, (gap - below, gap + above))


def allowing_for(estimate: Estimate, count: int, extremes: Interval) -> Estimate:
    """Widened for outcomes that are known to be possible, and that `count` samples may have missed."""
    if estimate.interval is None:
        return estimate
    missed = 1 - _TAIL ** (1 / count)  # the highest chance at which an outcome can plausibly stay unseen
    low, high = (estimate.mean + missed * (extreme - estimate.mean) for extreme in extremes)
    return Estimate(estimate.mean, (min(estimate.interval[0], low), max(estimate.interval[1], high)))


def one_per_cluster(samples: Array, clusters: Array) -> Array:
    """[C] independent values with the mean of the [N] samples, of which those in a cluster may rise together."""
    _, cluster = np.unique(clusters, return_inverse=True)
    deviations = np.bincount(cluster, weights=samples - samples.mean())
    return samples.mean() + deviations * len(deviations) / len(samples)


def _lower_bound(shares: Array) -> float:
    """Of the mean of samples in [0, 1]: add a 0, weight all at random, and take a low quantile of that mean.

    The weights are uniform on the simplex. The beta distribution with the same two moments stands in for drawing them.
    """
    padded = np.append(shares, 0.0)
    mean, variance = padded.mean(), padded.var() / (len(padded) + 1)
    if not variance:
        return 0.0
    size = mean * (1 - mean) / variance - 1
    return float(betaincinv(mean * size, (1 - mean) * size, _TAIL))
