"""A simulated StarCraft II mini-game, seen from above."""

from PIL import Image

from sparring.engines.starcraft.simulation import SimulatedGames
from sparring.engines.starcraft.units import (
    BEACON,
    BOTTOM,
    HIT_POINTS,
    IDLE,
    LEFT,
    MARINE,
    NOBODY,
    RADIUS,
    RIGHT,
    ROACH,
    SHARD,
    TOP,
)
from sparring.tools.watch.canvas import BLUE, CHALK, FLOOR, GOLD, GREEN, RED, WALL, Canvas, shade

_COLOURS = {MARINE: BLUE, ROACH: RED, BEACON: shade(GREEN, 0.6), SHARD: GOLD}


def draw_mini_game(games: SimulatedGames, game: int) -> Image.Image:
    middle = (LEFT + RIGHT) / 2, (BOTTOM + TOP) / 2
    canvas = Canvas((300, 224), span=RIGHT - LEFT + 2, centre=middle)
    canvas.box(middle, (RIGHT - LEFT + 1) / 2, (TOP - BOTTOM + 1) / 2, FLOOR)
    units = games.units[game, : games.boards["units"][game]]
    for unit in sorted(units, key=lambda unit: -unit["kind"]):  # Fighters cover what is neutral.
        kind, (x, y) = unit["kind"], (unit["x"], unit["y"])
        if unit["target"] != NOBODY:
            target = units[unit["target"]]
            canvas.line((x, y), (target["x"], target["y"]), 0.06, shade(_COLOURS[kind], 0.6))
        elif kind == MARINE and unit["order"] != IDLE:
            canvas.line((x, y), (unit["goal_x"], unit["goal_y"]), 0.06, WALL)
        canvas.disc((x, y), RADIUS[kind], _COLOURS[kind])
        if unit["selected"]:
            canvas.ring((x, y), RADIUS[kind] + 0.15, 0.08, CHALK)
        if (health := unit["health"] / HIT_POINTS[kind]) < 1:
            canvas.line((x - 0.5, y + 0.75), (x - 0.5 + health, y + 0.75), 0.16, GREEN)
    return canvas.picture()
