"""The fixed words in a value of `--env`."""

from sparring.config.fields import spelled
from sparring.config.starcraft import MINI_GAMES

_KINDS = "builtin", "gym", "pettingzoo", "sc2"
BUILT_IN = "3DBall", "3DBallHard", "Basic", "GridWorld", "Hallway", "Maze", "Drawbridge", "Sumo", *MINI_GAMES


def spelled_env(env_path: str) -> str:
    """With the kind and a built-in game's name in their usual letter case. Paths and ids stay as they are."""
    kind, colon, name = env_path.partition(":")
    if not colon:
        return env_path
    kind = spelled(kind, _KINDS)
    return f"{kind}:{spelled(name, BUILT_IN) if kind == 'builtin' else name}"
