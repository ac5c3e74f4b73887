"""From the value of `--env` to a game. Each kind of game is imported only when it is opened."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sparring.config.games import spelled_env
from sparring.config.settings import RunSettings
from sparring.config.starcraft import is_starcraft
from sparring.engines.protocol import Env

Factory = Callable[..., Any]  # makes a Gymnasium or PettingZoo environment


def open_env(
    settings: RunSettings, seed: int, log_folder: Path | None, factory: Factory | None = None
) -> Env:
    """Start the game that the settings name, or the one that `factory` makes."""
    game = settings.env_settings
    kind, _, name = (game.env_path or "").partition(":")
    if factory is not None or kind in ("gym", "pettingzoo"):
        from sparring.engines.python.open import open_factory, open_gym, open_pettingzoo

        if factory is not None:
            return open_factory(factory, game, seed=seed)
        return (open_gym if kind == "gym" else open_pettingzoo)(name, game, seed=seed)
    if is_starcraft(game.env_path):
        from sparring.engines.starcraft.catalog import open_real, open_simulated

        return (open_real if kind == "sc2" else open_simulated)(name, game, seed)
    if kind == "builtin":
        from sparring.engines.builtin.catalog import open_builtin

        return open_builtin(name, seed=seed, copies=game.num_envs * game.num_areas)
    from sparring.engines.unity.env import UnityEnv

    return UnityEnv(game, settings.engine_settings, seed=seed, log_folder=log_folder, debug=settings.debug)


def located(settings: RunSettings, place: int) -> RunSettings:
    """For one of several processes that each start the game: with ports of its own, and a player's whole path."""
    game = settings.env_settings
    own: dict[str, Any] = {"base_port": game.base_port + place * game.num_envs}
    if game.env_path and game.env_path.partition(":")[0] not in ("builtin", "gym", "pettingzoo", "sc2"):
        own["env_path"] = os.path.abspath(os.path.expanduser(game.env_path.strip()))  # noqa: PTH100, PTH111
    return settings.model_copy(update={"env_settings": game.model_copy(update=own)})


def default_config(env: str | Factory | None) -> dict[str, Any] | None:
    """The settings for a run that has no config file. None stands for ML-Agents' defaults."""
    env = spelled_env(env) if isinstance(env, str) else env
    kind, _, name = env.partition(":") if isinstance(env, str) else ("", "", "")
    if callable(env) or kind in ("gym", "pettingzoo"):
        from sparring.engines.python.open import python_config

        return python_config(env)
    if is_starcraft(env):
        from sparring.engines.starcraft.catalog import starcraft_config

        return starcraft_config()
    if kind == "builtin":
        from sparring.engines.builtin.catalog import builtin_config

        return builtin_config(name)
    return None
