"""The kinds of evaluation: models or folders of seeds compared, two head to head, and one at two time scales."""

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
from sparring.checkpoints.stored import stored_section, with_stored_starcraft
from sparring.config.games import engine_of
from sparring.config.load import load_settings
from sparring.config.parameters import lesson_samplers
from sparring.config.settings import RunSettings
from sparring.engines.base import Engine, Env
from sparring.engines.catalog import open_env
from sparring.errors import ConfigError
from sparring.fast.hardware import modest_threads
from sparring.nets.policy import Policy
from sparring.play.player import DRAW, LOSS, WIN
from sparring.tools.models import BaselineLineup, Lineup, load_exported, load_models
from sparring.tools.scores import Estimate, Score, Scorecard, Scorer, Seat, mean_interval, share_of_points

logger = logging.getLogger(__name__)

_BASELINE_PREFIX = "baseline:"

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
        self.deterministic, self._import_encoders = deterministic, import_encoders

    def load(self, source: Path | Policy, *, seed_offset: int = 0) -> Lineup:
        """The models of a policy or at a path, or the engine's baseline for the path `baseline:NAME`."""
        seed = (self.seed + seed_offset) % 2**31
        if isinstance(source, Path) and (text := str(source).lower()).startswith(_BASELINE_PREFIX):
            return BaselineLineup(self.engine, self._baseline(text.removeprefix(_BASELINE_PREFIX)), seed)
        if isinstance(source, Path) and self.settings.env_settings.starcraft is None:
            self.settings = with_stored_starcraft(self.settings, source)
        how = {"deterministic": self.deterministic, "import_encoders": self._import_encoders}
        return Lineup(load_models(source, seed=seed, **how))

    @contextmanager
    def open_game(self, lineups: Sequence[Lineup], settings: RunSettings | None = None) -> Iterator[Env]:
        """The game, with each curriculum in the lesson that the models had reached, or else in its last.

        `settings` stand in for the evaluator's own.
        """
        settings, lessons = settings or self.settings, {}
        models = [model for lineup in lineups for model in lineup.models]
        for name, parameter in settings.environment_parameters.items():
            last = len(parameter.curriculum) - 1
            reached = max((model.lessons[name] for model in models if name in model.lessons), default=last)
            lessons[name] = min(reached, last)
            if last:
                lesson = parameter.curriculum[lessons[name]]
                logger.info("Parameter '%s' is in lesson '%s'.", name, lesson.name)
        with (
            closing(open_env(settings, self.seed, None, self.engine)) as env,
            modest_threads(),
            torch.random.fork_rng([]),
        ):
            torch.manual_seed(self.seed)
            env.set_parameters(lesson_samplers(settings.environment_parameters, self.seed, lessons))
            yield env

    def _baseline(self, name: str) -> str:
        known = {each.lower(): each for each in self.engine.baselines}
        if name not in known:
            choices = " or ".join(_BASELINE_PREFIX + each for each in known.values())
            remedy = choices or "a model, or a game that has baselines, as in --env builtin:MoveToBeacon"
            game = self.engine.env_path or "The Unity Editor"
            raise ConfigError(f"{game} has no baseline {name!r}. Name {remedy}.")
        return known[name]


class Comparison(NamedTuple):
    """Several models' scores in the same game."""

    scores: list[Scores]  # of each model
    played_itself: bool  # The game has sides, and each model played them all.


def evaluate_models(
    source: Path | Policy,
    settings: RunSettings,
    episodes: int,
    *,
    deterministic: bool,
    engine: Engine | None = None,
) -> Scores:
    """Score each behavior on the first `episodes` episodes that begin. See `Evaluator` for the arguments."""
    evaluator = Evaluator(settings, deterministic=deterministic, engine=engine)
    return compare_models(evaluator, [source], episodes).scores[0]


def compare_models(evaluator: Evaluator, sources: Sequence[Path | Policy], episodes: int) -> Comparison:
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
class Tally:
    """Matches, as the model saw them."""

    wins: int
    draws: int
    losses: int

    @property
    def points(self) -> Estimate:
        """The share of the points, a draw being half of one."""
        return share_of_points(self.wins, self.draws, self.losses)


@dataclass(frozen=True)
class Side:
    """What each of the two earned in the same seat."""

    seat: Seat
    model: Score
    opponent: Score

    @property
    def lead(self) -> Estimate:
        return self.model.lead_over(self.opponent)


@dataclass(frozen=True)
class Duel:
    """Two rounds: the model plays the `home` team and the opponent all others, and then they swap."""

    home: int
    at_home: Tally
    away: Tally
    sides: list[Side]

    @property
    def overall(self) -> Tally:
        home, away = self.at_home, self.away
        return Tally(home.wins + away.wins, home.draws + away.draws, home.losses + away.losses)


def duel(evaluator: Evaluator, ours: Lineup, theirs: Lineup, episodes: int) -> Duel:
    """Play both rounds, each with `episodes` episodes of each seat. The home team is the first to report."""
    teams: list[int] = []  # in the order in which they were met

    def play_round(home: Lineup, others: Lineup) -> dict[Seat, Scorecard]:
        def lineup_of(team: int) -> Lineup:
            if team not in teams:
                teams.append(team)
            return home if team == teams[0] else others

        with evaluator.open_game([ours, theirs]) as env:
            return Scorer(env, episodes, lineup_of).play()

    first = play_round(ours, theirs)
    if len(teams) < 2:
        raise ConfigError(
            "--against needs a game with two teams, and all agents of this one are on the same. "
            f"{evaluator.engine.advice.teams} "
            "To compare models that play alone, name them all and leave out --against."
        )
    second, home = play_round(theirs, ours), teams[0]
    sides = []
    for seat in sorted(first.keys() & second.keys(), key=lambda seat: (seat.team, seat.behavior)):
        model, opponent = (first, second) if seat.team == home else (second, first)
        sides.append(Side(seat, model[seat].score(), opponent[seat].score()))
    # The home team's results alone decide both rounds, so equal models come out even in any game.
    at_home, away = _count_results(first, home), _count_results(second, home)[::-1]
    return Duel(home, Tally(*at_home), Tally(*away), sides)


def _count_results(cards: dict[Seat, Scorecard], team: int) -> list[int]:
    """A team's wins, draws and losses. A group that spans several behaviors has one result."""
    by_match = {
        (number, group or seat.behavior): result
        for seat, card in cards.items()
        if seat.team == team
        for (number, group), result in card.results.items()
    }
    return [list(by_match.values()).count(result) for result in (WIN, DRAW, LOSS)]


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
