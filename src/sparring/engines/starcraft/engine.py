"""StarCraft II as an engine, real or simulated. Neither is imported before it is opened."""

import importlib.util
from collections.abc import Mapping
from importlib import resources
from typing import Any, ClassVar

import numpy as np
import yaml

from sparring import ram
from sparring.config.settings import EnvSettings
from sparring.config.starcraft import StarCraftSettings
from sparring.engines.base import Advice, Baseline, BundledEngine, Env, Launch
from sparring.engines.builtin.engine import agent_bytes, check_copies
from sparring.engines.starcraft.games import Games
from sparring.errors import ConfigError
from sparring.spec import BehaviorSpec
from sparring.steps import Actions

GAMES_IN_A_COPY = 16

_ADVICE = Advice(
    reward_code="the map's score",
    observation_code="env_settings.starcraft.layers",
    end_episodes="Use a map whose triggers end the game, as the mini-games' do.",
    restart_episodes="Check the map's triggers, and lower env_settings.starcraft.step_mul.",
    decide_less_often="Or raise env_settings.starcraft.step_mul.",
    read_afresh="Add a layer that shows the units, such as player_relative, to env_settings.starcraft.layers.",
    unused_inputs="Otherwise take the layers that this map does not use out of env_settings.starcraft.layers.",
    teams="A mini-game has one side only.",
    groups="A mini-game has no groups.",
    watch="The simulated mini-games have the real ones' names: write builtin: in place of sc2:.",
)


class StarCraftEngine(BundledEngine):
    """The installed game. The name is a map's."""

    title = "a StarCraft II game"
    reads = frozenset({"starcraft"})
    advice = _ADVICE
    render_options: ClassVar[Mapping[str, Any] | None] = None
    baselines = ("scripted",)

    def open(self, launch: Launch) -> Env:
        if not all(map(importlib.util.find_spec, ("s2clientprotocol", "websocket"))):
            raise ConfigError(
                f"sc2:{self.name} needs pys2clientprotocol and websocket-client. "
                "Install Sparring's `starcraft` extra."
            )
        from sparring.engines.starcraft.real import RealGames

        game = launch.env_settings
        ram.require(self.memory_bytes(game), f"{game.num_envs:,} StarCraft II games", "Lower --num-envs.")
        settings = game.starcraft or StarCraftSettings()
        games = RealGames(self.name, settings, game.num_envs, seed=launch.seed, timeout=game.timeout_wait)
        return _with_agents(games, settings)

    def default_config(self) -> dict[str, Any]:
        return _defaults()["select_then_move"]

    def auto_config(self, defaults: dict[str, Any], written: Mapping[str, Any]) -> dict[str, Any]:
        """The flat agent, which can play any map. A config that names no `agent` has always meant the other."""
        return defaults if written else defaults | {"behaviors": {}} | _defaults()["flat"]

    def memory_bytes(self, settings: EnvSettings) -> int:
        return ram.GAME_PROCESS * settings.num_envs

    def baseline(self, which: str, behavior: str, spec: BehaviorSpec, rng: np.random.Generator) -> Baseline:
        from sparring.engines.starcraft.baselines import ScriptedPlayer

        player = ScriptedPlayer(behavior, spec, self.name, rng)
        return lambda observations, masks: Actions(
            np.empty((len(masks), 0), np.float32), player(observations[0], masks)
        )


class MiniGameEngine(StarCraftEngine):
    """The simulation of a mini-game, which is among the built-in games."""

    render_options = BundledEngine.render_options

    @property
    def env_path(self) -> str:
        return f"builtin:{self.name}"

    def open(self, launch: Launch) -> Env:
        game = launch.env_settings
        check_copies(self.name, game, self.memory_bytes(game))
        settings = game.starcraft or StarCraftSettings()
        games = self._simulate(settings, GAMES_IN_A_COPY * game.num_envs * game.num_areas, launch.seed)
        if "render_mode" not in game.env_kwargs:
            return _with_agents(games, settings)
        from sparring.engines.builtin.drawings import Drawn, mini_game_layout

        return Drawn(_with_agents(games, settings), games, mini_game_layout(settings.step_mul))

    def memory_bytes(self, settings: EnvSettings) -> int:
        starcraft = settings.starcraft or StarCraftSettings()
        behaviors = _with_agents(self._simulate(starcraft, 1, 0), starcraft).behaviors
        largest = max(map(agent_bytes, behaviors.values()))
        return largest * GAMES_IN_A_COPY * settings.num_envs * settings.num_areas

    def _simulate(self, settings: StarCraftSettings, count: int, seed: int) -> Games:
        from sparring.engines.starcraft.simulation import SimulatedGames

        return SimulatedGames(self.name, settings, count, np.random.default_rng(seed % 2**64))


def _defaults() -> dict[str, Any]:
    return yaml.safe_load(resources.files(__package__).joinpath("defaults.yaml").read_text("utf-8"))


def _with_agents(games: Games, settings: StarCraftSettings) -> Env:
    from sparring.engines.starcraft.agents import Flat, FocusThenMove, SelectThenMove

    if settings.agent == "flat":
        return Flat(games, settings)
    return (SelectThenMove if settings.focus is None else FocusThenMove)(games, settings)
