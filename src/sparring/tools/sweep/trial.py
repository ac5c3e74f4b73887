"""One trial of a sweep: a training for each seed, scored and pruned as it goes. Any machine can run it."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Self

from sparring.config.behavior import BehaviorSettings
from sparring.config.parameters import Curriculum
from sparring.config.settings import RunSettings
from sparring.engines.base import Engine
from sparring.engines.catalog import with_own_ports
from sparring.errors import CheckpointError, ConfigError, GameError, SparringError
from sparring.metrics.console import PACKAGE_LOGGER
from sparring.metrics.summary import ELO, GROUP_REWARD, REWARD
from sparring.run import run_training
from sparring.tools.evaluate import evaluate_models
from sparring.tools.sweep.plan import SettingValue, SweepPlan
from sparring.tools.sweep.search import TrialResult, pruner
from sparring.training.callbacks import TrainingSummary

_SEED_STRIDE = 1000  # The copies of a game take the seeds that follow a training's own.

STAGES = 10  # scores that a training reports
_STAGES_AVERAGED = 2

# Takes a stage, from 1, and its score. Answers whether to go on.
StageCallback = Callable[[int, float], bool]


class TrialCutShort(Exception):
    """The training was interrupted, or ran out of time."""


class TrialRequest(NamedTuple):
    """All that a trial needs, pruning included."""

    plan: SweepPlan
    number: int
    values: dict[str, SettingValue]
    seed: int
    past: list[TrialResult]  # the trials that had ended when it began
    minutes: float  # that it may take

    def at(self, place: int) -> Self:
        """This trial as one of several that run at once elsewhere, with its own ports and an absolute folder."""
        settings = with_own_ports(self.plan.settings, place)
        start = settings.checkpoint_settings
        start = start.model_copy(update={"results_dir": str(Path(start.results_dir).absolute())})
        return self._replace(
            plan=replace(self.plan, settings=settings.model_copy(update={"checkpoint_settings": start}))
        )


def run_trial(request: TrialRequest) -> TrialResult:
    """Train with each seed. The first can be pruned at each stage, and the trial after each seed, by the mean."""
    plan, deadline = request.plan, time.monotonic() + 60 * request.minutes
    result, is_promising = TrialResult(number=request.number, values=request.values), pruner(request.past)

    def report(stage: int, score: float) -> bool:
        result.reports[stage] = score
        return is_promising(stage, score)

    for index in range(plan.seeds):
        if (minutes := (deadline - time.monotonic()) / 60) <= 0:
            raise TrialCutShort
        settings = plan.for_trial(request.values, f"trials/{request.number}-{index}", minutes)
        seed = (request.seed + _SEED_STRIDE * index) % 2**31
        try:
            with _quiet(logging.ERROR if request.values else logging.WARNING, settings.debug):
                score = train_and_score(settings, plan.engine, plan.behavior, seed, None if index else report)
        except SparringError as error:
            # Other values will not mend the game, the disk, or the user's own settings.
            if isinstance(error, GameError | CheckpointError) or (
                isinstance(error, ConfigError) and not request.values
            ):
                raise
            return result.model_copy(update={"state": "failed", "error": str(error)})
        if score is not None:
            result.scores.append(score)
        if score is None or (not report(STAGES + index, result.score) and index + 1 < plan.seeds):
            return result.model_copy(update={"state": "pruned"})
    return result


@contextmanager
def _quiet(level: int, debug: bool) -> Iterator[None]:
    """Log only from `level` up: the lines of hundreds of trainings would bury the sweep's own."""
    package = logging.getLogger(PACKAGE_LOGGER)
    before = package.level
    package.setLevel(before if debug else level)
    try:
        yield
    finally:
        package.setLevel(before)


def train_and_score(
    settings: RunSettings, engine: Engine, behavior: str | None, seed: int, report: StageCallback | None
) -> float | None:
    """Train, and return the score of `behavior`, or of the only one. None if `report` said to stop."""
    settings = _staged(settings, seed)
    # Rewards from different lessons cannot be compared, so with lessons only the end is scored.
    has_lessons = any(each.criteria() for each in settings.environment_parameters.values())
    scorer = _StageScorer(settings, behavior, None if has_lessons else report)
    result = run_training(settings, live=False, engine=engine, callbacks=[scorer])
    scored = scorer.behavior
    if scored is not None and result.steps and scored not in result.steps:
        raise ConfigError(f"The game has no {scored!r}. Give --behavior one of {list(result.steps)}.")
    if result.interrupted or not scorer.done:
        raise TrialCutShort
    if scorer.pruned:
        return None
    if has_lessons and scored is not None and settings.for_behavior(scored).self_play is None:
        return _score_in_last_lesson(result.folder, settings, engine, scored)
    if scorer.score is None:
        raise SparringError("No episode ended, so there is nothing to score. Raise --steps.")
    return scorer.score


class _StageScorer:
    """A callback that scores each stage: by the mean reward of the last stages' episodes, or by Elo under self-play."""

    def __init__(self, settings: RunSettings, behavior: str | None, report: StageCallback | None) -> None:
        self._settings, self._report, self._chosen = settings, report, behavior is not None
        self._recent: deque[tuple[float, int]] = deque(maxlen=_STAGES_AVERAGED)  # total reward, episodes
        self.behavior, self._stage, self.pruned = behavior, 0, False
        self.score: float | None = None

    @property
    def done(self) -> bool:
        return self.pruned or self._stage >= STAGES

    def __call__(self, summary: TrainingSummary) -> None:
        if self.done or not summary.training or not self._is_scored(summary.behavior):
            return
        self._stage = summary.step // self._settings.for_behavior(summary.behavior).summary_freq
        if (score := self._score(summary)) is not None:
            self.score = score
        if self._report is not None and self.score is not None and self._stage < STAGES:
            self.pruned = not self._report(self._stage, self.score)
        if self.done:
            summary.stop()

    def _is_scored(self, name: str) -> bool:
        self.behavior = self.behavior or name
        if name != self.behavior and not self._chosen:
            raise ConfigError(f"The game trains {self.behavior!r} and {name!r}. Choose one with --behavior.")
        return name == self.behavior

    def _score(self, summary: TrainingSummary) -> float | None:
        metrics = summary.metrics
        if ELO in metrics:
            return metrics[ELO]
        if not summary.episodes:
            return None
        reward = metrics[REWARD] + metrics.get(GROUP_REWARD, 0.0)
        self._recent.append((reward * summary.episodes, summary.episodes))
        total, episodes = map(sum, zip(*self._recent, strict=True))
        return total / episodes


def _staged(settings: RunSettings, seed: int) -> RunSettings:
    """The settings with a summary at each stage, no early stop, and no more files than one checkpoint's."""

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


def _score_in_last_lesson(folder: Path, settings: RunSettings, engine: Engine, behavior: str) -> float:
    parameters = settings.environment_parameters.items()
    last = {name: Curriculum(curriculum=each.curriculum[-1:]) for name, each in parameters}
    hardest = settings.model_copy(update={"environment_parameters": last})
    episodes = settings.for_behavior(behavior).judged_episodes
    score = evaluate_models(folder, hardest, episodes, deterministic=False, engine=engine)[behavior]
    return score.mean_reward + score.mean_group_reward
