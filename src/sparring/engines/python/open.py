"""Opening a Gymnasium or PettingZoo game by its name, from a factory, or as the user has made it."""

import logging
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import gymnasium
from gymnasium.vector import SyncVectorEnv, VectorEnv

from sparring import ram
from sparring.config.registry import import_named
from sparring.config.settings import EnvSettings
from sparring.engines.base import Env, Forwarding
from sparring.engines.checks import Checked, close_all, describe, failure
from sparring.engines.pool import pool_of, spread
from sparring.engines.python.gym import GymCopies
from sparring.engines.python.names import gym_factory, is_gym_id, zoo_factory
from sparring.engines.python.vector import VectorGame
from sparring.engines.python.zoo import ZooCopies
from sparring.errors import ConfigError, SparringError
from sparring.steps import MOST_GAMES

_log = logging.getLogger(__name__)

GIVEN_IN_PYTHON = "<factory>"  # MOVED


@dataclass(frozen=True)
class Instance:
    """The factory of a game that the user has created already."""

    game: Any

    def __call__(self) -> Any:
        return self.game


def open_gym(name: str, settings: EnvSettings, *, seed: int) -> Env:
    """`name` is `ID`, `module:ID` where the module registers the ID, or `module:factory`."""
    module, _, game_id = name.rpartition(":")
    if not game_id:
        raise ConfigError(
            f"gym:{name} names no game. Write gym:ID, such as gym:CartPole-v1, or gym:MODULE:ID."
        )
    if module and hasattr(found := import_named(module), game_id) and not is_gym_id(game_id):
        return open_factory(as_factory(getattr(found, game_id)), settings, seed=seed)
    factory = gym_factory(module, game_id)
    return _open(game_id, factory, create(game_id, factory, settings), settings, seed)


def open_pettingzoo(name: str, settings: EnvSettings, *, seed: int) -> Env:
    """`name` is as for `zoo_factory`."""
    factory = zoo_factory(name)
    return _open(name, factory, create(name, factory, settings), settings, seed)


def as_factory(given: Any) -> Callable[..., Any]:
    """From a game, its class, or a function that creates it."""
    if is_game(given):
        return Instance(given)
    if not callable(given):
        raise ConfigError(
            f"The game is {given!r:.100}, of the type {type(given).__module__}.{type(given).__name__}. Give a "
            "gymnasium.Env, a gymnasium.vector.VectorEnv, PettingZoo's ParallelEnv or AECEnv, a "
            "sparring.extend.Env, or a function that creates one."
        )
    return cast("Callable[..., Any]", given)


def open_factory(factory: Callable[..., Any], settings: EnvSettings, *, seed: int) -> Env:
    """`factory(**env_kwargs)` returns a `gymnasium.Env`, a `VectorEnv`, a `ParallelEnv`, an `AECEnv` or an `Env`.

    A Gymnasium game's behavior is named by its registered ID, or else by its class.
    """
    if isinstance(factory, Instance):
        return _borrow(factory.game, settings, seed)
    first = create("The game's factory", factory, settings)
    return _open(_name_of(first), factory, first, settings, seed)


def is_native(game: Any) -> bool:
    """Whether it is one of Sparring's own `Env`s, or the class of one."""
    kind = game if isinstance(game, type) else type(game)
    if _is_of_a_library(kind):
        return False
    return Env in kind.__mro__ or (hasattr(kind, "step") and hasattr(game, "behaviors"))


def _open(name: str, factory: Callable[..., Any], first: Any, settings: EnvSettings, seed: int) -> Env:
    """`first` is a game that the factory has made, which shows its kind."""
    if isinstance(first, VectorEnv):  # It brings its own copies and processes.
        return _open_copies(name, factory, settings, seed, range(1), first=first)
    if settings.subprocesses or settings.num_envs > MOST_GAMES:
        close_all(name, [first])
        first = None
    return spread(name, partial(_open_copies, name, factory, settings, seed, first=first), settings)


def _borrow(game: Any, settings: EnvSettings, seed: int) -> Env:
    """One copy. Copying a game may share its connections, or lose what was set after its constructor."""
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
    return _Borrowed(Checked(name, game) if is_native(game) else adapt(name, {0: game}, settings, seed))


class _Borrowed(Forwarding):
    """Leaves the game open, since its owner may go on to use it."""

    def close(self) -> None:
        pass


def _name_of(game: Any) -> str:
    base = getattr(game, "unwrapped", game)
    if isinstance(base, gymnasium.Env | VectorEnv) and base.spec:
        return base.spec.id
    return _name_of(base.envs[0]) if isinstance(base, SyncVectorEnv) else type(base).__name__


def create(name: str, factory: Callable[..., Any], settings: EnvSettings) -> Any:
    """One game, made with `env_kwargs`."""
    try:
        game = factory(**settings.env_kwargs)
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
            f"{name} returned a {type(game).__module__}.{type(game).__name__}. It must return a "
            "gymnasium.Env, a gymnasium.vector.VectorEnv, PettingZoo's ParallelEnv or AECEnv, or a "
            "sparring.extend.Env."
        )
    return game


def is_game(game: Any) -> bool:
    return _is_of_a_library(type(game)) or (is_native(game) and not isinstance(game, type))


def _is_of_a_library(kind: type) -> bool:
    return (
        issubclass(kind, gymnasium.Env | VectorEnv) or _is_zoo(kind, "ParallelEnv") or _is_zoo(kind, "AECEnv")
    )


def _open_copies(
    name: str,
    factory: Callable[..., Any],
    settings: EnvSettings,
    seed: int,
    numbers: range,
    *,
    first: Any = None,
) -> Env:
    """The copies with these numbers, in this process. `first` is one that has been created already."""
    games = {} if first is None else {numbers[0]: first}
    try:
        what = f"{settings.num_envs:,} copies of {name}"
        for number in ram.while_there_is_room(
            numbers[len(games) :], settings.num_envs, what, "Lower --num-envs."
        ):
            games[number] = create(name, factory, settings)
            if len(games) > 1 and games[number] is games[numbers[0]]:
                raise ConfigError(
                    f"The factory of {name} returns the same game each time, but num_envs asks for "
                    f"{settings.num_envs}. Create the game inside the factory, or set num_envs to 1."
                )
        return adapt(name, games, settings, seed)
    except Exception:
        close_all(name, games.values())
        raise


def adapt(name: str, games: dict[int, Any], settings: EnvSettings, seed: int) -> Env:
    """The `Env` that plays these games, which are by copy number."""
    try:
        return _adapt(name, games, settings, seed)
    except SparringError:
        raise
    except Exception as error:
        raise failure(name, "declaring its spaces", error) from error


def _adapt(name: str, games: dict[int, Any], settings: EnvSettings, seed: int) -> Env:
    game = next(iter(games.values()))
    if is_native(game):
        return pool_of(
            name, {number: Checked(name, each) for number, each in games.items()}, settings.num_envs
        )
    if not isinstance(game, gymnasium.Env | VectorEnv):
        return ZooCopies(name, games, seed, settings.agents, turn_based=_is_zoo(type(game), "AECEnv"))
    if settings.agents:
        raise ConfigError(f"env_settings.agents is for PettingZoo games, and {name} is not one. Remove it.")
    return VectorGame(name, game, seed) if isinstance(game, VectorEnv) else GymCopies(name, games, seed)


def _is_zoo(kind: type, class_name: str) -> bool:
    # PettingZoo is optional. If the game is one of its, the game has imported it.
    return "pettingzoo" in sys.modules and issubclass(kind, getattr(sys.modules["pettingzoo"], class_name))
