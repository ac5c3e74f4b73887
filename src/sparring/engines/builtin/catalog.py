from typing import Any  # MOVED

from sparring.engines.builtin.engine import SCENES, TEAM_GAMES, BuiltinEngine, open_builtin  # noqa: F401


def builtin_config(name: str) -> dict[str, Any]:  # MOVED
    return BuiltinEngine(name).default_config()
