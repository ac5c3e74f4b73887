"""Between a simulated game and its screen: drawing the units, and carrying out what is clicked.

The camera is locked. Each axis of the screen spans its width, so pixels are square only if the screen is.
"""

import numpy as np

from sparring.engines.starcraft.games import (
    ALL_OF_TYPE,
    ATTACK,
    CAMERA_WIDTH,
    ENEMY,
    MOVE,
    NEUTRAL,
    OWN,
    REPLACE,
    SELECT_ARMY,
    SELECT_POINT,
    TOGGLE,
)
from sparring.engines.starcraft.units import (
    FIGHT_ALONG,
    HIT_POINTS,
    HUNT,
    NOBODY,
    PLAYER_ID,
    RADIUS,
    SIDE,
    TYPE_ID,
    WALK,
    Record,
    distance,
    within_arena,
)
from sparring.ops.compiled import kernel
from sparring.steps import Array

_LEFT_EDGE, _TOP_EDGE = 33 - CAMERA_WIDTH / 2, 25 + CAMERA_WIDTH / 2
_SAMPLES = 4  # along each side of a pixel, so that a covered one has a unit_density_aa of 16


@kernel
def pixel_at(x: float, y: float, width: int, height: int) -> tuple[int, int]:
    """The column and row of a point in the world."""
    column, row = (x - _LEFT_EDGE) * width / CAMERA_WIDTH, (_TOP_EDGE - y) * height / CAMERA_WIDTH
    return int(np.floor(column)), int(np.floor(row))


@kernel
def point_at(column: float, row: float, width: int, height: int) -> tuple[float, float]:
    """The inverse of `pixel_at`. A pixel's middle is at `column + 0.5, row + 0.5`."""
    return _LEFT_EDGE + column * CAMERA_WIDTH / width, _TOP_EDGE - row * CAMERA_WIDTH / height


@kernel
def draw(units: Array, layers: Array) -> None:
    """Draw discs on blank [len(UNIT_LAYERS), height, width] layers. Fighters cover what is neutral."""
    for neutral in (True, False):
        for unit in units:
            if (SIDE[unit["kind"]] == NEUTRAL) == neutral:
                _draw_unit(unit, layers)


@kernel
def _draw_unit(unit: Record, layers: Array) -> None:
    player_id, player_relative, unit_type, selected, hit_points, ratio, density, density_aa = range(8)
    kind, (_, height, width) = unit["kind"], layers.shape
    left, top = pixel_at(unit["x"] - RADIUS[kind], unit["y"] + RADIUS[kind], width, height)
    right, bottom = pixel_at(unit["x"] + RADIUS[kind], unit["y"] - RADIUS[kind], width, height)
    for row in range(max(top, 0), min(bottom + 1, height)):
        for column in range(max(left, 0), min(right + 1, width)):
            pixel = layers[:, row, column]
            pixel[density_aa] += _coverage(unit, column, row, width, height)
            if _covers(unit, column, row, width, height):
                pixel[player_id], pixel[player_relative] = PLAYER_ID[kind], SIDE[kind]
                pixel[unit_type], pixel[selected] = TYPE_ID[kind], unit["selected"]
                pixel[hit_points] = np.ceil(unit["health"])
                pixel[ratio] = 255 * unit["health"] / HIT_POINTS[kind]
                pixel[density] += 1


@kernel
def _covers(unit: Record, column: int, row: int, width: int, height: int) -> bool:
    """A unit always covers the pixel under its centre: on a small screen it would vanish otherwise."""
    x, y = point_at(column + 0.5, row + 0.5, width, height)
    inside = distance(unit, x, y) <= RADIUS[unit["kind"]]
    return inside or pixel_at(unit["x"], unit["y"], width, height) == (column, row)


@kernel
def _coverage(unit: Record, column: int, row: int, width: int, height: int) -> int:
    inside = 0
    for down in range(_SAMPLES):
        for across in range(_SAMPLES):
            x, y = point_at(column + (across + 0.5) / _SAMPLES, row + (down + 0.5) / _SAMPLES, width, height)
            inside += distance(unit, x, y) <= RADIUS[unit["kind"]]
    return inside


@kernel
def obey(units: Array, function: int, mode: int, column: int, row: int, width: int, height: int) -> None:
    """Carry out one command. An order outlives the selection, and a click on no own unit keeps it."""
    clicked = NOBODY
    for index in range(len(units)):
        if SIDE[units[index]["kind"]] != NEUTRAL and _covers(units[index], column, row, width, height):
            clicked = index
    side = NEUTRAL if clicked == NOBODY else SIDE[units[clicked]["kind"]]
    x, y = point_at(column + 0.5, row + 0.5, width, height)
    for index in range(len(units)):
        unit = units[index]
        if SIDE[unit["kind"]] != OWN:
            continue
        if function == SELECT_ARMY:
            unit["selected"] = 1
        elif function == SELECT_POINT and side == OWN:
            if mode >= ALL_OF_TYPE:  # All own units are marines.
                unit["selected"] = 1
            elif mode == REPLACE:
                unit["selected"] = index == clicked
            elif mode == TOGGLE and index == clicked:
                unit["selected"] = not unit["selected"]
        elif function in (MOVE, ATTACK) and unit["selected"]:
            unit["goal_x"], unit["goal_y"] = within_arena(x, y, RADIUS[unit["kind"]])
            unit["order"], unit["target"] = WALK if function == MOVE else FIGHT_ALONG, NOBODY
            if function == ATTACK and side == ENEMY:
                unit["order"], unit["target"] = HUNT, clicked
