"""How each run ended up, and what its reward curve alone gives away."""

import math
from dataclasses import dataclass

import numpy as np

from sparring.health.findings import Finding
from sparring.metrics.summary import ELO, GROUP_REWARD, REWARD
from sparring.steps import Array
from sparring.tools.report.history import Curve
from sparring.tools.report.runs import Behavior, Run

LESSON = "Environment/Lesson Number/"

_FEWEST_SUMMARIES = 10  # from which a curve is judged
_COLLAPSE = 0.5  # the share of its gain that a run must lose again
_DEVIATIONS = 3  # of the noise, by which the reward must move


@dataclass(frozen=True)
class Outcome:
    """One behavior of one run."""

    run: Run
    behavior: Behavior
    max_steps: float | None
    final: float | None  # reward over the last tenth of the summaries
    best: float | None  # over the best such stretch
    elo: float | None

    @property
    def share_done(self) -> float | None:
        """Of `max_steps`, if it stopped, or still is, more than a summary short of them."""
        step, summaries = self.behavior.step, [len(curve.steps) for curve in self.behavior.curves.values()]
        if self.max_steps and step + step / max(summaries, default=1) < self.max_steps:
            return step / self.max_steps
        return None


def outcome_of(run: Run, name: str) -> Outcome:
    behavior, max_steps = run.behaviors[name], run.settings.get(("behaviors", name, "max_steps"), "")
    final = best = None
    if total := total_reward(behavior):
        means = _stretches(total.values)
        final, best = float(means[-1]), float(means.max())
    elo = float(behavior.curves[ELO].values[-1]) if ELO in behavior.curves else None
    return Outcome(run, behavior, float(max_steps) if max_steps.isdecimal() else None, final, best, elo)


def total_reward(behavior: Behavior) -> Curve | None:
    """Own and group reward together."""
    own, group = behavior.curves.get(REWARD), behavior.curves.get(GROUP_REWARD)
    if own is None or group is None:
        return own or group
    return own._replace(values=own.values + np.interp(own.steps, group.steps, group.values))


def findings_of(run: Run) -> list[Finding]:
    """Those made in training, faults first, and those of the curves."""
    known = {(finding.behavior, finding.code) for finding in run.findings}
    judged = (_judge_curve(name, behavior) for name, behavior in run.behaviors.items())
    found = run.findings + [each for each in judged if each and (each.behavior, each.code) not in known]
    return sorted(found, key=lambda finding: finding.severity != "fault")


def _judge_curve(name: str, behavior: Behavior) -> Finding | None:
    curve = total_reward(behavior)
    if curve is None or len(curve.values) < _FEWEST_SUMMARIES or _game_changes(behavior):
        return None
    means = _stretches(curve.values)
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


def _game_changes(behavior: Behavior) -> bool:
    """With opponents that learn or lessons that advance, the reward says nothing about progress."""
    lessons = [curve.values for tag, curve in behavior.curves.items() if tag.startswith(LESSON)]
    return ELO in behavior.curves or any(map(np.ptp, lessons))


def _stretches(values: Array) -> Array:
    """The mean of every stretch of a tenth of the values."""
    size, sums = math.ceil(len(values) / 10), np.append(0, values.cumsum())
    return (sums[size:] - sums[:-size]) / size
