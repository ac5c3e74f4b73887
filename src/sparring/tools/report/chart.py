"""The geometry of line charts. The lines are SVG in a square that the page stretches; the labels are HTML."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sparring.steps import Array
from sparring.tools.report.cohorts import Cohort
from sparring.tools.report.wording import duration, short_number

SIDE = 1000  # of that square

Points = tuple[Array, Array]  # [P] x, rising, and [P] y


class Tick(NamedTuple):
    percent: float  # from the left or the bottom
    label: str


class Line(NamedTuple):
    cohort: Cohort
    mean: str  # SVG points
    band: str  # likewise, from the lowest to the highest of its runs; empty for a single run


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    lines: list[Line]
    caption: str = ""


class Spread(NamedTuple):
    """Some runs at P common places. Where one has ended, the others go on without it."""

    x: Array
    mean: Array
    low: Array
    high: Array


def draw_chart(
    title: str,
    curves: list[tuple[Cohort, list[Points]]],
    *,
    points: int,
    timed: bool = False,
    stepped: bool = False,
) -> Chart:
    """`timed` means that x is seconds, not steps. `stepped` is for whole numbers, which hold until they change."""
    spreads = [spread_of(runs, points, stepped=stepped) for _, runs in curves]
    right = max(max(each.x[-1] for each in spreads), 1)
    low, high = min(each.low.min() for each in spreads), max(each.high.max() for each in spreads)
    y_marks = _marks(low, high, smallest=1 if stepped else 0)
    bottom, top = y_marks[0], y_marks[-1]

    def path(x: Array, y: Array) -> str:
        if len(x) == 1:  # A line from a point to itself shows as a dot.
            x, y = x.repeat(2), y.repeat(2)
        elif stepped:
            x, y = x.repeat(2)[1:], y.repeat(2)[:-1]
        return " ".join(map("{:.0f},{:.0f}".format, SIDE * x / right, SIDE * (top - y) / (top - bottom)))

    lines = []
    for (cohort, runs), (x, mean, lows, highs) in zip(curves, spreads, strict=True):
        edges = path(x, highs).split() + path(x, lows).split()[::-1] if len(runs) > 1 else []
        lines.append(Line(cohort, path(x, mean), " ".join(edges)))
    y_ticks = _ticks(y_marks, bottom, top, short_number)
    return Chart(title, "training time" if timed else "steps", _x_ticks(right, timed), y_ticks, lines)


def spread_of(runs: list[Points], points: int, *, stepped: bool = False) -> Spread:
    """At no more than about `points` places, however long the runs are."""
    runs = [_changes(*run, points) if stepped else _thinned(*run, points) for run in runs]
    x = np.unique(np.concatenate([own for own, _ in runs]))
    x = x[np.unique(np.linspace(0, len(x) - 1, points).round().astype(int))]
    table = np.full((len(runs), len(x)), np.nan)
    for row, (own, y) in zip(table, runs, strict=True):
        within = x <= own[-1]  # Before its first summary, a run has that summary's value.
        held = y[np.maximum(own.searchsorted(x, "right") - 1, 0)]
        row[within] = (held if stepped else np.interp(x, own, y))[within]
    return Spread(x, np.nanmean(table, axis=0), np.nanmin(table, axis=0), np.nanmax(table, axis=0))


def _thinned(x: Array, y: Array, points: int) -> Points:
    """Means of neighbours."""
    if len(x) <= points:
        return x, y
    starts = np.linspace(0, len(x), points, endpoint=False).astype(int)
    counts = np.diff(starts, append=len(x))
    return np.add.reduceat(x, starts) / counts, np.add.reduceat(y, starts) / counts


def _changes(x: Array, y: Array, points: int) -> Points:
    """ML-Agents logs a lesson as a mean over the summary, so it may lie between two."""
    y = np.round(y)
    kept = np.diff(y, prepend=np.nan) != 0
    kept[-1] = True
    return _thinned(x[kept], y[kept], points)


def _marks(low: float, high: float, *, smallest: float) -> Array:
    """Up to six round numbers, at least `smallest` apart, from below `low` to above `high`."""
    if high - low <= 1e-4 * abs(high):
        margin = smallest or abs(high) / 2 or 1
        low, high = low - margin * (not smallest), high + margin
    power = 10.0 ** math.floor(math.log10((high - low) / 5))
    gap = max(
        next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor * 5.01 >= high - low), smallest
    )
    # The slack keeps a float32 that is a hair above a mark from adding another.
    return gap * np.arange(math.floor(low / gap + 1e-3), math.ceil(high / gap - 1e-3) + 1)


def _x_ticks(right: float, timed: bool) -> list[Tick]:
    unit = next((unit for unit in (3600, 60) if timed and right >= 3 * unit), 1)
    marks = unit * _marks(0, 0.85 * right / unit, smallest=1)  # The axis ends with the data, not at a mark.
    return _ticks(marks[marks <= right], 0, right, duration if timed else short_number)


def _ticks(marks: Array, start: float, end: float, label: Callable[[float], str]) -> list[Tick]:
    return [Tick(round(100 * (mark - start) / (end - start), 2), label(mark)) for mark in marks.tolist()]
