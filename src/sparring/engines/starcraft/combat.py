"""One game loop of walking, jostling and fighting. The fighting is inferred, and not calibrated."""

import numpy as np

from sparring.engines.starcraft.games import NEUTRAL
from sparring.engines.starcraft.units import (
    ARMOUR,
    BOTTOM,
    DAMAGE,
    FIGHT_ALONG,
    HEALING,
    HIT_POINTS,
    HUNT,
    IDLE,
    LEFT,
    NOBODY,
    RADIUS,
    RANGE,
    RELOAD,
    RIGHT,
    SIDE,
    SPEED,
    TOP,
    WALK,
    WIND_UP,
    Record,
    distance,
)
from sparring.ops.compiled import kernel
from sparring.steps import Array

_NOTICE = 5.0  # the gap within which a unit engages an enemy
_EARSHOT = 4.0  # the gap within which it helps a friend under fire


@kernel
def advance(units: Array, rng: np.random.Generator) -> None:
    """Play one loop with a game's living units. Those that die stay, with no health, for the map to score."""
    for index in range(len(units)):
        unit = units[index]
        if SIDE[unit["kind"]] == NEUTRAL:
            continue
        unit["wait"] -= 1
        if unit["health"] > 0:
            unit["health"] = min(unit["health"] + HEALING[unit["kind"]], HIT_POINTS[unit["kind"]])
        if unit["order"] == IDLE or unit["order"] == FIGHT_ALONG:
            _choose_target(unit, units)
        if unit["target"] != NOBODY:
            _fight(index, units, rng)
        else:
            unit["wait"] = max(unit["wait"], WIND_UP[unit["kind"]])
            if unit["order"] != IDLE and _walk(unit, unit["goal_x"], unit["goal_y"]):
                unit["order"] = IDLE
        _jostle(index, units)


@kernel
def _gap(unit: Record, other: Record) -> float:
    """Edge to edge."""
    return distance(unit, other["x"], other["y"]) - RADIUS[unit["kind"]] - RADIUS[other["kind"]]


@kernel
def _choose_target(unit: Record, units: Array) -> None:
    """Stay on a target that is in range. Otherwise prefer the nearest enemy that it notices."""
    if unit["target"] != NOBODY and _gap(unit, units[unit["target"]]) <= RANGE[unit["kind"]]:
        return
    least = _NOTICE
    for index in range(len(units)):
        side = SIDE[units[index]["kind"]]
        if side != NEUTRAL and side != SIDE[unit["kind"]] and _gap(unit, units[index]) <= least:
            unit["target"], least = index, _gap(unit, units[index])


@kernel
def _fight(index: int, units: Array, rng: np.random.Generator) -> None:
    unit = units[index]
    kind, target = unit["kind"], units[unit["target"]]
    if _gap(unit, target) > RANGE[kind]:
        unit["wait"] = max(unit["wait"], WIND_UP[kind])
        _walk(unit, target["x"], target["y"])
    elif unit["wait"] <= 0:
        target["health"] -= DAMAGE[kind] - ARMOUR[target["kind"]]
        unit["wait"] += RELOAD[kind] + rng.uniform(-1.0, 2.0)
        for friend in units:
            free = friend["target"] == NOBODY and friend["order"] != WALK and friend["order"] != HUNT
            if free and friend["kind"] == target["kind"] and _gap(friend, target) <= _EARSHOT:
                friend["target"] = index


@kernel
def _walk(unit: Record, x: float, y: float) -> bool:
    """Returns whether it has arrived."""
    left, stride = distance(unit, x, y), SPEED[unit["kind"]]
    share = 1.0 if left <= stride else stride / left
    unit["x"] += (x - unit["x"]) * share
    unit["y"] += (y - unit["y"]) * share
    return left <= stride


@kernel
def _jostle(index: int, units: Array) -> None:
    """Push it and those that it overlaps apart, and keep them in the arena."""
    unit = units[index]
    for other_index in range(len(units)):
        other = units[other_index]
        if other_index == index or SIDE[other["kind"]] == NEUTRAL or _gap(unit, other) >= 0:
            continue
        angle = np.arctan2(unit["y"] - other["y"], unit["x"] - other["x"])
        push = -_gap(unit, other) / 2
        _shift(unit, push * np.cos(angle), push * np.sin(angle))
        _shift(other, -push * np.cos(angle), -push * np.sin(angle))
        # A crowd cannot all stand on its goal. Reaching one who has arrived is arriving.
        same_goal = unit["goal_x"] == other["goal_x"] and unit["goal_y"] == other["goal_y"]
        if same_goal and other["order"] == IDLE and unit["order"] != HUNT:
            unit["order"] = IDLE


@kernel
def _shift(unit: Record, x: float, y: float) -> None:
    unit["x"], unit["y"] = within_arena(unit["x"] + x, unit["y"] + y, RADIUS[unit["kind"]])


@kernel
def within_arena(x: float, y: float, radius: float) -> tuple[float, float]:
    """The nearest point at which a unit of this radius can stand."""
    return min(max(x, LEFT + radius), RIGHT - radius), min(max(y, BOTTOM + radius), TOP - radius)
