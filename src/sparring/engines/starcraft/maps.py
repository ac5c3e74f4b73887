"""The scripts of the three mini-games: what appears where, and what scores."""

from typing import Final

import numpy as np

from sparring.engines.starcraft.combat import within_arena
from sparring.engines.starcraft.units import (
    BEACON,
    BOTTOM,
    IDLE,
    LEFT,
    LOOPS_A_SECOND,
    MARINE,
    NOBODY,
    RADIUS,
    RIGHT,
    ROACH,
    SHARD,
    TOP,
    Record,
    add,
    count,
    nearest_marine,
    remove,
)
from sparring.ops.compiled import kernel
from sparring.steps import DECIDING, TERMINATED, TRUNCATED, Array

MOVE_TO_BEACON, COLLECT_MINERAL_SHARDS, DEFEAT_ROACHES = range(3)  # as in `MINI_GAMES`
TIME_LIMIT: Final = 120 * LOOPS_A_SECOND

_BEACON_REACH = 1.25
_SHARDS = 20
_FIRST_MARINES, _REINFORCEMENTS, _MARINES_IN_LINE = 9, 5, 9
_ROACH_REWARD, _MARINE_REWARD = 10, -1


@kernel
def begin(script: int, board: Record, units: Array, rng: np.random.Generator) -> None:
    board["units"], board["loop"], board["score"], board["ending"] = 0, 0, 0, DECIDING
    if script == DEFEAT_ROACHES:
        _line_up(board, units, _FIRST_MARINES, rng)
        return
    for _ in range(1 if script == MOVE_TO_BEACON else 2):
        x, y = within_arena(rng.uniform(LEFT, RIGHT), rng.uniform(BOTTOM, TOP), RADIUS[MARINE])
        add(board, units, MARINE, x, y)
    _replenish(script, board, units, rng)


@kernel
def judge(script: int, board: Record, units: Array, pickup_range: float, rng: np.random.Generator) -> None:
    """Score the loop that was just played, replace what it used up, and look for an ending."""
    board["loop"] += 1
    reach = _BEACON_REACH if script == MOVE_TO_BEACON else pickup_range
    for index in range(board["units"] - 1, -1, -1):
        unit = units[index]
        if unit["health"] <= 0:
            board["score"] += _ROACH_REWARD if unit["kind"] == ROACH else _MARINE_REWARD
            remove(board, units, index)
        elif unit["kind"] >= BEACON and nearest_marine(board, units, unit["x"], unit["y"]) <= reach:
            board["score"] += 1
            remove(board, units, index)
    marines = count(board, units, MARINE)
    if not marines:
        board["ending"] = TERMINATED
        return
    if marines == board["units"]:
        _replenish(script, board, units, rng)
    if board["loop"] >= TIME_LIMIT:
        board["ending"] = TRUNCATED


@kernel
def _replenish(script: int, board: Record, units: Array, rng: np.random.Generator) -> None:
    """Give the marines, who are alone, something to do."""
    marines = board["units"]
    if script == MOVE_TO_BEACON:
        while board["units"] == marines:
            x, y = rng.uniform(23.5, 42.5), rng.uniform(21.5, 34.5)
            if np.hypot(x - 33, y - 28) > 4 and nearest_marine(board, units, x, y) >= 5:
                add(board, units, BEACON, x, y)
    elif script == COLLECT_MINERAL_SHARDS:
        while board["units"] < marines + _SHARDS:
            x, y = rng.uniform(23.0, 43.0), rng.uniform(21.0, 35.0)
            if nearest_marine(board, units, x, y) >= 2:
                add(board, units, SHARD, x, y)
    else:
        _line_up(board, units, _REINFORCEMENTS, rng)


@kernel
def _line_up(board: Record, units: Array, recruits: int, rng: np.random.Generator) -> None:
    """Set all marines, selected and without orders, against four roaches on the other side."""
    ours, theirs = rng.uniform(24.0, 28.0), rng.uniform(38.0, 42.0)
    if rng.random() < 0.5:
        ours, theirs = theirs, ours
    our_y, their_y = rng.uniform(25.0, 31.0), rng.uniform(25.0, 31.0)
    for _ in range(recruits):
        add(board, units, MARINE, ours, our_y)
    for index in range(board["units"]):
        line, place = divmod(index, _MARINES_IN_LINE)
        x = ours + line * np.sign(ours - theirs)
        y = our_y + (place + 1) // 2 * (1 if place % 2 else -1)  # 0, +1, -1, +2, ...
        marine = units[index]
        marine["x"], marine["y"] = within_arena(x, y, RADIUS[MARINE])
        marine["selected"], marine["order"], marine["target"] = 1, IDLE, NOBODY
    for offset in (-1.5, -0.5, 0.5, 1.5):
        add(board, units, ROACH, theirs, their_y + offset)
