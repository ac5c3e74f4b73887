"""Scoring trained models in a game."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import torch

from sparring.config.parameters import lesson_samplers
from sparring.config.settings import RunSettings
from sparring.config.starcraft import is_starcraft
from sparring.engines.catalog import Factory, open_env
from sparring.engines.protocol import Env
from sparring.errors import ConfigError
from sparring.fast.threads import modest_threads
from sparring.tools.intervals import Estimate
from sparring.tools.models import BASELINES, Model, baseline_models, load_models
from sparring.tools.trials import Score, Trials

logger = logging.getLogger(__name__)

Scores = dict[str, Score]  # by behavior


class Comparison(NamedTuple):
    scores: list[Scores]  # of each model
    played_itself: bool  # The game has sides, and each model played them all.


def evaluate_models(
    path: Path,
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
    paths: Sequence[Path],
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
            trials = Trials(env, episodes, models or baseline_models(str(path), game, env.behaviors, seed))
            scores.append(_scores(trials, models))
            played_itself |= trials.has_sides
    return Comparison(scores, played_itself)


def load_players(
    path: Path, game: str, seed: int, *, deterministic: bool, import_encoders: bool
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
    return _scores(Trials(env, episodes, models), models)


def _scores(trials: Trials, models: list[Model]) -> Scores:
    scores = {seat.behavior: trial.score() for seat, trial in trials.play().items()}
    if len(models) > 1 and (absent := [each.behavior for each in models if each.behavior not in scores]):
        logger.warning("These had not appeared when the others were done, and have no score: %s.", absent)
    return scores
