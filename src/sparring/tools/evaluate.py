"""The kinds of evaluation: one model, several compared, two head to head, and one at two time scales."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch
import yaml

from sparring.checkpoints.folder import RunFolder
from sparring.config.load import load_settings
from sparring.config.parameters import lesson_samplers
from sparring.config.settings import RunSettings
from sparring.config.starcraft import is_starcraft
from sparring.engines.advice import engine_of
from sparring.engines.catalog import Factory, open_env
from sparring.engines.protocol import Env
from sparring.errors import ConfigError
from sparring.fast.hardware import modest_threads
from sparring.nets.policy import Policy
from sparring.play.player import DRAW, LOSS, WIN
from sparring.tools.models import BASELINES, Model, baseline_models, load_exported, load_models
from sparring.tools.scores import Estimate, Score, Scorecard, Scorer, Seat, share_of_points

_WITHOUT_TIME_SCALE = ("builtin:", "gym:", "pettingzoo:", "sc2:")
logger = logging.getLogger(__name__)

Scores = dict[str, Score]  # by behavior


class Comparison(NamedTuple):
    scores: list[Scores]  # of each model
    played_itself: bool  # The game has sides, and each model played them all.


def evaluate_models(
    path: Path | Policy,
    settings: RunSettings,
    episodes: int,
    *,
    deterministic: bool,
    factory: Factory | None = None,
    import_encoders: bool = False,
) -> Scores:
    """Play the models at `path`, or one of the `BASELINES`, in the game that `settings` or `factory` give."""
    comparison = compare_models(
        [path],
        settings,
        episodes,
        deterministic=deterministic,
        factory=factory,
        import_encoders=import_encoders,
    )
    return comparison.scores[0]


def compare_models(
    paths: Sequence[Path | Policy],
    settings: RunSettings,
    episodes: int,
    *,
    deterministic: bool,
    factory: Factory | None = None,
    import_encoders: bool = False,
) -> Comparison:
    """Score each path in a fresh game, all with one seed and in the same lessons."""
    seed, game = settings.env_settings.real_seed(), settings.env_settings.env_path or ""
    how = {"deterministic": deterministic, "import_encoders": import_encoders}
    loaded = [load_players(path, game, seed, **how) for path in paths]  # first, so that a typo costs no time
    everyone, scores, played_itself = [model for models in loaded for model in models], [], False
    for path, models in zip(paths, loaded, strict=True):
        with game_for(everyone, settings, seed, factory) as env:
            scorer = Scorer(env, episodes, models or baseline_models(str(path), game, env.behaviors, seed))
            scores.append(scores_by_behavior(scorer, models))
            played_itself |= scorer.has_sides
    return Comparison(scores, played_itself)


def load_players(
    path: Path | Policy, game: str, seed: int, *, deterministic: bool, import_encoders: bool
) -> list[Model]:
    """As `load_models`. For one of the `BASELINES` it is empty: they are made once the game is open."""
    if str(path).lower() not in BASELINES:
        return load_models(path, deterministic=deterministic, seed=seed, import_encoders=import_encoders)
    if not is_starcraft(game):
        raise ConfigError(
            f"{path} plays StarCraft II only. Pass such a game, as in --env builtin:MoveToBeacon."
        )
    return []


def differences(scores: Scores, reference: Scores) -> dict[str, Estimate]:
    """By how much each behavior that both have scored more than in `reference`."""
    return {name: scores[name].lead_over(reference[name]) for name in scores if name in reference}


@contextmanager
def game_for(models: list[Model], settings: RunSettings, seed: int, factory: Factory | None) -> Iterator[Env]:
    """The game, with each curriculum in the lesson that the models had reached, or else in its last."""
    lessons = {}
    for name, parameter in settings.environment_parameters.items():
        last = len(parameter.curriculum) - 1
        reached = max((model.lessons[name] for model in models if name in model.lessons), default=last)
        lessons[name] = min(reached, last)
        if last:
            logger.info("Parameter '%s' is in lesson '%s'.", name, parameter.curriculum[lessons[name]].name)
    with closing(open_env(settings, seed, None, factory)) as env, modest_threads(), torch.random.fork_rng([]):
        torch.manual_seed(seed)
        env.set_parameters(lesson_samplers(settings.environment_parameters, seed, lessons))
        yield env


def play(env: Env, models: list[Model], episodes: int) -> Scores:
    """Score each behavior on the first `episodes` episodes that begin."""
    return scores_by_behavior(Scorer(env, episodes, models), models)


def scores_by_behavior(scorer: Scorer, models: list[Model]) -> Scores:
    """Let the scorer play, and warn of any of its `models` that the game never asked for."""
    scores = {seat.behavior: card.score() for seat, card in scorer.play().items()}
    if len(models) > 1 and (absent := [each.behavior for each in models if each.behavior not in scores]):
        logger.warning("These had not appeared when the others were done, and have no score: %s.", absent)
    return scores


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


def duel_models(
    path: Path,
    opponent: Path,
    settings: RunSettings,
    episodes: int,
    *,
    deterministic: bool,
    import_encoders: bool = False,
) -> Duel:
    """`duel`, of the models at two paths."""
    seed = settings.env_settings.real_seed()
    ours, theirs = (  # With one seed, their random choices would be each other's.
        load_models(
            each, deterministic=deterministic, seed=(seed + offset) % 2**31, import_encoders=import_encoders
        )
        for offset, each in enumerate((path, opponent))
    )
    return duel(ours, theirs, settings, episodes, seed)


def duel(
    ours: list[Model],
    theirs: list[Model],
    settings: RunSettings,
    episodes: int,
    seed: int,
    factory: Factory | None = None,
) -> Duel:
    """Each round has `episodes` episodes of each seat. The home team is the first to report."""
    teams: list[int] = []  # in the order in which they were met

    def play_round(home: list[Model], others: list[Model]) -> dict[Seat, Scorecard]:
        def models_of(team: int) -> list[Model]:
            if team not in teams:
                teams.append(team)
            return home if team == teams[0] else others

        with game_for(ours + theirs, settings, seed, factory) as env:
            return Scorer(env, episodes, models_of).play()

    first = play_round(ours, theirs)
    if len(teams) < 2:
        raise ConfigError(
            "--against needs a game with two teams, and all agents of this one are on the same. "
            f"{engine_of(settings.env_settings.env_path).teams} "
            "To compare models that play alone, name them all and leave out --against."
        )
    second, home = play_round(theirs, ours), teams[0]
    sides = []
    for seat in sorted(first.keys() & second.keys(), key=lambda seat: (seat.team, seat.behavior)):
        model, opponent = (first, second) if seat.team == home else (second, first)
        sides.append(Side(seat, model[seat].score(), opponent[seat].score()))
    # The home team's results alone decide both rounds, so equal models come out even in any game.
    return Duel(
        home, Tally(*_count_results(first, home)), Tally(*reversed(_count_results(second, home))), sides
    )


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
    """The same files' scores."""

    time_scale: float  # of training
    fast: Scores
    real_time: Scores


