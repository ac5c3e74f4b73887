from typing import Any  # MOVED

from sparring.config.settings import EnvSettings
from sparring.engines.builtin.engine import SCENES, TEAM_GAMES, BuiltinEngine, open_builtin  # noqa: F401


def builtin_config(name: str) -> dict[str, Any]:  # MOVED
    return BuiltinEngine(name).default_config()


def scene_bytes(name: str) -> int:  # MOVED
    return BuiltinEngine(name).memory_bytes(EnvSettings()) if name in SCENES | TEAM_GAMES else 0
