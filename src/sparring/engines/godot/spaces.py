"""The plugin's spaces as behaviors, and its JSON values as columns. `N` counts the controllers of one policy."""

import logging
import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from sparring.errors import GameError
from sparring.spec import BehaviorSpec, Leaf, Sensor
from sparring.steps import Actions, Array

logger = logging.getLogger(__name__)

_USUAL_POLICY = "shared_policy"
_IMAGE_MARK = "2d"  # in a key
_MOST_CHANNELS = 4
_MOST_AGENTS, _MOST_VALUES, _MOST_CHOICES = 100_000, 2**26, 2**20


class _Observed(BaseModel):
    space: Literal["box", "discrete"]
    size: list[int] | int

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.size) if isinstance(self.size, list) else (self.size,)


class _Action(BaseModel):
    action_type: Literal["continuous", "discrete"]
    size: int = Field(ge=1, le=_MOST_CHOICES)


class _EnvInfo(BaseModel):
    """Old plugins send one space for all controllers, and no names."""

    n_agents: int = Field(ge=1, le=_MOST_AGENTS)
    observation_space: list[dict[str, _Observed]]
    action_space: list[dict[str, _Action]]
    agent_policy_names: list[str] | None = None


class GodotPolicy:
    """The controllers that have one Policy Name."""

    def __init__(self, name: str, observed: dict[str, _Observed], actions: dict[str, _Action]) -> None:
        self.name, self.agents = name, list[int]()  # their places in the game's lists
        self._observed, self._actions = observed, actions
        if not actions or not observed:
            missing = "get_obs_space()" if actions else "get_action_space()"
            raise GameError(f"The controllers of {name!r} return nothing from {missing}. Add an entry.")
        for key, space in observed.items():
            if (
                min(space.shape, default=0) < (space.space == "discrete")
                or math.prod(space.shape) > _MOST_VALUES
            ):
                raise self._misfit(key, f"has the size {space.size}", f"Give up to {_MOST_VALUES:,} values.")
        leaves = tuple(_leaf(key, each.action_type == "discrete", each.size) for key, each in actions.items())
        self.spec = BehaviorSpec(
            tuple(_sensor(key, space) for key, space in observed.items()),
            continuous=sum(len(each.low) for each in leaves if not each.discrete),
            branches=tuple(each.size for each in actions.values() if each.action_type == "discrete"),
            actions=leaves,
            one_hots=tuple(
                _leaf(key, True, each.shape[0]) for key, each in observed.items() if each.space != "box"
            ),
            model_format="godot",
        )

    def has_spaces(self, observed: dict[str, _Observed], actions: dict[str, _Action]) -> bool:
        return (observed, actions) == (self._observed, self._actions)

    def read(self, observations: Sequence[Any]) -> list[Array]:
        """One [N, *shape] array a sensor, from what the N controllers' `get_obs()` returned."""
        columns = []
        for sensor, space in zip(self.spec.sensors, self._observed.values(), strict=True):
            try:
                values = [each[sensor.name] for each in observations]
            except (KeyError, TypeError):
                raise self._misfit(
                    sensor.name, "is missing from an observation", "Return it every time."
                ) from None
            columns.append(
                self._images(sensor, values)
                if sensor.dtype == "uint8"
                else self._vectors(sensor, space, values)
            )
        return columns

    def write(self, actions: Actions) -> list[dict[str, Any]]:
        """What each controller's `set_action()` is given."""
        continuous, discrete = actions.continuous.astype(float).round(6), iter(actions.discrete.T.tolist())
        columns, first = [], 0
        for each in self._actions.values():
            if each.action_type == "discrete":
                columns.append(next(discrete))
            else:
                columns.append(continuous[:, first : first + each.size].tolist())
                first += each.size
        return [dict(zip(self._actions, row, strict=True)) for row in zip(*columns, strict=True)]

    def _vectors(self, sensor: Sensor, space: _Observed, values: list[Any]) -> Array:
        """Godot's null stands for NaN, as it does in NumPy."""
        size = sensor.shape[0] if space.space == "box" else 1
        try:
            with np.errstate(over="ignore"):
                rows = np.array(values, np.float32).reshape(len(values), size)
        except (ValueError, TypeError, OverflowError):
            odd = next((each for each in values if not _is_numbers(each, size)), values[0])
            raise self._misfit(
                sensor.name,
                f"should have {size} numbers, but is {odd!r:.200}",
                "Keep its length, and append a vector's x, y and z one by one.",
            ) from None
        if space.space == "box":
            return rows
        one_hot = rows == np.arange(sensor.shape[0])
        if not (found := one_hot.any(axis=1)).all():
            raise self._misfit(
                sensor.name, f"is {values[found.argmin()]!r}", f"Give 0 to {sensor.shape[0] - 1}."
            )
        return one_hot.astype(np.float32)

    def _images(self, sensor: Sensor, values: list[Any]) -> Array:
        """The bytes go row by row with their channels interleaved, whatever was declared. Alpha may be added."""
        if None in values:
            raise self._misfit(
                sensor.name,
                "is null, as an image is when nothing is rendered",
                "Leave out --no-graphics and --headless. Without a screen, start the trainer with xvfb-run.",
            )
        channels, height, width = sensor.shape
        try:
            pixels = np.array([np.frombuffer(bytes.fromhex(each), np.uint8) for each in values])
            pixels = pixels.reshape(len(values), height, width, -1)
            if channels <= pixels.shape[3] <= max(channels, _MOST_CHANNELS):
                return pixels[..., :channels].transpose(0, 3, 1, 2)
        except (ValueError, TypeError):
            pass
        raise self._misfit(
            sensor.name,
            f"should be {channels} x {height} x {width} bytes in hex, but is {values[0]!r:.40}...",
            "Declare the sensor's get_camera_shape(), and send its get_camera_pixel_encoding().",
        )

    def _misfit(self, key: str, fault: str, remedy: str) -> GameError:
        return GameError(f"The observation {key!r} of {self.name!r} {fault}. {remedy}")


