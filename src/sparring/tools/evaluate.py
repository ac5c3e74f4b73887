"""Evaluation: models or folders of seeds compared, and one at two time scales."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch

from sparring.checkpoints.folder import RunFolder
from sparring.checkpoints.lineups import Lineup, PlayerSource, load_lineup
from sparring.checkpoints.models import load_exported
from sparring.checkpoints.stored import stored_section, with_stored_starcraft
from sparring.config.games import engine_of
from sparring.config.load import load_settings
from sparring.config.parameters import lesson_samplers
from sparring.config.settings import RunSettings
from sparring.engines.base import Engine, Env
from sparring.engines.catalog import open_env
from sparring.errors import ConfigError
from sparring.fast.hardware import modest_threads
from sparring.tools.estimates import Estimate, mean_interval
from sparring.tools.scores import Score, Scorer

logger = logging.getLogger(__name__)

Scores = dict[str, Score]  # by behavior


class Evaluator:
    """Loads models and opens the game for them, all from one seed.

    Args:
        settings: Only the game's settings and parameters matter.
        deterministic: Whether models take the most likely action instead of sampling.
        engine: The game. None means the one that the settings name.
        import_encoders: Whether to import the user's classes that a checkpoint names.
    """

    def __init__(
        self,
        settings: RunSettings,
        *,
        deterministic: bool = False,
        engine: Engine | None = None,
        import_encoders: bool = False,
    ) -> None:
        self.settings, self.seed = settings, settings.env_settings.real_seed()
        self.engine = engine or engine_of(settings.env_settings.env_path)
        self.deterministic, self.import_encoders = deterministic, import_encoders

    def load(self, source: PlayerSource, *, seed_offset: int = 0) -> Lineup:
        """Players that meet need different offsets, or their random choices would be each other's."""
        if isinstance(source, Path) and source.exists() and self.settings.env_settings.starcraft is None:
            self.settings = with_stored_starcraft(self.settings, source)
        rng = np.random.default_rng((self.seed + seed_offset) % 2**31)
        how = {"deterministic": self.deterministic, "import_encoders": self.import_encoders}
        return load_lineup(source, self.engine, rng, **how)

    def lessons(self, lineups: Sequence[Lineup]) -> dict[str, int]:
        """For each parameter, the lesson that the models had reached, or else its last."""
        models, lessons = [model for lineup in lineups for model in lineup.models], {}
        for name, parameter in self.settings.environment_parameters.items():
            last = len(parameter.curriculum) - 1
            reached = max((model.lessons[name] for model in models if name in model.lessons), default=last)
            lessons[name] = min(reached, last)
        return lessons

    @contextmanager
    def open_game(self, lineups: Sequence[Lineup], settings: RunSettings | None = None) -> Iterator[Env]:
        """The game, in the models' `lessons`. `settings` stand in for the evaluator's own."""
        settings, lessons = settings or self.settings, self.lessons(lineups)
        for name, parameter in settings.environment_parameters.items():
            if len(parameter.curriculum) > 1:
                logger.info(
                    "Parameter '%s' is in lesson '%s'.", name, parameter.curriculum[lessons[name]].name
                )
        with (
            closing(open_env(settings, self.seed, None, self.engine)) as env,
            modest_threads(),
            torch.random.fork_rng([]),
        ):
            torch.manual_seed(self.seed)
            env.set_parameters(lesson_samplers(settings.environment_parameters, self.seed, lessons))
            yield env


class Comparison(NamedTuple):
    """Several models' scores in the same game."""

    scores: list[Scores]  # of each model
    played_itself: bool  # The game has sides, and each model played them all.


def evaluate_models(
    source: PlayerSource,
    settings: RunSettings,
    episodes: int,
    *,
    deterministic: bool,
    engine: Engine | None = None,
) -> Scores:
    """Score each behavior on the first `episodes` episodes that begin. See `Evaluator` for the arguments."""
    evaluator = Evaluator(settings, deterministic=deterministic, engine=engine)
    return compare_models(evaluator, [source], episodes).scores[0]


def compare_models(evaluator: Evaluator, sources: Sequence[PlayerSource], episodes: int) -> Comparison:
    """Score each source in a fresh game, all with one seed and in the same lessons."""
    lineups = [evaluator.load(source) for source in sources]  # first, so that a typo costs no time
    scores, played_itself = [], False
    for lineup in lineups:
        with evaluator.open_game(lineups) as env:
            scorer = Scorer(env, episodes, lineup)
            scores.append(scores_by_behavior(scorer, lineup))
            played_itself |= scorer.has_sides
    return Comparison(scores, played_itself)


