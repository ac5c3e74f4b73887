"""Opening a Python game: by its name after `gym:` or `pettingzoo:`, from a factory, or as the user has made it."""

import importlib.metadata
import importlib.util
import inspect
import logging
import pkgutil
import re
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import SyncVectorEnv, VectorEnv

from sparring.config.fields import did_you_mean
from sparring.config.registry import import_named
from sparring.config.settings import EnvSettings
from sparring.engines.base import Env, Forwarding
from sparring.engines.checks import Checked, close_all, describe, failure
from sparring.engines.pool import copy_seed, open_copies, pool_of
from sparring.engines.python.gym import GymCopies, VectorGame
from sparring.engines.python.zoo import ZooCopies
from sparring.errors import ConfigError, SparringError
from sparring.steps import MOST_GAMES

_log = logging.getLogger(__name__)

_KINDS = "a gymnasium.Env, a gymnasium.vector.VectorEnv, PettingZoo's ParallelEnv or AECEnv, or a sparring.extend.Env"


def open_gym(name: str, settings: EnvSettings, *, seed: int) -> Env:
    """Open what follows `gym:`, in one of the forms that `GymEngine` lists."""
    module, _, game_id = name.rpartition(":")
    if not game_id:
        raise ConfigError(
            f"gym:{name} names no game. Write gym:ID, such as gym:CartPole-v1, or gym:MODULE:ID."
        )
    if module and hasattr(found := import_named(module), game_id) and not _is_gym_id(game_id):
        check_game_or_factory(given := getattr(found, game_id))
        return open_factory(given, settings, seed=seed)
    _register_namespace(game_id)
    # The registry's entry travels to worker processes, where a script's own `register` call may not run.
    factory = partial(_make_gym, module, gymnasium.registry.get(game_id, game_id))
    return open_factory(factory, settings, seed=seed, name=game_id)


def open_pettingzoo(name: str, settings: EnvSettings, *, seed: int) -> Env:
    """Open what follows `pettingzoo:`, in one of the forms that `PettingZooEngine` lists."""
    return open_factory(_zoo_factory(name), settings, seed=seed, name=name)


def open_factory(factory: Any, settings: EnvSettings, *, seed: int, name: str = "") -> Env:
    """Open `num_envs` games, each made by `factory(**env_kwargs)`. A game in its place is played as it is.

    With no `name`, the game is named by its registered ID, or else by its class.
    """
    if is_game(factory):
        return _borrow(factory, settings, seed)
    first = _create(name or "The game's factory", factory, settings, seed, 0)
    name = name or _name_of(first)
    create, adapt = partial(_create, name, factory, settings, seed), partial(_adapt, name, settings, seed)
    if isinstance(first, VectorEnv):  # It brings its own copies and processes.
        settings = settings.model_copy(update={"num_envs": 1, "subprocesses": False})
    if settings.subprocesses or settings.num_envs > MOST_GAMES:
        close_all(name, [first])
        return open_copies(name, create, adapt, settings)
    return open_copies(name, lambda number: create(number) if number else first, adapt, settings)


def check_game_or_factory(given: Any) -> None:
    if not (is_game(given) or callable(given)):
        raise ConfigError(
            f"The game is {given!r:.100}, of the type {type(given).__module__}.{type(given).__name__}. "
            f"Give {_KINDS}, or a function that creates one."
        )


def is_game(game: Any) -> bool:
    """Whether it is an environment of any supported kind, and not its class."""
    return _is_of_a_library(type(game)) or (is_native(game) and not isinstance(game, type))


def is_native(game: Any) -> bool:
    """Whether it is one of Sparring's own `Env`s, or the class of one."""
    kind = game if isinstance(game, type) else type(game)
    if _is_of_a_library(kind):
        return False
    return Env in kind.__mro__ or (hasattr(kind, "step") and hasattr(game, "behaviors"))


def _borrow(game: Any, settings: EnvSettings, seed: int) -> Env:
    """Play an existing game alone: a copy might share its connections, or lack what was set after its creation."""
    name = _name_of(game)
    if settings.env_kwargs:
        raise ConfigError(
            f"{name} has been created already, so env_kwargs cannot reach it. Remove them, or give its class "
            "or a function that creates it."
        )
    if (settings.num_envs > 1 or settings.subprocesses) and not isinstance(game, VectorEnv):
        _log.warning(
            "%s has been created already, so it is played as one copy, in this process. For num_envs and "
            "subprocesses to apply, give its class or a function that creates it.",
            name,
        )
    return _Borrowed(Checked(name, game) if is_native(game) else _adapt(name, settings, seed, {0: game}))


class _Borrowed(Forwarding):
    """Leaves the game open, since its owner may go on to use it."""

    def close(self) -> None:
        pass


