"""Telling a difference from chance."""

import math

from sparring.steps import Array


def standard_error(values: Array) -> float:
    """Of their mean. Infinite if there are too few to tell."""
    return float(values.std(ddof=1)) / math.sqrt(len(values)) if len(values) > 1 else math.inf


def is_higher(these: Array, those: Array, standard_errors: float) -> bool:
    """Whether the mean of `these` is above that of `those` by so many standard errors of the difference."""
    error = math.hypot(standard_error(these), standard_error(those))
    return math.isfinite(error) and bool(these.mean() - those.mean() > standard_errors * error)
