"""From what a user gives as the game to its `Engine`, and from that to a running `Env`."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from sparring.config.games import checked_engine, engine_of
from sparring.config.registry import ENGINES
from sparring.config.settings import RunSettings
from sparring.engines.base import BundledEngine, Engine, Env, Launch
from sparring.engines.checks import Checked, failure
from sparring.engines.pool import copy_seed, open_copies, pool_of
from sparring.engines.python.engine import GivenEngine
from sparring.errors import ConfigError


def as_engine(game: Any) -> Engine:
    """The engine for a value of `--env`, an engine or its class, or an environment, its class or its factory."""
    if isinstance(game, Engine):
        return checked_engine(game)
    if isinstance(game, type) and issubclass(game, Engine):
        return engine_of(f"{ENGINES.name_for(game)}:")
    if game is not None and not isinstance(game, str | os.PathLike):
        return GivenEngine(game)
    if game is not None and not os.fspath(game).strip():
        raise ConfigError("The game's path is empty. Name a game, or give None for the Unity Editor.")
    return engine_of(None if game is None else os.fspath(game))


def open_env(settings: RunSettings, seed: int, log_folder: Path | None, engine: Engine | None = None) -> Env:
    """Start all copies of `engine`'s game. None means the one that the settings name."""
    game = settings.env_settings
    engine = as_engine(engine or game.env_path)
    options = _options(engine, game.env_kwargs)
    launch = Launch(seed, options, game, settings.engine_settings, log_folder, settings.debug)
    if isinstance(engine, BundledEngine):
        return engine.open(launch)
    if game.num_envs == 1 and not game.subprocesses:
        return _open_checked(engine, launch)
    name = _label(engine)
    return open_copies(name, partial(_open_copy, engine, launch), partial(pool_of, name, game.num_envs), game)


def with_own_ports(settings: RunSettings, place: int) -> RunSettings:
    """The settings of the process at `place` among several that each start the game, so that no ports clash."""
    game = settings.env_settings
    game = game.model_copy(update={"base_port": game.base_port + place * game.num_envs})
    return settings.model_copy(update={"env_settings": game})


def _options(engine: Engine, env_kwargs: dict[str, Any]) -> Any:
    try:
        return engine.Settings and engine.Settings(**env_kwargs)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, ("env_settings", "env_kwargs", *problem["loc"])))
        raise ConfigError(f"{key} does not suit {_label(engine)}: {problem['msg']}.") from None


def _open_checked(engine: Engine, launch: Launch) -> Env:
    try:
        return Checked(_label(engine), engine.open(launch))
    except Exception as error:
        raise failure(_label(engine), "open", error, native=True) from error


def _open_copy(engine: Engine, launch: Launch, number: int) -> Env:
    """One of several copies, with a seed, a port and a log folder of its own."""
    settings = launch.env_settings
    own = replace(
        launch,
        seed=copy_seed(launch.seed, number),
        env_settings=settings.model_copy(update={"num_envs": 1, "base_port": settings.base_port + number}),
        log_folder=launch.log_folder and launch.log_folder / f"game-{number}",
    )
    return _open_checked(engine, own)


def _label(engine: Engine) -> str:
    return type(engine).__name__
