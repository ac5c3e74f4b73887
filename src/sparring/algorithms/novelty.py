"""How unusual an observation is among those of a minibatch (after Seo et al., 2021). `N` counts rows."""

import math
from collections.abc import Sequence

import numpy as np

from sparring.steps import Array

_MOST_VALUES = 512  # of one sensor that are compared
_TINY = 1e-6


def novelty(observations: Sequence[Array], rows: Array) -> Array:
    """[N] each row's distance to the nearest other, as a share of the mean distance, less 1.

    It is measured when a step is replayed, so it is never out of date, and it has nothing to learn. Its mean is 0,
    so it pays neither to live longer nor to end sooner.
    """
    if len(rows) < 2:
        return np.zeros(len(rows), np.float32)
    values = np.concatenate([_some_values(sensor, rows) for sensor in observations], axis=1, dtype=np.float32)
    values -= values.mean(axis=0)
    values /= values.std(axis=0) + _TINY
    squares = np.square(values).sum(axis=1)
    apart = squares[:, None] + squares - 2 * values @ values.T  # [N, N] squared distances
    np.fill_diagonal(apart, np.inf)
    nearest = np.sqrt(apart.min(axis=1).clip(min=0))
    return (nearest - nearest.mean()) / (nearest.mean() + np.float32(_TINY))


def _some_values(sensor: Array, rows: Array) -> Array:
    """[N, at most `_MOST_VALUES`]. The stride is odd, so that it does not keep to a few columns of a picture."""
    size = math.prod(sensor.shape[1:])
    return sensor.take(rows, 0).reshape(len(rows), size)[:, :: -(-size // _MOST_VALUES) | 1]
