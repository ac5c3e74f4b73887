"""The page: its sections, and the geometry of their charts.

A chart's lines are SVG in a square that the page stretches. Its labels are HTML, so they keep their size.
"""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import jinja2
import numpy as np

from sparring.errors import ConfigError
from sparring.files import write_atomically
from sparring.metrics.summary import AGAINST, ELO, EPISODE_LENGTH, GROUP_REWARD, REWARD
from sparring.steps import Array
from sparring.tools.report.analysis import (
    LESSON,
    Cohort,
    RunOutcome,
    find_differences,
    findings_of,
    form_cohorts,
    outcome_of,
    total_reward,
)
from sparring.tools.report.runs import SPARRING, StoredRun, read_runs
from sparring.version import __version__

SIDE = 1000  # of that square

Points = tuple[Array, Array]  # [P] x, rising, and [P] y

logger = logging.getLogger(__name__)

MAX_TAGS = 60  # charts a behavior, besides the leading ones
_LARGE, _SMALL = 200, 80  # points a line
_ALWAYS_SHOWN = (EPISODE_LENGTH, "Policy/Entropy", "Losses/Value Loss")
_INFO, _MOST_INFO = "Info/", 12  # what a Python game says of its episodes, such as is_success

CohortOutcomes = list[tuple[Cohort, list[RunOutcome]]]  # of the cohorts that have a behavior


class Tick(NamedTuple):
    """A labelled mark on an axis."""

    percent: float  # from the left or the bottom
    label: str


class ChartLine(NamedTuple):
    """One cohort's curve in a chart."""

    cohort: Cohort
    mean: str  # SVG points
    band: str  # likewise, from the lowest to the highest of its runs; empty for a single run


@dataclass(frozen=True)
class Chart:
    """A chart, laid out for the template."""

    title: str
    x_label: str
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    lines: list[ChartLine]
    caption: str = ""


class Spread(NamedTuple):
    """Some runs at P common places. Where one has ended, the others go on without it."""

    x: Array
    mean: Array
    low: Array
    high: Array


@dataclass(frozen=True)
class BehaviorSection:
    """The part of the page about one behavior."""

    name: str
    outcomes: CohortOutcomes
    leading: list[Chart]  # reward, Elo and lessons
    shown: list[Chart]
    folded: list[Chart]
    left_out: int  # tags past the limit


def write_report(paths: Sequence[Path], output: Path) -> int:
    """Write the page about the runs at `paths`, in place of any earlier one. Returns how many runs it shows."""
    if output.suffix.lower() not in (".html", ".htm"):
        raise ConfigError(f"Cannot write {output}: end --output with .html.")
    runs = read_runs(paths)
    for run in runs:
        for problem in run.problems:
            logger.warning("%s: %s", run.name, problem)
    write_atomically(output, render(runs).encode(errors="replace"))
    return len(runs)


def render(runs: list[StoredRun]) -> str:
    """Return the page's HTML."""
    cohorts = form_cohorts(runs)
    known = [cohort for cohort in cohorts if cohort.settings]
    names = dict.fromkeys(name for run in runs for name in run.behaviors)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        autoescape=True,  # Nothing in the template may be marked safe: every name is a user's text.
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"duration": duration, "short": short_number}
    return templates.get_template("page.html.jinja").render(
        runs=runs,
        cohorts=cohorts,
        sections=[_section(name, cohorts) for name in names],
        findings={run.name: findings_of(run) for run in runs},
        known=known,
        differences=find_differences(known),
        sparring=SPARRING,
        side=SIDE,
        version=__version__,
    )


