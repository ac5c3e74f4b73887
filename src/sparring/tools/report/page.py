"""Putting the page together."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import jinja2

from sparring.errors import ConfigError
from sparring.files import write_atomically
from sparring.metrics.summary import ELO, EPISODE_LENGTH, GROUP_REWARD, REWARD
from sparring.tools.report.chart import SIDE, Chart, draw_chart
from sparring.tools.report.cohorts import Cohort, find_differences, form_cohorts
from sparring.tools.report.outcomes import LESSON, Outcome, findings_of, outcome_of, total_reward
from sparring.tools.report.runs import SPARRING, Run, read_runs
from sparring.tools.report.wording import duration, short_number
from sparring.version import __version__

logger = logging.getLogger(__name__)

MAX_TAGS = 60  # charts a behavior, besides the leading ones
_LARGE, _SMALL = 200, 80  # points a line
_ALWAYS_SHOWN = (EPISODE_LENGTH, "Policy/Entropy", "Losses/Value Loss")

Outcomes = list[tuple[Cohort, list[Outcome]]]  # of the cohorts that have a behavior


@dataclass(frozen=True)
class Section:
    """One behavior."""

    name: str
    outcomes: Outcomes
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


def render(runs: list[Run]) -> str:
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


def _section(name: str, cohorts: list[Cohort]) -> Section:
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
    for parameter in (tag.removeprefix(LESSON) for tag in tags if tag.startswith(LESSON)):
        # A constant parameter is logged too, as a curriculum of one lesson.
        if (names := _lesson_names(parameter, outcomes)) is not None:
            leading.append(
                replace(chart(LESSON + parameter, f"Lesson of {parameter}", _LARGE), caption=names)
            )
    wanted = _ALWAYS_SHOWN + ((REWARD, GROUP_REWARD) if GROUP_REWARD in tags else ())
    shown = [tag for tag in tags if tag in wanted]
    rest = [tag for tag in tags if tag not in (REWARD, ELO, *shown) and not tag.startswith(LESSON)]
    return Section(
        name,
        outcomes,
        _reward_charts(outcomes, "Own and group reward" if GROUP_REWARD in tags else "Reward") + leading,
        [chart(tag, tag, _SMALL) for tag in shown],
        [chart(tag, tag, _SMALL) for tag in rest[:MAX_TAGS]],
        len(rest[MAX_TAGS:]),
    )


def _reward_charts(outcomes: Outcomes, title: str) -> list[Chart]:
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


def _lesson_names(parameter: str, outcomes: Outcomes) -> str | None:
    """Those of the first run that has several. None if the parameter is no curriculum in any."""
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