class OverSeeds(NamedTuple):
    """The scores of runs that differ only in their seed."""

    scores: dict[int, Scores]  # by seed
    played_itself: bool

    def totals(self) -> dict[str, list[float]]:
        """By behavior, each seed's mean of own and group reward."""
        totals: dict[str, list[float]] = {}
        for name, score in (item for scores in self.scores.values() for item in scores.items()):
            totals.setdefault(name, []).append(score.total.mean)
        return totals

    def means(self) -> dict[str, Estimate]:
        """By behavior. A seed is one sample, since training varies far more than episodes do."""
        return {
            name: Estimate(fmean(each), mean_interval(np.array(each))) for name, each in self.totals().items()
        }


def score_seeds(evaluator: Evaluator, runs: Mapping[int, RunFolder], episodes: int) -> OverSeeds:
    scores, played_itself = compare_models(evaluator, [run.path for run in runs.values()], episodes)
    return OverSeeds(dict(zip(runs, scores, strict=True)), played_itself)


def scores_by_behavior(scorer: Scorer, lineup: Lineup) -> Scores:
    """Let the scorer play, and warn of any model in its `lineup` that the game never asked for."""
    scores = {seat.behavior: card.score() for seat, card in scorer.play().items()}
    absent = [model.behavior for model in lineup.models if model.behavior not in scores]
    if absent and len(lineup.models) > 1:
        logger.warning("These had not appeared when the others were done, and have no score: %s.", absent)
    return scores


def differences(scores: Scores, reference: Scores) -> dict[str, Estimate]:
    """By how much each behavior that both have scored more than in `reference`."""
    return {name: scores[name].lead_over(reference[name]) for name in scores if name in reference}


@dataclass(frozen=True)
class TwoSpeeds:
    """The scores of the same files at two time scales."""

    time_scale: float  # of training
    fast: Scores
    real_time: Scores


def score_at_both_speeds(evaluator: Evaluator, path: Path, episodes: int) -> TwoSpeeds:
    """Play the exported models at the time scale of training and at 1, and warn of scores that differ."""
    settings, engine = evaluator.settings, evaluator.engine
    if not engine.has_time_scale:
        raise ConfigError(
            f"--real-time is for games like Unity's, and {engine.env_path} has no time scale. Leave it out."
        )
    if (time_scale := _training_time_scale(path, settings)) == 1:
        raise ConfigError(
            "--real-time compares time scale 1 with that of training, which is 1 too. "
            "Leave it out, or name another with --time-scale."
        )
    lineup = Lineup(load_exported(path, deterministic=evaluator.deterministic, seed=evaluator.seed))
    scores = []
    for scale in (time_scale, 1.0):
        logger.info("Playing at time scale %g.", scale)
        at_scale = settings.engine_settings.model_copy(update={"time_scale": scale})
        with evaluator.open_game([lineup], settings.model_copy(update={"engine_settings": at_scale})) as env:
            scores.append(scores_by_behavior(Scorer(env, episodes, lineup), lineup))
    speeds = TwoSpeeds(time_scale, *scores)
    _warn_of_gaps(speeds)
    return speeds


def _training_time_scale(path: Path, settings: RunSettings) -> float:
    """The one that `settings` name, or else that of the run in which `path` lies, or else the default."""
    if "time_scale" not in settings.engine_settings.model_fields_set and (
        stored := stored_section(path, "engine_settings")
    ):
        return load_settings({"engine_settings": stored}, runnable=False).engine_settings.time_scale
    return settings.engine_settings.time_scale


def _warn_of_gaps(speeds: TwoSpeeds) -> None:
    for name, change in differences(speeds.real_time, speeds.fast).items():
        if change.differs_from(0):
            logger.warning(
                "%r scores %.3f at time scale 1, but %.3f at %g, so players will not see what was trained. "
                "Move what affects the agent from Update to FixedUpdate, and off real-time clocks; "
                "or train with a lower --time-scale.",
                name,
                speeds.real_time[name].total.mean,
                speeds.fast[name].total.mean,
                speeds.time_scale,
            )
