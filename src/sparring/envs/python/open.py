"""Opening a Gymnasium or PettingZoo game by its name or from a factory."""

import importlib.util
import os
import pkgutil
import sys
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import SyncVectorEnv, VectorEnv

from sparring.config.fields import did_you_mean
from sparring.config.imports import import_named
from sparring.config.settings import EnvSettings
from sparring.envs.protocol import Env
from sparring.envs.python.copies import create, open_copies
from sparring.envs.python.faults import close_all
from sparring.envs.python.pool import ProcessPool
from sparring.errors import ConfigError
from sparring.steps import MOST_GAMES


def open_gym(name: str, settings: EnvSettings, *, seed: int) -> Env:
    """`name` is `ID`, or `module:ID` where the module registers the ID. The ID names the behavior."""
    module, _, game_id = name.rpartition(":")
    if not game_id:
        raise ConfigError(
            f"gym:{name} names no game. Write gym:ID, such as gym:CartPole-v1, or gym:MODULE:ID."
        )
    if module:
        import_named(module)
    # The registry's entry travels to worker processes, where a script's own `register` call may not run.
    factory = partial(_make_gym, module, gymnasium.registry.get(game_id, game_id))
    return _open(game_id, factory, create(game_id, factory, settings), settings, seed)


def open_pettingzoo(name: str, settings: EnvSettings, *, seed: int) -> Env:
    """`name` is a module with a `parallel_env` or an `env` function, or `module:factory`."""
    if importlib.util.find_spec("pettingzoo") is None:
        raise ConfigError(
            f"pettingzoo:{name} needs PettingZoo, which is not installed. Install Sparring's `pettingzoo` "
            "extra, or run: pip install pettingzoo"
        )
    try:
        found = import_named(name)
    except ConfigError as error:
        raise ConfigError(f"{error}{_likely_module(name)}") from error
    factory = found if ":" in name else getattr(found, "parallel_env", getattr(found, "env", None))
    if not callable(factory):
        raise ConfigError(
            f"pettingzoo:{name} names nothing that creates a game. Name a module that has a parallel_env or "
            "an env function, such as pettingzoo.classic.tictactoe_v3, or write pettingzoo:MODULE:FUNCTION."
        )
    return _open(name, factory, create(name, factory, settings), settings, seed)


def open_factory(factory: Callable[..., Any], settings: EnvSettings, *, seed: int) -> Env:
    """`factory(**env_kwargs)` returns a `gymnasium.Env`, a `VectorEnv`, a `ParallelEnv` or an `AECEnv`.

    A Gymnasium game's behavior is named by its registered ID, or else by its class.
    """
    if not callable(factory):
        raise ConfigError(
            f"Expected a function that creates the game, got {factory}. Put `lambda:` before it."
        )
    first = create("The game's factory", factory, settings)
    return _open(_name_of(first), factory, first, settings, seed)


def python_config() -> dict[str, Any]:
    """The settings for Gymnasium and PettingZoo when no config file is given, shaped like such a file."""
    return {
        "env_settings": {"num_envs": 8},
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


def _make_gym(module: str, game: EnvSpec | str, /, **kwargs: Any) -> gymnasium.Env[Any, Any]:
    if module:
        import_named(module)
    # Gymnasium's checker would speak first, and without naming the sensor at fault.
    return gymnasium.make(game, **{"disable_env_checker": True, **kwargs})


def _name_of(game: Any) -> str:
    base = game.unwrapped
    if isinstance(base, gymnasium.Env | VectorEnv) and base.spec:
        return base.spec.id
    return _name_of(base.envs[0]) if isinstance(base, SyncVectorEnv) else type(base).__name__


def _likely_module(name: str) -> str:
    """A hint at the sibling that was meant: games change their version number from release to release."""
    package = name.partition(":")[0].rpartition(".")[0]
    folders = getattr(sys.modules.get(package), "__path__", [])
    siblings = [f"{package}.{module.name}" for module in pkgutil.iter_modules(folders) if not module.ispkg]
    return "" if name.partition(":")[0] in siblings else did_you_mean(name, siblings)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
