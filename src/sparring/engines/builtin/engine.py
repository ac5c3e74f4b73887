"""The built-in games as an engine. A game's module, and numba with it, is imported when it is opened."""

import pkgutil
from collections.abc import Mapping
from importlib import resources
from typing import TYPE_CHECKING, Any

import numpy as np
import yaml

from sparring import ram
from sparring.config.fields import likely, spelled
from sparring.config.partial import with_each_default, with_max_steps
from sparring.config.settings import EnvSettings
from sparring.config.starcraft import MINI_GAMES
from sparring.engines.base import Advice, BundledEngine, Engine, Env, Launch
from sparring.errors import ConfigError
from sparring.spec import BehaviorSpec

if TYPE_CHECKING:
    from sparring.engines.builtin.scene import SimulatedEnv

# Each class takes a random generator and the number of copies. `defaults.yaml` has an entry for each name.
SCENES = {
    "3DBall": "ball:Ball",
    "3DBallHard": "ball:HardBall",
    "Basic": "walks:Basic",
    "GridWorld": "gridworld:GridWorld",
    "Hallway": "hallway:Hallway",
    "Maze": "walks:Maze",
}
TEAM_GAMES = {"Drawbridge": "team_games:Drawbridge", "Sumo": "team_games:Sumo"}
BUILT_IN = *SCENES, *TEAM_GAMES, *MINI_GAMES

_MOST_COPIES = 500_000  # With more, the first decisions alone would pass the default `max_steps`.
_AGENT_OVERHEAD = 1240  # bytes of ids, rewards and links
_ADVICE = Advice(
    end_episodes="Check the scene's environment_parameters.",
    restart_episodes="Check the scene's environment_parameters.",
    decide_less_often="A built-in scene's pace is fixed.",
    not_finite="Check the scene's environment_parameters for a zero or an extreme value.",
    unused_inputs="A built-in scene's inputs are fixed.",
    teams="Of the built-in scenes, Sumo has two sides.",
    groups="Of the built-in scenes, Drawbridge has groups.",
)


class BuiltinEngine(BundledEngine):
    """Simulations that run in this process. A copy is a scene with its usual number of agents."""

    title = "a built-in game"
    advice = _ADVICE

    @classmethod
    def for_name(cls, name: str) -> Engine:
        if (name := spelled(name, BUILT_IN)) in MINI_GAMES:
            from sparring.engines.starcraft.engine import MiniGameEngine

            return MiniGameEngine(name)
        return cls(name)

    def open(self, launch: Launch) -> Env:
        game = launch.env_settings
        check_copies(self.name, game, self.memory_bytes(game))
        env = open_builtin(self.name, seed=launch.seed, copies=game.num_envs * game.num_areas)
        if "render_mode" not in game.env_kwargs:
            return env
        from sparring.engines.builtin.drawings import LAYOUTS, Drawn

        return Drawn(env, env.game, LAYOUTS[self.name])

    def default_config(self) -> dict[str, Any]:
        _check_name(self.name)
        return {"behaviors": {self.name: _defaults()[self.name]}}

    def auto_config(self, defaults: dict[str, Any], written: Mapping[str, Any]) -> dict[str, Any]:
        """The preset is told nothing of the scene's network, so it has to find any need for memory in play."""
        if (steps := _defaults()["auto_steps"].get(self.name)) is None:
            return defaults
        return with_each_default(
            with_max_steps(defaults, steps), lambda _, own: own | {"network_settings": {}}
        )

    def memory_bytes(self, settings: EnvSettings) -> int:
        rules = _rules(self.name, 0, 1)
        agents = rules.count if self.name in SCENES else rules.arenas * len(rules.teams)
        return agents * agent_bytes(rules.spec) * settings.num_envs * settings.num_areas


def open_builtin(name: str, *, seed: int, copies: int = 1) -> "SimulatedEnv":
    """Start one of the `SCENES` or `TEAM_GAMES`, with `copies` times its usual number of agents."""
    from sparring.engines.builtin.matches import Matches
    from sparring.engines.builtin.scene import Simulation

    rules = _rules(name, seed, copies)
    return Simulation(rules) if name in SCENES else Matches(rules)


def agent_bytes(spec: BehaviorSpec) -> int:
    """The memory that an agent takes: its rows in reports and tables, and their floats in the policy.

    That is 1.8 kB in 3DBall and 160 kB in GridWorld, where one exchange was measured to take 2.1 and 270.
    """
    return 10 * spec.row_bytes + _AGENT_OVERHEAD


def check_copies(name: str, settings: EnvSettings, size: int) -> None:
    """Refuse more copies of a simulation than there is room for. They would take `size` bytes."""
    copies = settings.num_envs * settings.num_areas
    what = f"{copies:,} copies of builtin:{name}"
    remedy = "Lower --num-envs or --num-areas: the number of copies is their product."
    ram.require(size, what, remedy)
    if copies > _MOST_COPIES:
        raise ConfigError(
            f"{what} would take {ram.gigabytes(size)} or more, and the limit is {_MOST_COPIES:,} copies. {remedy}"
        )


def _defaults() -> dict[str, Any]:
    return yaml.safe_load(resources.files(__package__).joinpath("defaults.yaml").read_text("utf-8"))


def _rules(name: str, seed: int, copies: int) -> Any:
    _check_name(name)
    rng = np.random.default_rng(seed % 2**64)  # NumPy refuses negative seeds.
    return pkgutil.resolve_name(f"{__package__}.{(SCENES | TEAM_GAMES)[name]}")(rng, copies)


def _check_name(name: str) -> None:
    if name not in SCENES | TEAM_GAMES:
        hint = f" Did you mean builtin:{meant}?" if (meant := likely(name, BUILT_IN)) else ""
        raise ConfigError(f"There is no built-in scene {name!r}.{hint} The choices: {', '.join(BUILT_IN)}.")
