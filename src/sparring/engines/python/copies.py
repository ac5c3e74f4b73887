"""Creating a game's copies from a factory, and choosing the `Env` that plays their kind."""

import sys
from collections.abc import Callable
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv

from sparring import ram
from sparring.config.settings import EnvSettings
from sparring.engines.protocol import Env
from sparring.engines.python.faults import close_all, describe, failure
from sparring.engines.python.gym import GymCopies
from sparring.engines.python.vector import VectorGame
from sparring.engines.python.zoo import ZooCopies
from sparring.errors import ConfigError, SparringError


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
            "gymnasium.Env, a gymnasium.vector.VectorEnv, or PettingZoo's ParallelEnv or AECEnv."
        )
    return game


def is_game(game: Any) -> bool:
    return (
        isinstance(game, gymnasium.Env | VectorEnv) or _is_zoo(game, "ParallelEnv") or _is_zoo(game, "AECEnv")
    )


def open_copies(
    name: str,
    factory: Callable[..., Any],
    settings: EnvSettings,
    seed: int,
    numbers: range,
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
    if not isinstance(game, gymnasium.Env | VectorEnv):
        return ZooCopies(name, games, seed, settings.agents, turn_based=_is_zoo(game, "AECEnv"))
    if settings.agents:
        raise ConfigError(f"env_settings.agents is for PettingZoo games, and {name} is not one. Remove it.")
    return VectorGame(name, game, seed) if isinstance(game, VectorEnv) else GymCopies(name, games, seed)


def _is_zoo(game: Any, class_name: str) -> bool:
    # PettingZoo is optional. If the game is one of its, the game has imported it.
    return "pettingzoo" in sys.modules and isinstance(game, getattr(sys.modules["pettingzoo"], class_name))
