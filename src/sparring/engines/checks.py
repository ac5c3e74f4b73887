"""The boundary to a user's game: checking what it reports, and turning its exceptions into messages."""

import logging
import reprlib
import sysconfig
import traceback
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np

from sparring.config.fields import did_you_mean
from sparring.engines.base import Env, Forwarding
from sparring.errors import ConfigError, GameError, SparringError
from sparring.spec import BehaviorSpec, Sensor
from sparring.steps import DECIDING, TRUNCATED, Actions, Aggregation, Array, Report, Stat, Steps

_log = logging.getLogger(__name__)

_OURS = Path(__file__).parents[1]
_INSTALLED = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
_METHODS = "reset", "step", "set_parameters", "close"
# The columns of `Steps` that hold one value a row.
_COLUMN_DTYPES = {
    "agent": "int64",
    "reward": "float32",
    "ending": "int8",
    "team": "int32",
    "group": "int64",
    "group_reward": "float32",
}


class BadReturnValue(Exception):
    """A game's method returned something unusable. The text continues "GAME's step returned ..."."""


def shown(value: Any) -> str:
    """A short description of a value, for error messages."""
    if isinstance(value, np.ndarray):
        return f"an array of shape {list(value.shape)} ({value.dtype})"
    if isinstance(value, Mapping):
        return f"a dict with the keys {reprlib.repr(list(value))}"
    if isinstance(value, tuple) and 1 < len(value) <= 10:
        return f"{len(value)} values ({', '.join(type(each).__name__ for each in value)})"
    return "None" if value is None else f"{reprlib.repr(value)} ({type(value).__name__})"


class Checked(Forwarding):
    """A user's native `Env`. Its reports are checked, and copied in the types that the trainer expects."""

    def __init__(self, name: str, env: Env) -> None:
        if missing := [method for method in _METHODS if not callable(getattr(env, method, None))]:
            raise ConfigError(
                f"{name} gave {shown(env)} as the game, which has no method {missing[0]}. "
                "Give an instance of a subclass of sparring.extend.Env."
            )
        super().__init__(env)
        self._name = name
        self._behaviors: dict[str, BehaviorSpec] = {}

    @property
    def behaviors(self) -> Mapping[str, BehaviorSpec]:
        declared = getattr(self._env, "behaviors", None)
        if not isinstance(declared, Mapping):
            raise GameError(
                f"{self._name}'s behaviors are {shown(declared)}. Set them to a dict from names to BehaviorSpecs."
            )
        for name, spec in declared.items():
            if name not in self._behaviors:
                if problem := _spec_problem(name, spec):
                    raise GameError(f"{self._name}'s behavior {name!r} {problem}")
                self._behaviors[name] = _plain(spec)
        return self._behaviors

    def reset(self) -> Report:
        return self._checked("reset")

    def step(self, actions: Mapping[str, Actions]) -> Report:
        return self._checked("step", actions)

    def close(self) -> None:
        close_all(self._name, [self._env])

    def _call(self, method: str, *arguments: Any) -> Any:
        try:
            return getattr(self._env, method)(*arguments)
        except Exception as error:
            raise failure(self._name, method, error, native=True) from error

    def _checked(self, method: str, *arguments: Any) -> Report:
        report = self._call(method, *arguments)
        try:
            return _checked_report(report, self.behaviors)
        except (BadReturnValue, TypeError, ValueError) as error:
            raise failure(self._name, method, error, native=True) from error


def failure(game: str, doing: str, error: Exception, *, native: bool = False) -> SparringError:
    """The error to raise when `error` came out of the game's method `doing`, or out of reading its result.

    Unless the game is `native`, an error with no frame of the game's own is blamed on its use of Gymnasium's API.
    """
    if isinstance(error, SparringError):
        return error
    if isinstance(error, BadReturnValue):
        return GameError(f"{game}'s {doing} returned {error}")
    _log.debug("The traceback of the game's error:", exc_info=error)
    if _origin(error) or native:
        return GameError(f"{game} failed in {doing}: {describe(error)}.")
    return GameError(
        f"{game} does not follow its library's current API in {doing}: {describe(error)}. Check it with "
        "gymnasium.utils.env_checker.check_env, or PettingZoo's api_test or parallel_api_test."
    )


def raised_in(error: Exception, folders: Iterable[Path]) -> bool:
    """Whether it arose in one of these files or folders, while no code of the game's own was running."""
    origin = _origin(error)
    return origin is not None and any(_inside(origin, folder) for folder in folders)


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


def _spec_problem(name: Any, spec: Any) -> str | None:
    """What keeps a behavior from being trained, and the remedy."""
    if not isinstance(name, str) or not isinstance(spec, BehaviorSpec):
        return f"is {shown(spec)}. Give a BehaviorSpec, under a name that is text."
    if not isinstance(spec.sensors, tuple | list) or not spec.sensors:
        return f"has {shown(spec.sensors)} as its sensors. Give a tuple of one or more Sensors."
    for sensor in spec.sensors:
        if (
            not isinstance(sensor, Sensor)
            or not _are_sizes(sensor.shape, least=0)
            or not 1 <= len(sensor.shape) <= 3
        ):
            return f"has the sensor {sensor!r:.100}. Give a Sensor whose shape is a tuple of 1 to 3 sizes."
        allowed = ("int16",) if sensor.layers else ("float32", "uint8")[: 1 + (len(sensor.shape) == 3)]
        if sensor.dtype not in allowed:
            return (
                f"has the sensor {sensor.describe()} of {sensor.dtype!r}. Give it the dtype {allowed[0]!r}."
            )
    if not _are_sizes(spec.branches) or not _are_sizes([spec.continuous], least=0) or not spec.components:
        return (
            f"has continuous={spec.continuous!r} and branches={spec.branches!r}. Give the number of continuous "
            "actions, a tuple with each branch's number of choices, or both."
        )
    return None


