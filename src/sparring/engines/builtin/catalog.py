"""The built-in scenes by name. A scene's module, and numba with it, is imported when it is opened."""

import difflib
import pkgutil
from importlib import resources
from typing import Any

import numpy as np
import yaml

from sparring.config.starcraft import MINI_GAMES
from sparring.engines.builtin.copies import agent_bytes, check_copies
from sparring.engines.builtin.matches import Matches
from sparring.engines.builtin.simulation import Simulation
from sparring.engines.protocol import Env
from sparring.errors import ConfigError

# Each class takes a random generator and the number of copies. `defaults.yaml` has an entry for each name.
SCENES = {
    "3DBall": "ball:Ball",
    "3DBallHard": "ball:HardBall",
    "Basic": "basic:Basic",
    "GridWorld": "gridworld:GridWorld",
    "Hallway": "hallway:Hallway",
    "Maze": "maze:Maze",
}
TEAM_GAMES = {"Drawbridge": "drawbridge:Drawbridge", "Sumo": "sumo:Sumo"}
_ALL = SCENES | TEAM_GAMES


def open_builtin(name: str, *, seed: int, copies: int = 1) -> Env:
    """Start a scene with `copies` times its usual number of agents."""
    _check_name(name)
    if copies < 1:
        raise ConfigError(f"builtin:{name} needs at least 1 copy of its scene, not {copies}.")
    check_copies(name, copies, scene_bytes(name))
    rules = _rules(name, seed, copies)
    return Simulation(rules) if name in SCENES else Matches(rules)


def scene_bytes(name: str) -> int:
    """The least memory that playing one copy takes. 0 for a name that is none of these scenes'."""
    if name not in _ALL:
        return 0
    rules = _rules(name, 0, 1)
    return (rules.count if name in SCENES else rules.arenas * len(rules.teams)) * agent_bytes(rules.spec)


def builtin_config(name: str) -> dict[str, Any]:
    """The settings that train a scene when no config file is given, shaped like such a file."""
    _check_name(name)
    text = resources.files("sparring.engines.builtin").joinpath("defaults.yaml").read_text(encoding="utf-8")
    return {"behaviors": {name: yaml.safe_load(text)[name]}}


def _rules(name: str, seed: int, copies: int) -> Any:
    rng = np.random.default_rng(seed % 2**64)  # NumPy refuses negative seeds.
    return pkgutil.resolve_name(f"{__package__}.{_ALL[name]}")(rng, copies)


def _check_name(name: str) -> None:
    if name in _ALL:
        return
    choices = [*_ALL, *MINI_GAMES]
    spellings = {known.lower(): known for known in choices}
    likely = difflib.get_close_matches(name.lower(), spellings, n=1)
    hint = f" Did you mean builtin:{spellings[likely[0]]}?" if likely else ""
    raise ConfigError(f"There is no built-in scene {name!r}.{hint} The choices: {', '.join(choices)}.")
