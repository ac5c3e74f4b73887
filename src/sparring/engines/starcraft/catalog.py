"""Opening StarCraft II, real or simulated. Neither is imported before it is needed."""

import importlib.util
from importlib import resources
from typing import Any

import numpy as np
import yaml

from sparring import ram
from sparring.config.settings import EnvSettings
from sparring.config.starcraft import StarCraftSettings
from sparring.engines.builtin.copies import agent_bytes, check_copies
from sparring.engines.protocol import Env
from sparring.engines.starcraft.agents import Flat, SelectThenMove
from sparring.errors import ConfigError

GAMES_IN_A_COPY = 16
_AGENTS: dict[str, type[SelectThenMove | Flat]] = {"select_then_move": SelectThenMove, "flat": Flat}


def open_simulated(name: str, game: EnvSettings, seed: int) -> Env:
    """One of the `MINI_GAMES`."""
    from sparring.engines.starcraft.simulation import SimulatedGames

    settings = game.starcraft or StarCraftSettings()
    copies, rng = game.num_envs * game.num_areas, np.random.default_rng(seed % 2**64)
    one = _AGENTS[settings.agent](SimulatedGames(name, settings, 1, rng), settings)
    check_copies(name, copies, GAMES_IN_A_COPY * max(map(agent_bytes, one.behaviors.values())))
    games = SimulatedGames(name, settings, GAMES_IN_A_COPY * copies, rng)
    return _AGENTS[settings.agent](games, settings)


def open_real(name: str, game: EnvSettings, seed: int) -> Env:
    """Launch `num_envs` copies of the installed game on a map."""
    if not all(map(importlib.util.find_spec, ("s2clientprotocol", "websocket"))):
        raise ConfigError(
            f"sc2:{name} needs pys2clientprotocol and websocket-client. Install Sparring's `starcraft` extra."
        )
    from sparring.engines.starcraft.real import RealGames

    ram.require(
        game.num_envs * ram.GAME_PROCESS, f"{game.num_envs:,} StarCraft II games", "Lower --num-envs."
    )
    settings = game.starcraft or StarCraftSettings()
    games = RealGames(name, settings, game.num_envs, seed=seed, timeout=game.timeout_wait)
    return _AGENTS[settings.agent](games, settings)


def starcraft_config() -> dict[str, Any]:
    """The settings that train any map when no config file is given."""
    text = resources.files("sparring.engines.starcraft").joinpath("defaults.yaml").read_text(encoding="utf-8")
    return yaml.safe_load(text)