def _name_of(game: Any) -> str:
    base = getattr(game, "unwrapped", game)
    if isinstance(base, gymnasium.Env | VectorEnv) and base.spec:
        return base.spec.id
    return _name_of(base.envs[0]) if isinstance(base, SyncVectorEnv) else type(base).__name__


def _create(name: str, factory: Callable[..., Any], settings: EnvSettings, seed: int, number: int) -> Any:
    """The copy with this number, made with `env_kwargs`."""
    own_seed = {"seed": copy_seed(seed, number)} if _takes_seed(factory) else {}
    try:
        game = factory(**own_seed | settings.env_kwargs)
    except (gymnasium.error.UnregisteredEnv, gymnasium.error.DeprecatedEnv) as error:
        raise ConfigError(
            f"Gymnasium does not know {name!r}: {str(error).rstrip('.')}. If a package or a file of yours "
            f"registers it, name that module too: gym:MODULE:{name}. In place of the ID may stand a function "
            "or class of that module which creates the game."
        ) from error
    except (ImportError, gymnasium.error.DependencyNotInstalled) as error:
        raise ConfigError(f"{name} needs a package that is missing: {describe(error)}.") from error
    except Exception as error:
        if isinstance(error.__cause__, ImportError):  # as from PettingZoo's registry
            raise ConfigError(
                f"{name} needs a package that is missing: {describe(error.__cause__)}."
            ) from error
        if isinstance(error, TypeError | gymnasium.error.Error) or settings.env_kwargs:
            raise ConfigError(
                f"{name} cannot be created with env_kwargs {settings.env_kwargs}: {describe(error)}."
            ) from error
        raise failure(name, "its constructor", error) from error
    if not is_game(game):
        raise ConfigError(
            f"{name} returned a {type(game).__module__}.{type(game).__name__}. It must return {_KINDS}."
        )
    return game


def _takes_seed(factory: Callable[..., Any]) -> bool:
    """Whether it has a parameter `seed` for us to fill. A library's game is seeded by `reset`, so a default stands."""
    try:
        parameter = inspect.signature(factory).parameters.get("seed")
    except (TypeError, ValueError):  # Compiled code may have no signature.
        return False
    return parameter is not None and (parameter.default is parameter.empty or is_native(factory))


def _is_of_a_library(kind: type) -> bool:
    return (
        issubclass(kind, gymnasium.Env | VectorEnv) or _is_zoo(kind, "ParallelEnv") or _is_zoo(kind, "AECEnv")
    )


def _adapt(name: str, settings: EnvSettings, seed: int, games: dict[int, Any]) -> Env:
    """The `Env` that plays these games, which are by copy number."""
    if len(set(map(id, games.values()))) < len(games):
        raise ConfigError(
            f"The factory of {name} returns the same game each time, but num_envs asks for "
            f"{settings.num_envs}. Create the game inside the factory, or set num_envs to 1."
        )
    game = next(iter(games.values()))
    if settings.agents and (is_native(game) or isinstance(game, gymnasium.Env | VectorEnv)):
        raise ConfigError(f"env_settings.agents is for PettingZoo games, and {name} is not one. Remove it.")
    if is_native(game):
        checked = {number: Checked(name, each) for number, each in games.items()}
        return pool_of(name, settings.num_envs, checked)
    try:
        if isinstance(game, VectorEnv):
            return VectorGame(name, game, seed)
        if isinstance(game, gymnasium.Env):
            return GymCopies(name, games, seed)
        return ZooCopies(name, games, seed, settings.agents, turn_based=_is_zoo(type(game), "AECEnv"))
    except SparringError:
        raise
    except Exception as error:
        raise failure(name, "declaring its spaces", error) from error


def _is_zoo(kind: type, class_name: str) -> bool:
    # PettingZoo is optional. If the game is one of its, the game has imported it.
    return issubclass(kind, getattr(sys.modules.get("pettingzoo"), class_name, ()))


def _is_gym_id(name: str) -> bool:
    """Whether it is registered, with its version or without."""
    return any(name in (key, key.rpartition("-v")[0]) for key in gymnasium.registry)


def _register_namespace(game_id: str) -> None:
    """Call the entry point of a package such as MinAtar, which counts on Gymnasium to. It has not since 1.0."""
    namespace = game_id.rpartition("/")[0]
    if not namespace or any(game.namespace == namespace for game in gymnasium.registry.values()):
        return
    for entry in importlib.metadata.entry_points(group="gymnasium.envs", name=namespace):
        if callable(register := import_named(entry.value)):
            with gymnasium.envs.registration.namespace(namespace):
                register()


def _zoo_factory(name: str) -> Callable[..., Any]:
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
    hint = (
        f" If a package or a file of yours registers it, name that module too: pettingzoo:MODULE:{game_id}."
    )
    return ConfigError(
        f"PettingZoo does not know {game_id!r}.{did_you_mean(game_id, known)}{'' if ':' in name else hint}"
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
