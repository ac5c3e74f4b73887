"""One training of a sweep: settings and a seed in, scores out. It needs nothing else, so any process could run it."""

import math
from collections import deque
from collections.abc import Callable
from pathlib import Path

from sparring.config.behavior import BehaviorSettings
from sparring.config.parameters import Curriculum
from sparring.config.settings import RunSettings
from sparring.errors import ConfigError, SparringError
from sparring.metrics.summary import ELO, GROUP_REWARD, REWARD, Summary
from sparring.run import run_training
from sparring.tools.evaluate import evaluate_models

STAGES = 10  # scores that a training reports
_STAGES_AVERAGED = 2

Report = Callable[[int, float], bool]  # Takes a stage, from 1, and its score. Answers whether to go on.


class Unfinished(Exception):
    """The training was interrupted, or ran out of time."""


def run_trial(settings: RunSettings, behavior: str | None, seed: int, report: Report) -> float | None:
    """Train, and return the score of `behavior`, or of the only one. None if `report` said to stop."""
    settings = _staged(settings, seed)
    # Rewards from different lessons cannot be compared, so with lessons only the end is scored.
    has_lessons = any(each.criteria() for each in settings.environment_parameters.values())
    curve = _Curve(settings, behavior, (lambda stage, score: True) if has_lessons else report)
    result = run_training(settings, live=False, go_on=curve.add)
    if curve.behavior is not None and result.steps and curve.behavior not in result.steps:
        raise ConfigError(f"The game has no {curve.behavior!r}. Give --behavior one of {list(result.steps)}.")
    if result.interrupted or not (curve.pruned or curve.stage >= STAGES):
        raise Unfinished
    if curve.pruned:
        return None
    if has_lessons and curve.behavior is not None and settings.for_behavior(curve.behavior).self_play is None:
        return _in_last_lesson(result.folder, settings, curve.behavior)
    if curve.score is None:
        raise SparringError("No episode ended, so there is nothing to score. Raise --steps.")
    return curve.score


class _Curve:
    """Turns summaries into scores: the mean reward of the last stages' episodes, or Elo under self-play."""

    def __init__(self, settings: RunSettings, behavior: str | None, report: Report) -> None:
        self._settings, self._report, self._chosen = settings, report, behavior is not None
        self._recent: deque[tuple[float, int]] = deque(maxlen=_STAGES_AVERAGED)  # reward, episodes
        self.behavior, self.stage, self.pruned = behavior, 0, False
        self.score: float | None = None

    def add(self, summary: Summary) -> bool:
        """Returns whether the training should go on."""
        over = self.pruned or self.stage >= STAGES
        if over or not summary.training or not self._is_scored(summary.behavior):
            return True
        self.stage = summary.step // self._settings.for_behavior(summary.behavior).summary_freq
        if (score := self._score(summary)) is not None:
            self.score = score
        if self.score is not None and self.stage < STAGES:
            self.pruned = not self._report(self.stage, self.score)
        return not self.pruned and self.stage < STAGES

    def _is_scored(self, name: str) -> bool:
        self.behavior = self.behavior or name
        if name != self.behavior and not self._chosen:
            raise ConfigError(f"The game trains {self.behavior!r} and {name!r}. Choose one with --behavior.")
        return name == self.behavior

    def _score(self, summary: Summary) -> float | None:
        figures = summary.figures
        if ELO in figures:
            return figures[ELO].value
        if REWARD not in figures:
            return None
        reward = math.fsum(figures[tag].moments.total for tag in (REWARD, GROUP_REWARD) if tag in figures)
        self._recent.append((reward, figures[REWARD].moments.count))
        total, episodes = map(sum, zip(*self._recent, strict=True))
        return total / episodes


def _staged(settings: RunSettings, seed: int) -> RunSettings:
    """With a summary at each stage, no early stop, and no more files than one checkpoint's."""

    def staged(own: BehaviorSettings) -> BehaviorSettings:
        changes = {
            "summary_freq": max(own.max_steps // STAGES, 1),
            "checkpoint_interval": 2 * own.max_steps,
            "even_checkpoints": False,
            "target_reward": None,
            "plateau_steps": None,
        }
        return own.model_copy(update=changes)

    game = settings.env_settings.model_copy(update={"seed": seed})
    return settings.with_each_behavior(staged).model_copy(update={"env_settings": game})


def _in_last_lesson(folder: Path, settings: RunSettings, behavior: str) -> float:
    parameters = settings.environment_parameters.items()
    last = {name: Curriculum(curriculum=each.curriculum[-1:]) for name, each in parameters}
    hardest = settings.model_copy(update={"environment_parameters": last})
    episodes = settings.for_behavior(behavior).judged_episodes
    score = evaluate_models(folder, hardest, episodes, deterministic=False)[behavior]
    return score.mean_reward + score.mean_group_reward
