"""What a game's `reset` and `step` return, checked. Observations and masks are checked where they are read."""

import reprlib
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from sparring.steps import Array

RESET = ("observation", "info")
STEP = ("observation", "reward", "terminated", "truncated", "info")
_OLD_STEP = " If it was written for the old Gym, return `done` as terminated, and False as truncated."


class WrongAnswer(Exception):
    """What came and what should have, in words that follow "GAME's step returned"."""


def shown(value: Any) -> str:
    """A value in a few words."""
    if isinstance(value, np.ndarray):
        return f"an array of shape {list(value.shape)} ({value.dtype})"
    if isinstance(value, Mapping):
        return f"a dict with the keys {reprlib.repr(list(value))}"
    if isinstance(value, tuple) and 1 < len(value) <= 2 * len(STEP):
        return f"{len(value)} values ({', '.join(type(each).__name__ for each in value)})"
    return "None" if value is None else f"{reprlib.repr(value)} ({type(value).__name__})"


def unpacked(answer: Any, names: tuple[str, ...]) -> Any:
    """`answer`, if it has a value for each of `names`, of which the last is a dict."""
    if not (isinstance(answer, tuple | list) and len(answer) == len(names)):
        old = names == STEP and isinstance(answer, tuple) and len(answer) == len(STEP) - 1
        raise WrongAnswer(f"{shown(answer)}. Return ({', '.join(names)}).{_OLD_STEP if old else ''}")
    if type(answer[-1]) is not dict and not isinstance(answer[-1], Mapping):  # The first test is quicker.
        raise WrongAnswer(
            f"{shown(answer)}, with {shown(answer[-1])} as its info. Return ({', '.join(names)}), where info "
            "is a dict, which may be empty."
        )
    return answer


def as_reward(value: Any, what: str = "reward") -> float:
    if isinstance(value, float | int | np.floating | np.integer):
        return float(value)
    return float(_column(value, 1, what, "one number")[0])


def as_flag(value: Any, what: str) -> bool:
    if value is False or value is True or isinstance(value, np.bool_):
        return bool(value)
    return bool(as_flags(value, 1, what)[0])


def as_rewards(values: Any, count: int) -> Array:
    """[count], of a vector environment."""
    return _column(values, count, "reward", f"{count} numbers, one a sub-environment")


def as_flags(values: Any, count: int, what: str) -> Array:
    """[count] bool."""
    wanted = "True or False" if count == 1 else f"{count} booleans, one a sub-environment"
    flags = _column(values, count, what, wanted)
    if flags.dtype != bool and not np.isin(flags, (0, 1)).all():
        raise WrongAnswer(f"{shown(values)} as {what}. Return {wanted}, in the order ({', '.join(STEP)}).")
    return flags.astype(bool, copy=False)


def as_dict(value: Any, what: str) -> Mapping[Any, Any]:
    if type(value) is not dict and not isinstance(value, Mapping):
        raise WrongAnswer(f"{shown(value)} as {what}. Return a dict.")
    return value


def _column(values: Any, count: int, what: str, wanted: str) -> Array:
    with suppress(ValueError, TypeError):
        column = np.asarray(values)
        if column.dtype == object and not any(each is None for each in column.flat):
            column = column.astype(float)  # Such as a Fraction.
        if column.dtype.kind in "biuf" and column.size == count:
            return column.reshape(count)
    raise WrongAnswer(f"{shown(values)} as {what}. Return {wanted}.")