def _section(name: str, cohorts: list[Cohort]) -> BehaviorSection:
    outcomes = [
        (cohort, own)
        for cohort in cohorts
        if (own := [outcome_of(run, name) for run in cohort.runs if name in run.behaviors])
    ]
    tags = sorted({tag for _, own in outcomes for each in own for tag in each.behavior.curves})

    def chart(tag: str, title: str, points: int) -> Chart:
        curves = [
            (cohort, [(curve.steps, curve.values) for curve in logged])
            for cohort, own in outcomes
            if (logged := [each.behavior.curves[tag] for each in own if tag in each.behavior.curves])
        ]
        return draw_chart(title, curves, points=points, stepped=tag.startswith(LESSON))

    leading = [chart(ELO, "Elo rating", _LARGE)] if ELO in tags else []
    against = [tag for tag in tags if tag.startswith(AGAINST)]
    leading += [chart(tag, f"Points against {tag.removeprefix(AGAINST)}", _LARGE) for tag in against]
    for parameter in (tag.removeprefix(LESSON) for tag in tags if tag.startswith(LESSON)):
        # A constant parameter is logged too, as a curriculum of one lesson.
        if (names := _lesson_names(parameter, outcomes)) is not None:
            leading.append(
                replace(chart(LESSON + parameter, f"Lesson of {parameter}", _LARGE), caption=names)
            )
    wanted = _ALWAYS_SHOWN + ((REWARD, GROUP_REWARD) if GROUP_REWARD in tags else ())
    info = sorted((tag for tag in tags if tag.startswith(_INFO)), key=lambda tag: "success" not in tag)
    shown = info[:_MOST_INFO] + [tag for tag in tags if tag in wanted]
    rest = [tag for tag in tags if tag not in (REWARD, ELO, *against, *shown) and not tag.startswith(LESSON)]
    return BehaviorSection(
        name,
        outcomes,
        _reward_charts(outcomes, "Own and group reward" if GROUP_REWARD in tags else "Reward") + leading,
        [chart(tag, tag, _SMALL) for tag in shown],
        [chart(tag, tag, _SMALL) for tag in rest[:MAX_TAGS]],
        len(rest[MAX_TAGS:]),
    )


def _reward_charts(outcomes: CohortOutcomes, title: str) -> list[Chart]:
    rewards = [
        (cohort, curves)
        for cohort, own in outcomes
        if (curves := [curve for each in own if (curve := total_reward(each.behavior))])
    ]
    if not rewards:
        return []
    by_steps = [(cohort, [(curve.steps, curve.values) for curve in curves]) for cohort, curves in rewards]
    by_time = [(cohort, [(curve.seconds, curve.values) for curve in curves]) for cohort, curves in rewards]
    return [draw_chart(title, by_steps, points=_LARGE), draw_chart(title, by_time, points=_LARGE, timed=True)]


def _lesson_names(parameter: str, outcomes: CohortOutcomes) -> str | None:
    """The lessons' names in the first run that has several. None if the parameter is no curriculum in any."""
    everyone, tag = [each for _, own in outcomes for each in own], LESSON + parameter
    for each in everyone:
        names = [
            f"{key[3]}: {value}"
            for key, value in each.run.settings.items()
            if key[:3] == ("environment_parameters", parameter, "curriculum") and key[4:] == ("name",)
        ]
        if len(names) > 1:
            return " · ".join(names)
    logged = [each.behavior.curves[tag] for each in everyone if tag in each.behavior.curves]
    return "" if any(curve.values.any() for curve in logged) else None


def draw_chart(
    title: str,
    curves: list[tuple[Cohort, list[Points]]],
    *,
    points: int,
    timed: bool = False,
    stepped: bool = False,
) -> Chart:
    """Lay out a line for each cohort.

    `timed` means that x is seconds, not steps. `stepped` is for whole numbers, which hold until they change.
    """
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
        lines.append(ChartLine(cohort, path(x, mean), " ".join(edges)))
    y_ticks = _ticks(y_marks, bottom, top, short_number)
    return Chart(title, "training time" if timed else "steps", _x_ticks(right, timed), y_ticks, lines)


def spread_of(runs: list[Points], points: int, *, stepped: bool = False) -> Spread:
    """The runs' mean and range, at no more than about `points` places however long they are."""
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
    """At most `points` points, each the mean of some neighbours."""
    if len(x) <= points:
        return x, y
    starts = np.linspace(0, len(x), points, endpoint=False).astype(int)
    counts = np.diff(starts, append=len(x))
    return np.add.reduceat(x, starts) / counts, np.add.reduceat(y, starts) / counts


def _changes(x: Array, y: Array, points: int) -> Points:
    """The points at which a whole number changes. ML-Agents logs a lesson as a mean, which may lie between two."""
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


def short_number(value: float, digits: int = 6) -> str:
    """Format a number as people read it: 1500000 is 1.5M."""
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if max(size, 1e4) <= abs(value) < 1e12:
            return f"{value / size:.{digits}g}{suffix}"
    return f"{value + 0.0:.{digits}g}"  # Adding 0 mends a negative zero.


def duration(seconds: float) -> str:
    """Format a time in its two largest units, leaving out one that is 0."""
    hours, rest = divmod(round(seconds), 3600)
    parts = [(hours, "h"), (rest // 60, "min")] if hours else [(rest // 60, "min"), (rest % 60, "s")]
    return " ".join(f"{count} {unit}" for count, unit in parts if count) or "0 s"
