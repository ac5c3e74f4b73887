"""The units of a simulated game, and how they walk, jostle and fight. The fighting is inferred, not calibrated.

Distances are world units, with y pointing up; times are game loops.
"""

from typing import Any, Final

import numpy as np

from sparring.engines.starcraft.games import ENEMY, NEUTRAL, OWN
from sparring.ops.compiled import kernel
from sparring.steps import Array

Record = Any  # one element of an array of UNIT or BOARD

LOOPS_A_SECOND: Final = 16
LEFT, RIGHT, BOTTOM, TOP = 22.0, 44.0, 20.0, 36.0  # the arena
MOST_UNITS: Final = 256
NOBODY: Final = -1

# Values of a unit's `order`.
IDLE, WALK, FIGHT_ALONG, HUNT = range(4)

# Values of a unit's `kind`: the columns of the tables below, whose figures are the game's catalogue's.
MARINE, ROACH, BEACON, SHARD = range(4)
TYPE_ID = np.array([48, 110, 317, 1680])
SIDE = np.array([OWN, ENEMY, NEUTRAL, NEUTRAL])
PLAYER_ID = np.array([1, 2, 16, 16])
HIT_POINTS = np.array([45.0, 145.0, 25.0, 10.0])
RADIUS = np.array([0.375, 0.5, 1.875, 0.5])
SPEED = np.array([2.25, 2.25, 0, 0]) / LOOPS_A_SECOND
HEALING = np.array([0, 0.273, 0, 0]) / LOOPS_A_SECOND
ARMOUR = np.array([0.0, 1.0, 0, 0])
DAMAGE = np.array([6.0, 16.0, 0, 0])
RANGE = np.array([5.0, 4.0, 0, 0])
RELOAD = np.array([0.861, 2.0, 0, 0]) * LOOPS_A_SECOND
WIND_UP = np.array([0.05, 0.167, 0, 0]) * LOOPS_A_SECOND

_NOTICE = 5.0  # the gap within which a unit engages an enemy
_EARSHOT = 4.0  # the gap within which it helps a friend under fire

UNIT = np.dtype(
    [
        ("kind", np.int64),
        ("x", np.float64),
        ("y", np.float64),
        ("health", np.float64),
        ("selected", np.int64),
        ("order", np.int64),
        ("goal_x", np.float64),
        ("goal_y", np.float64),
        ("target", np.int64),  # the unit that it fights, or NOBODY
        ("wait", np.float64),  # loops until it can fire
    ]
)
# A game's units are the first `units` of its row in a [games, MOST_UNITS] array of UNIT.
BOARD = np.dtype([("units", np.int64), ("loop", np.int64), ("score", np.int64), ("ending", np.int64)])


@kernel
def add(board: Record, units: Array, kind: int, x: float, y: float) -> None:
    if board["units"] == len(units):
        return
    unit = units[board["units"]]
    board["units"] += 1
    unit["kind"], unit["x"], unit["y"], unit["health"] = kind, x, y, HIT_POINTS[kind]
    unit["selected"], unit["order"], unit["target"], unit["wait"] = 0, IDLE, NOBODY, WIND_UP[kind]
    unit["goal_x"], unit["goal_y"] = x, y


@kernel
def remove(board: Record, units: Array, index: int) -> None:
    """The last unit takes its place."""
    board["units"] -= 1
    last = board["units"]
    units[index] = units[last]
    for unit in units[:last]:
        if unit["target"] == index:
            unit["target"] = NOBODY
            if unit["order"] == HUNT:
                unit["order"] = IDLE
        elif unit["target"] == last:
            unit["target"] = index


@kernel
def count(board: Record, units: Array, kind: int) -> int:
    found = 0
    for index in range(board["units"]):
        found += units[index]["kind"] == kind
    return found


@kernel
def distance(unit: Record, x: float, y: float) -> float:
    return np.sqrt((unit["x"] - x) ** 2 + (unit["y"] - y) ** 2)


@kernel
def nearest_marine(board: Record, units: Array, x: float, y: float) -> float:
    """The distance from a point to the nearest marine's centre."""
    least = np.inf
    for index in range(board["units"]):
        if units[index]["kind"] == MARINE:
            least = min(least, distance(units[index], x, y))
    return least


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
