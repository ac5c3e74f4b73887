"""The state of a simulated game. Distances are world units, with y pointing up; times are game loops."""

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