def read_policies(message: dict[str, Any], action_order: Sequence[str]) -> list[GodotPolicy]:
    """From an `env_info` message."""
    spaces = "observation_space", "action_space"
    for_all = {key: [message[key]] for key in spaces if isinstance(message.get(key), dict)}
    try:
        info = _EnvInfo.model_validate(message | for_all)
    except ValidationError as error:
        first = error.errors()[0]
        raise GameError(
            f"The game's {'.'.join(map(str, first['loc']))} is {first['input']!r:.100}: {first['msg']}. "
            "Mend get_obs_space() or get_action_space() in its controller."
        ) from None
    names = info.agent_policy_names or [_USUAL_POLICY] * info.n_agents
    observed, actions = (getattr(info, key) * (info.n_agents if key in for_all else 1) for key in spaces)
    if not len(names) == len(observed) == len(actions) == info.n_agents:
        raise GameError(
            f"The game has {info.n_agents} controllers, but not as many spaces and names. Update its plugin."
        )
    policies: dict[str, GodotPolicy] = {}
    for place, (name, *own) in enumerate(zip(names, observed, actions, strict=True)):
        if name not in policies:
            _warn_of_spaces(name, [*own[0], *own[1]])
            ordered = _in_order(name, own[1], action_order, sorts=next(iter(message)) != "type")
            policies[name] = GodotPolicy(name or _USUAL_POLICY, own[0], ordered)
        elif not policies[name].has_spaces(*own):
            raise GameError(
                f"Controllers {policies[name].agents[0]} and {place} have the Policy Name {name!r}, but other spaces. "
                "Give each kind of controller its own name."
            )
        policies[name].agents.append(place)
    return list(policies.values())


def _warn_of_spaces(name: str, keys: list[str]) -> None:
    """The game, its ONNX loader and an exported script all go by the real key."""
    if spaced := [key for key in keys if " " in key]:
        logger.warning(
            "%r has the key %r. Godot sends letters outside ASCII as spaces: if it had any, rename it.",
            name,
            spaced[0],
        )


def _in_order(
    name: str, actions: dict[str, _Action], order: Sequence[str], *, sorts: bool
) -> dict[str, _Action]:
    """`sorts`: the plugin has sorted the message's keys, as its version 0.3 does."""
    if order and (unlisted := actions.keys() - set(order)):
        raise GameError(f"env_kwargs.action_order lacks {min(unlisted)!r}, an action of {name!r}. Add it.")
    if sorts and len(actions) > 1 and not order:
        logger.warning(
            "This plugin sorts the actions' names, so the ONNX model has them in the order %s. If get_action_space() "
            "has another, give that as env_kwargs.action_order.",
            list(actions),
        )
    return {key: actions[key] for key in order or actions if key in actions}


def _sensor(key: str, space: _Observed) -> Sensor:
    if _IMAGE_MARK not in key or space.space != "box" or len(space.shape) != 3:
        return Sensor(key, (math.prod(space.shape),))
    first, middle, last = space.shape
    return Sensor(
        key, (last, first, middle) if last <= _MOST_CHANNELS < first else (first, middle, last), "uint8"
    )


def _leaf(name: str, discrete: bool, size: int) -> Leaf:
    if discrete:
        return Leaf(name, True, (), "int64", (0,), (size - 1,))
    return Leaf(name, False, (size,), "float32", (-1.0,) * size, (1.0,) * size)


def _is_numbers(value: Any, count: int) -> bool:
    try:
        return np.array(value, np.float64).size == count
    except (ValueError, TypeError, OverflowError):
        return False
