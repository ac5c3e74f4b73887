"""From a value of `--env` to the `Engine` that plays it."""

import glob
import re
from typing import TYPE_CHECKING

from sparring.config.fields import Section, did_you_mean, spelled
from sparring.config.registry import ENGINES
from sparring.errors import ConfigError, SparringError

if TYPE_CHECKING:
    from sparring.engines.base import Engine

_PREFIXED = re.compile(r"([A-Za-z_][\w.-]+):(.*)", re.DOTALL)  # One letter would be a Windows drive.
_CLASS_AND_NAME = re.compile(r"([^\W\d]\w*(?:#\d+)?)(?::(.*))?", re.DOTALL)


def engine_of(env_path: str | None) -> "Engine":
    """The game that `PREFIX:NAME` or `module:Class[:NAME]` names. A path is a Unity player, and None the Editor."""
    kind, name = _engine_class(env_path or "")
    try:
        engine = kind.for_name(name)
    except SparringError:
        raise
    except Exception as error:
        raise ConfigError(
            f"{env_path}: {kind.__name__}({name!r}) failed with {type(error).__name__}: {error}. "
            "An engine's constructor takes the game's name, and its options belong in its Settings."
        ) from error
    return checked_engine(engine)


def checked_engine(engine: "Engine") -> "Engine":
    """Refuse a user's engine whose options or defaults are unusable, before anything relies on them."""
    kind = type(engine)
    if kind.__module__.startswith("sparring.engines."):
        return engine
    if not (
        kind.Settings is None or (isinstance(kind.Settings, type) and issubclass(kind.Settings, Section))
    ):
        raise ConfigError(
            f"{kind.__name__}.Settings is {kind.Settings!r:.100}. Give a subclass of sparring.extend.Settings."
        )
    try:
        config = engine.default_config()
    except SparringError:
        raise
    except Exception as error:
        raise ConfigError(
            f"{kind.__name__}.default_config failed with {type(error).__name__}: {error}. Mend or remove it."
        ) from error
    if not (config is None or isinstance(config, dict)):
        raise ConfigError(f"{kind.__name__}.default_config returned {config!r:.100}. Return a dict, or None.")
    return engine


def spelled_env(env_path: str) -> str:
    """With a built-in prefix, and a built-in game's name, in their usual letter case. Imports no user's code."""
    prefix, colon, name = env_path.partition(":")
    if not colon or (prefix := spelled(prefix, ENGINES.built_in)) not in ENGINES.built_in:
        return env_path
    return f"{prefix}:{ENGINES.find(prefix).for_name(name).name}"


def _engine_class(env_path: str) -> tuple[type["Engine"], str]:
    """The class, and the name that it is to be given."""
    if not (parts := _PREFIXED.fullmatch(env_path)):
        return ENGINES.find("unity"), env_path
    prefix, rest = spelled(parts[1], ENGINES.built_in), parts[2]
    if prefix in ENGINES.built_in or (prefix := spelled(prefix, ENGINES.names())) in ENGINES.names():
        return ENGINES.find(prefix), rest
    if glob.glob(f"{glob.escape(env_path)}*"):  # noqa: PTH207 (a player with a colon in its path)
        return ENGINES.find("unity"), env_path
    if own := _CLASS_AND_NAME.fullmatch(rest):
        try:
            return ENGINES.find(f"{prefix}:{own[1]}"), own[2] or ""
        except ConfigError as error:
            cause = error.__cause__
            if not (isinstance(cause, ModuleNotFoundError) and f"{prefix}.".startswith(f"{cause.name}.")):
                raise
    known = ", ".join(f"{name}:" for name in ENGINES.names())
    raise ConfigError(
        f"{env_path!r} names no game: there is no engine or module {prefix!r}."
        f"{did_you_mean(prefix, ENGINES.names())} Give a Unity player's path, begin with one of {known} "
        "or name an engine of your own as module:Class."
    )
