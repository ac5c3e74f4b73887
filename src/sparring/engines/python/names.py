"""From what follows `gym:` or `pettingzoo:` to a function that creates the game."""

import importlib.util
import pkgutil
import re
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from sparring.config.fields import did_you_mean
from sparring.config.registry import import_named
from sparring.errors import ConfigError


def gym_factory(module: str, game_id: str) -> Callable[..., Any]:
    # The registry's entry travels to worker processes, where a script's own `register` call may not run.
    return partial(_make_gym, module, gymnasium.registry.get(game_id, game_id))


def is_gym_id(name: str) -> bool:
    """Whether it is registered, with its version or without."""
    return any(name in (key, key.rpartition("-v")[0]) for key in gymnasium.registry)


def zoo_factory(name: str) -> Callable[..., Any]:
    """`name` is `ID`, `module:ID`, `module:factory`, or a module with a `parallel_env` or an `env` function."""
    if importlib.util.find_spec("pettingzoo") is None:
        raise ConfigError(
            f"pettingzoo:{name} needs PettingZoo, which is not installed. Install Sparring's `pettingzoo` "
            "extra, or run: pip install pettingzoo"
        )
    module, _, last = name.rpartition(":")
    if module and callable(factory := getattr(_imported(module), last, None)):
        return factory
    # PettingZoo's own games have both an ID and a module, of which the installed release may have only one.
    as_id = re.sub(r"^pettingzoo\.(\w+)\.", r"\1/", last)
    if registered := _registered(as_id):
        return registered
    if "/" in last or "-" in last:
        if _registries():
            raise _unregistered(name, last)
        name = _old_module(module, last)
    found = _imported(name)
    factory = None if ":" in name else getattr(found, "parallel_env", getattr(found, "env", None))
    if not callable(factory):
        raise ConfigError(
            f"pettingzoo:{name} names nothing that creates a game. Name an ID such as classic/tictactoe-v3, "
            "or a module that has a parallel_env or an env function, or write pettingzoo:MODULE:FUNCTION."
        )
    return factory


def _make_gym(module: str, game: EnvSpec | str, /, **kwargs: Any) -> gymnasium.Env[Any, Any]:
    if module:
        import_named(module)
    # Gymnasium's checker would speak first, and without naming the sensor at fault.
    return gymnasium.make(game, **{"disable_env_checker": True, **kwargs})


def _registries() -> dict[str, Any]:
    """By kind of game, the preferred one first. Empty for a PettingZoo from before the registry."""
    zoo = import_named("pettingzoo")
    return {"parallel": zoo.parallel_registry, "aec": zoo.aec_registry} if hasattr(zoo, "make") else {}


def _registered(game_id: str) -> Callable[..., Any] | None:
    zoo = import_named("pettingzoo")
    for kind in _registries():
        try:
            return partial(zoo.make, kind, zoo.spec(kind, game_id))
        except zoo.env_registry.exceptions.PettingZooRegistryError:
            continue
    return None


def _unregistered(name: str, game_id: str) -> ConfigError:
    known = [key for registry in _registries().values() for key in registry]
    return ConfigError(
        f"PettingZoo does not know {game_id!r}.{did_you_mean(game_id, known)}"
        + (
            ""
            if ":" in name
            else f" If a package or a file of yours registers it, name that module too: pettingzoo:MODULE:{game_id}."
        )
    )


def _old_module(package: str, game_id: str) -> str:
    """Where a game lay before the registry: classic/tictactoe-v3 in pettingzoo.classic.tictactoe_v3."""
    family, _, game = game_id.replace("-v", "_v").rpartition("/")
    return f"{package or 'pettingzoo.' + family}.{game}" if package or family else game


def _imported(name: str) -> Any:
    try:
        return import_named(name)
    except ConfigError as error:
        raise ConfigError(f"{error}{_likely_module(name)}") from error


def _likely_module(name: str) -> str:
    """A hint at the sibling that was meant: games change their version number from release to release."""
    package = name.partition(":")[0].rpartition(".")[0]
    folders = getattr(sys.modules.get(package), "__path__", [])
    siblings = [f"{package}.{module.name}" for module in pkgutil.iter_modules(folders) if not module.ispkg]
    return "" if name.partition(":")[0] in siblings else did_you_mean(name, siblings)
