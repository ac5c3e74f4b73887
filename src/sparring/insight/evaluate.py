"""Scoring trained models in a game."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from sparring.config.parameters import lesson_samplers
from sparring.config.settings import RunSettings
from sparring.config.starcraft import is_starcraft
from sparring.envs.catalog import Factory, open_env
from sparring.envs.protocol import Env
from sparring.errors import ConfigError, GameError
from sparring.experience.roster import Episodes
from sparring.fast.threads import modest_threads
from sparring.insight.models import BASELINES, Model, baseline_models, load_models, match_model
from sparring.run.collector import Collector
from sparring.run.quarantine import find_faults, is_finite
from sparring.steps import Actions, Steps

logger = logging.getLogger(__name__)

MAX_EPISODE_STEPS = 100_000


@dataclass(frozen=True)
class Score:
    """How one behavior did."""

    mean_reward: float
    std_reward: float
    min_reward: float
    max_reward: float
    mean_group_reward: float
    mean_length: float  # decisions
    episodes: int


def evaluate_models(
    path: Path,
    settings: RunSettings,
    episodes: int,
    *,
    deterministic: bool,
    factory: Factory | None = None,
    import_encoders: bool = False,
) -> dict[str, Score]:
    """Play the models at `path`, or one of the `BASELINES`, in the game that `settings` or `factory` give."""
    seed = settings.env_settings.real_seed()
    if str(path) in BASELINES:
        return _evaluate_baseline(str(path), settings, seed, episodes)
    models = load_models(path, deterministic=deterministic, seed=seed, import_encoders=import_encoders)
    with game_for(models, settings, seed, factory) as env:
        return play(env, models, episodes)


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


def _evaluate_baseline(which: str, settings: RunSettings, seed: int, episodes: int) -> dict[str, Score]:
    game = settings.env_settings.env_path or ""
    if not is_starcraft(game):
        raise ConfigError(
            f"{which} plays StarCraft II only. Pass such a game, as in --env builtin:MoveToBeacon."
        )
    with closing(open_env(settings, seed, None)) as env:
        return play(env, baseline_models(which, game, env.behaviors, seed), episodes)


def play(env: Env, models: list[Model], episodes: int) -> dict[str, Score]:
    """Score each behavior on the first `episodes` episodes that *begin*.

    The first that end would be the short ones: with many agents, mostly the failures.
    """
    trials: dict[str, _Trial] = {}
    report = env.reset()
    while True:
        if report.restarted:
            raise GameError(
                "A player crashed or the Editor was stopped, and the lost episodes would skew the score."
            )
        actions = {}
        for name, steps in report.steps.items():
            if name not in trials:
                trials[name] = _Trial(name, match_model(name, env.behaviors, models), episodes)
            if (chosen := trials[name].act(steps)) is not None:
                actions[name] = chosen
        if trials and all(trial.complete for trial in trials.values()):
            if len(models) > 1 and (
                absent := [each.behavior for each in models if each.behavior not in trials]
            ):
                logger.warning(
                    "These had not appeared when the others were done, and have no score: %s.", absent
                )
            return {name: trial.score() for name, trial in trials.items()}
        for name, trial in trials.items():
            trial.note_exchange(present=name in report.steps)
        report = env.step(actions)


class _Trial:
    """One behavior's episodes."""

    def __init__(self, name: str, model: Model, episodes: int) -> None:
        self._name, self._spec, self._wanted = name, model.spec, episodes
        self._collector = Collector(model.spec, model.actor, model.memory_size, record=False)
        self._counted: list[tuple[float, float, int]] = []  # reward, group reward, length
        self._absent_for = 0  # exchanges

    @property
    def complete(self) -> bool:
        return len(self._counted) == self._wanted

    def act(self, steps: Steps) -> Actions | None:
        if not is_finite(steps):  # Leaving such episodes out would skew the score.
            raise GameError(next(iter(find_faults(self._name, self._spec, steps).values())))
        actions, ended = self._collector.act(steps)
        if ended is not None:
            self._count(ended)
        if not self.complete and self._collector.roster.oldest_age() > MAX_EPISODE_STEPS:
            raise GameError(
                f"An episode of {self._name!r} has not ended after {MAX_EPISODE_STEPS:,} decisions, so it has no "
                "score. Give the agent a Max Step or a time limit; if it is stuck, leave out --deterministic."
            )
        return actions

    def note_exchange(self, *, present: bool) -> None:
        self._absent_for = 0 if present else self._absent_for + 1
        if not self.complete and self._absent_for > MAX_EPISODE_STEPS:
            raise GameError(
                f"{self._name!r} finished {len(self._counted)} of {self._wanted} episodes, and has not appeared in "
                f"{MAX_EPISODE_STEPS:,} exchanges since. Ask for fewer with --episodes."
            )

    def score(self) -> Score:
        rewards, group_rewards, lengths = np.array(self._counted).T
        return Score(
            mean_reward=float(rewards.mean()),
            std_reward=float(rewards.std()),
            min_reward=float(rewards.min()),
            max_reward=float(rewards.max()),
            mean_group_reward=float(group_rewards.mean()),
            mean_length=float(lengths.mean()),
            episodes=len(rewards),
        )

    def _count(self, ended: Episodes) -> None:
        early = ended.births < self._wanted
        self._counted += zip(
            ended.returns[early], ended.group_returns[early], ended.lengths[early], strict=True
        )
