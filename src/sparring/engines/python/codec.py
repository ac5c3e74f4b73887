"""Reading what a game's `reset` and `step` return, and batching it into columns.

What breaks the API but has only one reading is taken, with a warning if it may hide a mistake.
Observations and masks are checked where they are read.
"""

import copy
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import Space

from sparring.engines.checks import BadReturnValue, shown
from sparring.engines.python.actions import ActionWriter
from sparring.engines.python.observations import MASK_KEY, ObservationReader
from sparring.spec import BehaviorSpec
from sparring.steps import TERMINATED, TRUNCATED, Array, Steps

# Agent, observation, reward, ending, and mask or None. A plain tuple, because one is made at every step.
Row = tuple[int, Any, float, int, Any]

_log = logging.getLogger(__name__)

RESET = ("observation", "info")
STEP = ("observation", "reward", "terminated", "truncated", "info")
_OLD_STEP = " If it was written for the old Gym, return `done` as terminated, and False as truncated."
_WARNED: set[str] = set()  # For the whole process, or each copy of a game would warn.


def last_row(agent: int, observation: Any, reward: float, terminated: bool) -> Row:
    """The end of an episode. The observation is copied: a game may write the next into the same array."""
    kept = observation.copy() if isinstance(observation, np.ndarray) else copy.deepcopy(observation)
    return agent, kept, reward, TERMINATED if terminated else TRUNCATED, None


class Codec:
    """Translates between a game's values and our columns."""

    def __init__(self, behavior: str, observation_space: Space[Any], action_space: Space[Any]) -> None:
        self.spaces = observation_space, action_space
        self.observer = ObservationReader(behavior, observation_space)
        self.controls = ActionWriter(behavior, action_space)
        self.spec = BehaviorSpec(
            self.observer.sensors,
            self.controls.continuous,
            self.controls.branches,
            actions=self.controls.actions,
            one_hots=self.observer.one_hots,
        )

    def find_mask(self, observation: Any, info: Any, what: str = "its info") -> Any:
        """Nothing else reads `info`, so this is where it has to be a dict. Messages call it `what`."""
        if self.observer.holds_mask:
            return self.observer.mask_in(observation)
        return as_dict(info, what).get(MASK_KEY)

    def steps(self, rows: Sequence[Row]) -> Steps:
        agents, observations, rewards, endings, masks = zip(*rows, strict=True)
        return Steps.solo(
            np.array(agents, np.int64),
            self.observer.from_rows(observations),
            np.array(rewards, np.float32),
            np.array(endings, np.int8),
            self.controls.masks(masks),
        )


def warn_once(topic: str, came: str) -> None:
    if topic not in _WARNED:
        _WARNED.add(topic)
        _log.warning("The game's step returned %s", came)


def unpacked(answer: Any, names: tuple[str, ...]) -> Any:
    """`answer`, if it has a value for each of `names`."""
    if not (isinstance(answer, tuple | list) and len(answer) == len(names)):
        old = names == STEP and isinstance(answer, tuple) and len(answer) == len(STEP) - 1
        raise BadReturnValue(f"{shown(answer)}. Return ({', '.join(names)}).{_OLD_STEP if old else ''}")
    return answer


def as_reward(value: Any, what: str = "reward") -> float:
    try:
        return float(value.item() if isinstance(value, np.ndarray) else value)
    except (ValueError, TypeError, RuntimeError):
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
    if values is None or (isinstance(values, Mapping | list | set | str) and not values):
        warn_once("empty flag", f"{shown(values)} as {what}. It counts as False.")
        return np.zeros(count, bool)
    wanted = "True or False" if count == 1 else f"{count} booleans, one a sub-environment"
    flags = _column(values, count, what, wanted)
    if flags.dtype != bool and not np.isin(flags, (0, 1)).all():
        if (flags != np.rint(flags)).any():
            raise BadReturnValue(
                f"{shown(values)} as {what}. Return {wanted}, in the order ({', '.join(STEP)})."
            )
        warn_once("counting flag", f"{shown(values)} as {what}. Any number but 0 counts as True.")
    return flags.astype(bool, copy=False)


def as_dict(value: Any, what: str) -> Mapping[Any, Any]:
    if type(value) is not dict and not isinstance(value, Mapping):  # The first test is quicker.
        raise BadReturnValue(f"{shown(value)} as {what}. Return a dict, which may be empty.")
    return value


def _column(values: Any, count: int, what: str, wanted: str) -> Array:
    with suppress(ValueError, TypeError):
        column = np.asarray(values)
        if column.dtype == object and not any(each is None for each in column.flat):
            column = column.astype(float)  # Such as a Fraction.
        if column.dtype.kind in "biuf" and column.size in (1, count):
            if column.size == count:
                return column.reshape(count)
            warn_once(what, f"{shown(values)} as {what}. It counts for all {count} sub-environments.")
            return column.repeat(count)
    raise BadReturnValue(f"{shown(values)} as {what}. Return {wanted}.")
