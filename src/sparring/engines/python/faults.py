"""Turning an exception in a user's game into a message."""

import logging
import sysconfig
import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import gymnasium

from sparring.engines.python.answers import WrongAnswer
from sparring.errors import GameError, SparringError

_log = logging.getLogger(__name__)

_OURS = Path(__file__).parents[2]
_INSTALLED = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
_GYMNASIUM_PLUMBING = [
    Path(gymnasium.__file__).with_name(name) for name in ("core.py", "utils", "vector", "wrappers")
]


def failure(game: str, doing: str, error: Exception) -> SparringError:
    """What to raise when `error` came out of a call to the game, or out of reading its answer."""
    if isinstance(error, SparringError):
        return error
    if isinstance(error, WrongAnswer):
        return GameError(f"{game}'s {doing} returned {error}")
    _log.debug("The traceback of the game's error:", exc_info=error)
    if _origin(error):
        return GameError(f"{game} failed in {doing}: {describe(error)}.")
    return GameError(
        f"{game} does not follow its library's current API in {doing}: {describe(error)}. Check it with "
        "gymnasium.utils.env_checker.check_env, or PettingZoo's api_test or parallel_api_test."
    )


def raised_by_gymnasium(error: Exception) -> bool:
    """Whether it arose in Gymnasium's wrappers, while no code of the game's own was running."""
    origin = _origin(error)
    return origin is not None and any(_inside(origin, folder) for folder in _GYMNASIUM_PLUMBING)


def describe(error: BaseException) -> str:
    """The error's type and text, and the place in the game that it came from."""
    text = f"{type(error).__name__}: {error}".rstrip(".: ")
    origin = _origin(error)
    return f"{text} ({origin.filename}, line {origin.lineno})" if origin else text


def close_all(game: str, copies: Iterable[Any]) -> None:
    """Close every copy. A failure here must not hide the error that may have led to closing."""
    for env in copies:
        try:
            env.close()
        except Exception as error:
            _log.warning("%s failed in close: %s.", game, describe(error))


def _origin(error: BaseException) -> traceback.FrameSummary | None:
    """The innermost frame of the user's own code, or else of an installed package other than this one."""
    frames = list(traceback.extract_tb(error.__traceback__))
    if error.__cause__:  # `gymnasium.make` raises a constructor's error anew.
        frames += traceback.extract_tb(error.__cause__.__traceback__)
    foreign = [
        frame for frame in frames if not _inside(frame, _OURS) and not frame.filename.startswith("<frozen")
    ]
    own = [frame for frame in foreign if not any(_inside(frame, folder) for folder in _INSTALLED)]
    return (own or foreign)[-1] if foreign else None


def _inside(frame: traceback.FrameSummary, folder: Path | str) -> bool:
    return Path(frame.filename).is_relative_to(folder)
