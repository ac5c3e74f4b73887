"""A behavior's sensors and action heads as Gymnasium spaces, and one agent's values in those spaces."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces

from sparring.errors import ConfigError
from sparring.spec import BehaviorSpec, Sensor
from sparring.steps import Actions, Array, Steps


def observation_space(spec: BehaviorSpec) -> Space[Any]:
    boxes = [_box(sensor) for sensor in spec.sensors]
    return boxes[0] if len(boxes) == 1 else spaces.Dict(list(zip(_keys(spec), boxes, strict=True)))


def observation(spec: BehaviorSpec, steps: Steps, row: int) -> Any:
    values = [column[row].copy() for column in steps.observations]
    return values[0] if len(values) == 1 else dict(zip(_keys(spec), values, strict=True))


def action_space(spec: BehaviorSpec) -> Space[Any]:
    if not spec.branches:
        return spaces.Box(-1, 1, (spec.continuous,))
    several = len(spec.branches) > 1
    discrete = spaces.MultiDiscrete(list(spec.branches)) if several else spaces.Discrete(spec.branches[0])
    if not spec.continuous:
        return discrete
    return spaces.Dict({"continuous": spaces.Box(-1, 1, (spec.continuous,)), "discrete": discrete})


def action_mask(spec: BehaviorSpec, allowed: Array) -> Any:
    """[sum of branch sizes] bool in the form that the action space's `sample` takes."""
    branches = tuple(_by_branch(spec, allowed.astype(np.int8)))
    discrete = branches[0] if len(branches) == 1 else branches
    return {"continuous": None, "discrete": discrete} if spec.continuous else discrete


def idle_actions(spec: BehaviorSpec, masks: Array) -> Actions:
    """For each row of `masks`: zeros, and the first allowed choice of each branch."""
    discrete = np.zeros((len(masks), len(spec.branches)), np.int64)
    for branch, allowed in enumerate(_by_branch(spec, masks)):
        discrete[:, branch] = allowed.argmax(axis=1)
    return Actions(np.zeros((len(masks), spec.continuous), np.float32), discrete)


def read_action(spec: BehaviorSpec, agent: str, action: Any) -> tuple[Array, Array]:
    """[continuous size] clipped to [-1, 1], and [branches], from a member of the action space."""
    try:
        if spec.continuous and spec.branches:
            parts = action["continuous"], action["discrete"]
        else:
            parts = (action, ()) if spec.continuous else ((), action)
        continuous = np.asarray(parts[0], np.float64).reshape(spec.continuous)
        discrete = np.asarray(parts[1], np.float64).reshape(len(spec.branches))
        within = (discrete >= 0) & (discrete < spec.branches) & (discrete == np.floor(discrete))
        if within.all() and np.isfinite(continuous).all():
            return continuous.clip(-1, 1), discrete
    except (LookupError, TypeError, ValueError):
        pass
    raise ConfigError(f"The action for {agent!r} is {action!r:.200}. Give a member of {action_space(spec)}.")


def _box(sensor: Sensor) -> spaces.Box:
    if sensor.dtype == "uint8":
        return spaces.Box(0, 255, sensor.shape, np.uint8)
    return spaces.Box(-np.inf, np.inf, sensor.shape)  # Unity declares no bounds.


def _keys(spec: BehaviorSpec) -> list[str]:
    """Sensor names, with their position added where that is needed to tell them apart."""
    names = [sensor.name for sensor in spec.sensors]
    return [name if name and names.count(name) == 1 else f"{name}#{at}" for at, name in enumerate(names)]


def _by_branch(spec: BehaviorSpec, masks: Array) -> list[Array]:
    return np.split(masks, np.cumsum(spec.branches, dtype=int), axis=-1)[:-1]
