"""Comparing runs: those that differ only in their seed, how each ended up, and what its reward curve shows."""

import math
import string
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import PureWindowsPath
from typing import NamedTuple

import numpy as np

from sparring.health.findings import Finding
from sparring.metrics.summary import ELO, GROUP_REWARD, REWARD
from sparring.steps import Array
from sparring.tools.report.history import Curve
from sparring.tools.report.runs import BehaviorCurves, SettingPath, StoredRun

# Settings that do not change what is learned, or that change whenever a run is resumed.
_INCIDENTAL = {
    ("debug",),
    *(("env_settings", key) for key in ("seed", "base_port")),
    *(
        ("checkpoint_settings", key)
        for key in ("run_id", "results_dir", "resume", "auto_resume", "force", "load_model", "train_model")
    ),
}

LESSON = "Environment/Lesson Number/"

_FEWEST_SUMMARIES = 10  # from which a curve is judged
_COLLAPSE = 0.5  # the share of its gain that a run must lose again
_DEVIATIONS = 3  # of the noise, by which the reward must move


@dataclass(frozen=True)
class Cohort:
    """Runs that differ only in their seed."""

    number: int  # decides its colour
    runs: list[StoredRun]

    @property
    def name(self) -> str:
        """Its runs' names, as in "ball-1, 2, 3"."""
        first, *others = (run.name for run in self.runs)
        stem = first.rstrip(string.digits)
        numbered = all(name.rstrip(string.digits) == stem != name for name in [first, *others])
        return ", ".join([first, *(name.removeprefix(stem if numbered else "") for name in others)])

    @property
    def game(self) -> str:
        """The game's short name, or "" if it is unknown."""
        game = self.settings.get(("env_settings", "env_path"), "")
        return "Unity Editor" if game == "null" else PureWindowsPath(game).name  # It knows both separators.

    @property
    def settings(self) -> dict[SettingPath, str]:
        return _essential_settings(self.runs[0])


class Difference(NamedTuple):
    """A setting on which cohorts disagree."""

    key: SettingPath
    values: list[str | None]  # a cohort; None if it has no such setting

    @property
    def is_conflict(self) -> bool:
        """Whether two have it with different values, rather than some lacking it."""
        return len(set(self.values) - {None}) > 1


def form_cohorts(runs: list[StoredRun]) -> list[Cohort]:
    """Group the runs that differ only in their seed."""
    alike: dict[Hashable, list[StoredRun]] = {}
    for run in runs:
        # A run whose settings are unknown is like no other.
        alike.setdefault((run.trainer, frozenset(_essential_settings(run).items()) or run.name), []).append(
            run
        )
    return [Cohort(number, members) for number, members in enumerate(alike.values())]


def find_differences(cohorts: list[Cohort]) -> list[Difference]:
    """The settings on which they disagree. Those of a behavior count only among the cohorts that have it."""
    tables, found = [cohort.settings for cohort in cohorts], []
    behaviors = [{key[:2] for key in table} for table in tables]
    for key in dict.fromkeys(key for table in tables for key in table):
        values = [table.get(key) for table in tables]
        concerned = [key[0] != "behaviors" or key[:2] in own for own in behaviors]
        if len({value for value, counts in zip(values, concerned, strict=True) if counts}) > 1:
            found.append(Difference(key, values))
    return found


def _essential_settings(run: StoredRun) -> dict[SettingPath, str]:
    return {key: value for key, value in run.settings.items() if key not in _INCIDENTAL}


@dataclass(frozen=True)
class RunOutcome:
    """How one behavior of one run ended up."""

    run: StoredRun
    behavior: BehaviorCurves
    max_steps: float | None
    final: float | None  # reward over the last tenth of the summaries
    best: float | None  # over the best such stretch
    elo: float | None

    @property
    def share_done(self) -> float | None:
        """The share of `max_steps` that it has made, if it is more than a summary short of them."""
        step, summaries = self.behavior.step, [len(curve.steps) for curve in self.behavior.curves.values()]
        if self.max_steps and step + step / max(summaries, default=1) < self.max_steps:
            return step / self.max_steps
        return None


def outcome_of(run: StoredRun, name: str) -> RunOutcome:
    """Work out how the behavior `name` ended up in a run."""
    behavior, max_steps = run.behaviors[name], run.settings.get(("behaviors", name, "max_steps"), "")
    final = best = None
    if total := total_reward(behavior):
        means = _moving_means(total.values)
        final, best = float(means[-1]), float(means.max())
    elo = float(behavior.curves[ELO].values[-1]) if ELO in behavior.curves else None
    return RunOutcome(run, behavior, float(max_steps) if max_steps.isdecimal() else None, final, best, elo)


def total_reward(behavior: BehaviorCurves) -> Curve | None:
    """Own and group reward together."""
    own, group = behavior.curves.get(REWARD), behavior.curves.get(GROUP_REWARD)
    if own is None or group is None:
        return own or group
    return own._replace(values=own.values + np.interp(own.steps, group.steps, group.values))


def findings_of(run: StoredRun) -> list[Finding]:
    """The findings made in training and those of the reward curves, faults first."""
    known = {(finding.behavior, finding.code) for finding in run.findings}
    judged = (_judge_curve(name, behavior) for name, behavior in run.behaviors.items())
    found = run.findings + [each for each in judged if each and (each.behavior, each.code) not in known]
    return sorted(found, key=lambda finding: finding.severity != "fault")


def _judge_curve(name: str, behavior: BehaviorCurves) -> Finding | None:
    curve = total_reward(behavior)
    if curve is None or len(curve.values) < _FEWEST_SUMMARIES or _game_changes(behavior):
        return None
    means = _moving_means(curve.values)
    # From the steps between neighbours, so that a trend does not count as noise.
    noise = _DEVIATIONS * np.median(np.abs(np.diff(curve.values)))
    first, peak, last = curve.values[0], means.max(), means[-1]
    peak_step = int(curve.steps[means.argmax() + len(curve.values) - len(means)])
    if peak - first <= noise:
        code, summary = "no-progress", "The reward is no better than at the start."
        evidence = f"Its first summary is {first:.4g}, and its last tenth averages {last:.4g}."
        fix = "Unless the run began with a trained model, run sparring doctor on the game."
    elif peak - last > max(_COLLAPSE * (peak - first), noise):
        code, summary = "collapse", "The reward peaked and then fell."
        evidence = f"It went from {first:.4g} to {peak:.4g} by step {peak_step:,}, and ends at {last:.4g}."
        fix = "Ship a model from near the peak, not the last. Try a lower learning_rate."
    else:
        return None
    return Finding(code, "note", summary, evidence, fix, name, behavior.step)


def _game_changes(behavior: BehaviorCurves) -> bool:
    """Whether opponents learn or lessons advance, so that the reward says nothing about progress."""
    lessons = [curve.values for tag, curve in behavior.curves.items() if tag.startswith(LESSON)]
    return ELO in behavior.curves or any(map(np.ptp, lessons))


def _moving_means(values: Array) -> Array:
    """The moving average, over a tenth of the values at a time."""
    size, sums = math.ceil(len(values) / 10), np.append(0, values.cumsum())
    return (sums[size:] - sums[:-size]) / size