def at_training_speed(path: Path, settings: RunSettings) -> RunSettings:
    """The settings with the time scale of the run that `path` lies in, unless they name one themselves."""
    if "time_scale" in settings.engine_settings.model_fields_set:
        return settings
    for folder in [path, *path.absolute().parents[:3]]:
        if (file := RunFolder(folder).configuration).is_file():
            return _with_time_scale(_stored_time_scale(file), settings)
    return settings


def _stored_time_scale(file: Path) -> float:
    """Only this section is read, since to validate the behaviors would import the classes that they name."""
    try:
        engine = yaml.safe_load(file.read_bytes()).get("engine_settings") or {}
    except (yaml.YAMLError, AttributeError) as error:
        raise ConfigError(f"{file} is damaged. Name the time scale of training with --time-scale.") from error
    return load_settings({"engine_settings": engine}, runnable=False).engine_settings.time_scale


def score_at_both_speeds(
    path: Path, settings: RunSettings, episodes: int, *, deterministic: bool
) -> TwoSpeeds:
    """Play at the time scale of `settings` and then at 1, and warn of each behavior whose scores differ."""
    game, time_scale = settings.env_settings.env_path or "", settings.engine_settings.time_scale
    if game.startswith(_WITHOUT_TIME_SCALE):
        raise ConfigError(f"--real-time is for Unity games, and {game} has no time scale. Leave it out.")
    if time_scale == 1:
        raise ConfigError(
            "--real-time compares time scale 1 with that of training, which is 1 too. "
            "Leave it out, or name another with --time-scale."
        )
    seed, scores = settings.env_settings.real_seed(), []
    models = load_exported(path, deterministic=deterministic, seed=seed)
    for scale in (time_scale, 1.0):
        logger.info("Playing at time scale %g.", scale)
        with game_for(models, _with_time_scale(scale, settings), seed, None) as env:
            scores.append(play(env, models, episodes))
    speeds = TwoSpeeds(time_scale, *scores)
    _warn_of_gaps(speeds)
    return speeds


def _with_time_scale(time_scale: float, settings: RunSettings) -> RunSettings:
    engine = settings.engine_settings.model_copy(update={"time_scale": time_scale})
    return settings.model_copy(update={"engine_settings": engine})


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
