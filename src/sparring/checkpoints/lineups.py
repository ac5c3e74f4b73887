"""Who plays each behavior of a game without learning: models, a baseline, or a user's function."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sparring.checkpoints.models import Model, load_models
from sparring.config.behavior import BASELINE_PREFIX, names_function
from sparring.config.registry import import_named
from sparring.engines.base import Engine, Env
from sparring.engines.wrappers.function import FunctionPlayer
from sparring.errors import CheckpointError, ConfigError
from sparring.nets.custom import UserCode
from sparring.nets.policy import Policy
from sparring.play.collector import ScriptedActor
from sparring.spec import BehaviorSpec
from sparring.steps import Actions, Array

# A path, or text that the command line has made one: `baseline:NAME` or `module:function`.
PlayerSource = Path | Policy | Callable[..., Any]

_RANDOM = "random"


class Lineup:
    """Says which of some models plays each behavior of a game."""

    def __init__(self, models: Sequence[Model]) -> None:
        self.models = models

    def model_for(self, name: str, env: Env) -> Model:
        """The behavior's namesake, or the only model if the game has only one behavior."""
        named, behaviors = [model for model in self.models if model.behavior == name], env.behaviors
        if not named and (len(self.models) > 1 or len(behaviors) > 1):
            raise CheckpointError(
                f"The game has the behaviors {list(behaviors)}, and {name!r} has no model among "
                f"{[model.behavior for model in self.models]}. Name the folder of a run that trained them all."
            )
        return (named or self.models)[0].fitted(behaviors[name], f"the behavior {name!r}")


class _BaselineLineup(Lineup):
    """Has random choices, or one of an engine's baselines, play every behavior."""

    def __init__(self, engine: Engine, baseline: str, rng: np.random.Generator) -> None:
        super().__init__([])
        known = {each.lower(): each for each in (_RANDOM, *engine.baselines)}
        if baseline not in known:
            choices = " or ".join(BASELINE_PREFIX + each for each in known.values())
            game = engine.env_path or "The Unity Editor"
            raise ConfigError(f"{game} has no baseline {baseline!r}. Name {choices}.")
        self._engine, self._baseline, self._rng = engine, known[baseline], rng

    def model_for(self, name: str, env: Env) -> Model:
        spec = env.behaviors[name]
        if self._baseline in self._engine.baselines:
            script = self._engine.baseline(self._baseline, name, spec, self._rng)
        else:
            script = partial(random_actions, spec, self._rng)
        return Model(name, spec, ScriptedActor(script), memory_size=0)


class _FunctionLineup(Lineup):
    """Has a user's function play every behavior."""

    def __init__(self, function: Any, name: str) -> None:
        super().__init__([])
        if not callable(function):
            raise ConfigError(
                f"{name} is not a function. Name one that takes an observation and returns an action."
            )
        self._function, self._name = function, name
        self._guard = UserCode(name, "It is called with one agent's observation, and must return its action.")

    def model_for(self, name: str, env: Env) -> Model:
        with self._guard:
            player = FunctionPlayer(self._function, self._name, name, env)

        def guarded(observations: list[Array], masks: Array) -> Actions:
            with self._guard:
                return player(observations, masks)

        return Model(name, env.behaviors[name], ScriptedActor(guarded), memory_size=0)


def load_lineup(
    source: PlayerSource,
    engine: Engine,
    rng: np.random.Generator,
    *,
    deterministic: bool = False,
    import_encoders: bool = False,
) -> Lineup:
    """The players that `source` stands for. They draw from `rng`."""
    if isinstance(source, Path):
        if (text := str(source)).lower().startswith(BASELINE_PREFIX):
            return _BaselineLineup(engine, text.lower().removeprefix(BASELINE_PREFIX), rng)
        if names_function(text):
            return _FunctionLineup(import_named(text), text)
    elif not isinstance(source, Policy):
        return _FunctionLineup(source, player_name(source))
    return Lineup(load_models(source, deterministic=deterministic, seed=rng, import_encoders=import_encoders))


def player_name(source: PlayerSource) -> str:
    """What to call it in results."""
    return str(source) if isinstance(source, Path) else getattr(source, "__name__", type(source).__name__)


def random_actions(
    spec: BehaviorSpec, rng: np.random.Generator, observations: list[Array], masks: Array
) -> Actions:
    """Any value, and any allowed choice, with equal chances."""
    branches = np.split(rng.random(masks.shape) + masks, np.cumsum(spec.branches, dtype=int), axis=1)[:-1]
    discrete = np.array([lots.argmax(axis=1) for lots in branches], np.int64).reshape(-1, len(masks)).T
    return Actions(rng.uniform(-1, 1, (len(masks), spec.continuous)).astype(np.float32), discrete)
