"""Opening a Gymnasium or PettingZoo game by its name, from a factory, or as the user has made it."""

import logging
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, cast

import gymnasium
from gymnasium.vector import SyncVectorEnv, VectorEnv

from sparring.config.imports import import_named
from sparring.config.settings import EnvSettings
from sparring.engines.forwarding import Forwarding
from sparring.engines.protocol import Env
from sparring.engines.python.copies import adapt, create, is_game, open_copies
from sparring.engines.python.faults import close_all
from sparring.engines.python.names import gym_factory, is_gym_id, zoo_factory
from sparring.engines.python.pool import ProcessPool
from sparring.errors import ConfigError
from sparring.steps import MOST_GAMES, Actions, Report

_log = logging.getLogger(__name__)

# Stands in `env_path` for a game that was given in Python, so that the settings are checked as a Python game's.
GIVEN_IN_PYTHON = "<factory>"


@dataclass(frozen=True)
class Instance:
    """The factory of a game that the user has created already."""

    game: Any

    def __call__(self) -> Any:
        return self.game


def open_gym(name: str, settings: EnvSettings, *, seed: int) -> Env:
    """`name` is `ID`, `module:ID` where the module registers the ID, or `module:factory`."""
    module, _, game_id = name.rpartition(":")
    if not game_id:
        raise ConfigError(
            f"gym:{name} names no game. Write gym:ID, such as gym:CartPole-v1, or gym:MODULE:ID."
        )
    if name == GIVEN_IN_PYTHON:
        raise ConfigError(
            "This run's game was given in Python. Pass it to sparring.train again, or name the function "
            "that creates it: --env gym:MODULE:FUNCTION."
        )
    if module and hasattr(found := import_named(module), game_id) and not is_gym_id(game_id):
        return open_factory(as_factory(getattr(found, game_id)), settings, seed=seed)
    factory = gym_factory(module, game_id)
    return _open(game_id, factory, create(game_id, factory, settings), settings, seed)


def open_pettingzoo(name: str, settings: EnvSettings, *, seed: int) -> Env:
    """`name` is as for `zoo_factory`."""
    factory = zoo_factory(name)
    return _open(name, factory, create(name, factory, settings), settings, seed)


def as_factory(given: Any) -> Callable[..., Any]:
    """From a game, its class, or a function that creates it."""
    if is_game(given):
        return Instance(given)
    if not callable(given):
        raise ConfigError(
            f"The game is {given!r:.100}, of the type {type(given).__module__}.{type(given).__name__}. Give a "
            "gymnasium.Env, a gymnasium.vector.VectorEnv, PettingZoo's ParallelEnv or AECEnv, or a function "
            "that creates one."
        )
    return cast("Callable[..., Any]", given)


def open_factory(factory: Callable[..., Any], settings: EnvSettings, *, seed: int) -> Env:
    """`factory(**env_kwargs)` returns a `gymnasium.Env`, a `VectorEnv`, a `ParallelEnv` or an `AECEnv`.

    A Gymnasium game's behavior is named by its registered ID, or else by its class.
    """
    if isinstance(factory, Instance):
        return _borrow(factory.game, settings, seed)
    first = create("The game's factory", factory, settings)
    return _open(_name_of(first), factory, first, settings, seed)


def python_config(game: object = None) -> dict[str, Any]:
    """The settings for Gymnasium and PettingZoo when no config file is given, shaped like such a file."""
    return {
        "env_settings": {"num_envs": 1 if isinstance(game, Instance) else 8},
        "default_settings": {
            "trainer_type": "ppo",
            "max_steps": 300_000,
            "time_horizon": 1000,
            "summary_freq": 20_000,
            "hyperparameters": {"batch_size": 128, "buffer_size": 2048, "num_epoch": 6},
            "network_settings": {"normalize": True, "hidden_units": 64, "num_layers": 2},
        },
    }


def _open(name: str, factory: Callable[..., Any], first: Any, settings: EnvSettings, seed: int) -> Env:
    """`first` is a game that the factory has made, which shows its kind."""
    if isinstance(first, VectorEnv):  # It brings its own copies and processes.
        return open_copies(name, factory, settings, seed, range(1), first)
    if settings.num_envs > MOST_GAMES:
        close_all(name, [first])
        raise ConfigError(f"num_envs is {settings.num_envs:,}, above the limit of {MOST_GAMES:,}. Lower it.")
    if not settings.subprocesses:
        return open_copies(name, factory, settings, seed, range(settings.num_envs), first)
    close_all(name, [first])
    workers = min(settings.num_envs, _cores())
    edges = [settings.num_envs * worker // workers for worker in range(workers + 1)]
    openers = [partial(open_copies, name, factory, settings, seed, range(*ends)) for ends in pairwise(edges)]
    return ProcessPool(name, openers, timeout=settings.timeout_wait)


def _borrow(game: Any, settings: EnvSettings, seed: int) -> Env:
    """One copy. Copying a game may share its connections, or lose what was set after its constructor."""
    name = _name_of(game)
    if settings.env_kwargs:
        raise ConfigError(
            f"{name} has been created already, so env_kwargs cannot reach it. Remove them, or give its class "
            "or a function that creates it."
        )
    if (settings.num_envs > 1 or settings.subprocesses) and not isinstance(game, VectorEnv):
        _log.warning(
            "%s has been created already, so it is played as one copy, in this process. For num_envs and "
            "subprocesses to apply, give its class or a function that creates it.",
            name,
        )
    return _Borrowed(adapt(name, {0: game}, settings, seed))


class _Borrowed(Forwarding):
    """Leaves the game open, since its owner may go on to use it."""

    def reset(self) -> Report:
        return self._env.reset()

    def step(self, actions: Mapping[str, Actions]) -> Report:
        return self._env.step(actions)

    def close(self) -> None:
        pass


def _name_of(game: Any) -> str:
    base = game.unwrapped
    if isinstance(base, gymnasium.Env | VectorEnv) and base.spec:
        return base.spec.id
    return _name_of(base.envs[0]) if isinstance(base, SyncVectorEnv) else type(base).__name__


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