def _plain(spec: BehaviorSpec) -> BehaviorSpec:
    """The spec in tuples and Python's integers, which a checkpoint can store and compare."""
    sensors = tuple(replace(sensor, shape=tuple(map(int, sensor.shape))) for sensor in spec.sensors)
    return replace(
        spec, sensors=sensors, continuous=int(spec.continuous), branches=tuple(map(int, spec.branches))
    )


def _are_sizes(values: Any, least: int = 1) -> bool:
    return isinstance(values, tuple | list) and all(
        isinstance(each, Integral) and int(each) >= least for each in values
    )


def _checked_report(report: Any, behaviors: Mapping[str, BehaviorSpec]) -> Report:
    if not isinstance(report, Report) or not isinstance(report.steps, Mapping):
        came = report.steps if isinstance(report, Report) else report
        raise BadReturnValue(f"{shown(came)}. Return Report({{behavior name: Steps}}).")
    checked = {}
    for name, steps in report.steps.items():
        if name not in behaviors:
            raise BadReturnValue(
                f"steps of the behavior {name!r}, but its behaviors are {list(behaviors)}."
                f"{did_you_mean(str(name), behaviors)} Add it there with its BehaviorSpec."
            )
        if not isinstance(steps, Steps):
            raise BadReturnValue(f"{shown(steps)} for the behavior {name!r}. Give a Steps.")
        if np.size(steps.agent):
            checked[name] = _checked_steps(name, steps, behaviors[name])
    stats = [_checked_stat(stat, behaviors) for stat in report.stats or ()]
    return Report(
        checked, stats, (0,) if report.restarted else (), dict(report.dropped), bool(report.under_way)
    )


def _checked_steps(behavior: str, steps: Steps, spec: BehaviorSpec) -> Steps:
    count, sensors = np.size(steps.agent), spec.sensors
    if not isinstance(steps.observations, list | tuple) or len(steps.observations) != len(sensors):
        raise BadReturnValue(
            f"{shown(steps.observations)} as the observations of {behavior!r}. "
            f"Give a list with an array for each of its {len(sensors)} sensors."
        )
    columns = {
        name: _as_array(getattr(steps, name), (count,), dtype, name, behavior)
        for name, dtype in _COLUMN_DTYPES.items()
    }
    if columns["ending"].view(np.uint8).max() > TRUNCATED:
        raise BadReturnValue(
            f"{reprlib.repr(columns['ending'].tolist())} as the ending of {behavior!r}. "
            "Give DECIDING, TERMINATED or TRUNCATED for each row."
        )
    _check_one_decision_each(behavior, columns["agent"], columns["ending"])
    observations = [
        _as_array(values, (count, *sensor.shape), sensor.dtype, f"sensor {sensor.name!r}", behavior)
        for sensor, values in zip(sensors, steps.observations, strict=True)
    ]
    shape = count, sum(spec.branches)
    masks = (
        np.ones(shape, bool)
        if steps.masks is None or np.size(steps.masks) == 0  # as from `Steps.solo` without masks
        else _as_array(steps.masks, shape, "bool", "masks", behavior)
    )
    return Steps(observations=observations, masks=masks, **columns)


def _check_one_decision_each(behavior: str, agent: Array, ending: Array) -> None:
    """Agents that share an id would be learned from as one, each seeming to follow the other's action."""
    deciding = agent[ending == DECIDING].tolist()
    if len(set(deciding)) < len(deciding):
        for repeated, decisions in Counter(deciding).items():
            if decisions > 1 + np.count_nonzero(ending[agent == repeated]):
                raise BadReturnValue(
                    f"{decisions} deciding rows for agent {repeated} of {behavior!r}. Give each agent an id of "
                    "its own, and end its episode before it starts the next."
                )


def _as_array(values: Any, shape: tuple[int, ...], dtype: str, what: str, behavior: str) -> Array:
    """A copy, since a game may write its next report into the same arrays."""
    try:
        array = np.asarray(values)
    except ValueError:  # Its rows differ in length.
        array = np.empty(0, object)
    # Floats would be cut to whole numbers, and a picture from 0 to 1 would turn black.
    if array.shape != shape or array.dtype.kind not in (
        "biuf" if dtype == "float32" or not array.size else "biu"
    ):
        raise BadReturnValue(
            f"{shown(values)} as the {what} of {behavior!r}, with {shape[0]} agents reporting. "
            f"Give an array of shape {list(shape)} ({dtype})."
        )
    return array.astype(dtype, order="C")


def _checked_stat(stat: Any, behaviors: Mapping[str, BehaviorSpec]) -> Stat:
    if not (isinstance(stat, Stat) and isinstance(stat.key, str) and isinstance(stat.value, Real | np.bool_)):
        raise BadReturnValue(f"{stat!r:.100} among its stats. Give Stat(key, number).")
    if stat.behavior not in (None, *behaviors):
        raise BadReturnValue(
            f"the stat {stat.key!r} for the behavior {stat.behavior!r}. Name one of {list(behaviors)}, or None."
        )
    agent = None if stat.agent is None else int(stat.agent)
    return Stat(stat.key, float(stat.value), Aggregation(stat.aggregation), stat.behavior, agent)
