"""The flat built-in games, seen from above. Each function draws one agent's or one arena's panel."""

import math

import numpy as np
from PIL import Image

from sparring.engines.builtin import basic, gridworld, hallway, maze, sumo
from sparring.engines.builtin.drawbridge import Drawbridge
from sparring.engines.builtin.floor_physics import HEADING, X, Z
from sparring.tools.watch.canvas import (
    BLUE,
    CHALK,
    FLOOR,
    GOLD,
    GREEN,
    RED,
    WALL,
    Canvas,
    Colour,
    Point,
    shade,
)

_PLUS, _CROSS = 0.0, math.pi / 4  # the angles of their strokes


def draw_basic(scene: basic.Basic, agent: int) -> Image.Image:
    canvas = Canvas((600, 110), span=basic.CELLS + 1, centre=((basic.CELLS - 1) / 2, 0))
    for cell in range(basic.CELLS):
        canvas.box((cell, 0), 0.46, 0.7, FLOOR)
    for cell, reward in basic.GOAL_REWARDS.items():
        canvas.disc((cell, 0), 0.18 + 0.24 * reward, GREEN)
    canvas.box((scene.cell[agent], 0), 0.34, 0.34, BLUE)
    return canvas.picture()


def draw_maze(scene: maze.Maze, agent: int) -> Image.Image:
    rows, columns = maze.PLAN.shape
    canvas = Canvas((300, 224), span=columns + 1, centre=((columns - 1) / 2, -(rows - 1) / 2))
    for (row, column), cell in np.ndenumerate(maze.PLAN):
        canvas.box((column, -row), 0.5, 0.5, {"#": WALL, "G": GREEN}.get(str(cell), FLOOR))
    row, column = scene.place[agent]
    canvas.disc((column, -row), 0.4, BLUE)
    return canvas.picture()


def draw_gridworld(scene: gridworld.GridWorld, agent: int) -> Image.Image:
    """The agent bears the sign that it must find."""
    size = scene.size[agent]
    canvas = Canvas((200, 200), span=size * 1.1, centre=((size - 1) / 2,) * 2)
    signs = {gridworld.PLUS: (_PLUS, GREEN), gridworld.CROSS: (_CROSS, RED)}
    for cell, content in np.ndenumerate(scene.cells[agent, :size, :size]):
        canvas.box(cell, 0.47, 0.47, FLOOR)
        if content != gridworld.EMPTY:
            _draw_strokes(canvas, cell, 0.36, *signs[int(content)])
    canvas.box(scene.position[agent], 0.38, 0.38, BLUE)
    _draw_strokes(canvas, scene.position[agent], 0.24, signs[scene.target[agent]][0], CHALK)
    return canvas.picture()


def draw_hallway(scene: hallway.Hallway, agent: int) -> Image.Image:
    canvas = Canvas((150, 330), span=24)
    body, room = scene.bodies[agent], scene.rooms[agent]
    canvas.box((0, 0), 10.3, 25.3, WALL)
    canvas.box((0, 0), 9.5, 24.5, FLOOR)
    place, ahead = body[[X, Z]], np.array([math.sin(body[HEADING]), math.cos(body[HEADING])])
    for box in room[[hallway.CUE, hallway.GOALS, hallway.GOALS + 2]]:
        centre, is_o = box[[X, Z]], box[hallway.TAG] in (hallway.O_CUE, hallway.O_GOAL)
        canvas.box(centre, box[2], box[3], shade(GOLD if is_o else RED, 0.45))
        if is_o:
            canvas.ring(centre, 1.4, 0.45, GOLD)
        else:
            _draw_strokes(canvas, centre, 1.5, _CROSS, RED)
    # An arrowhead, larger than the agent's cube, shows where it looks.
    aside = np.array([ahead[1], -ahead[0]])
    canvas.polygon(
        [place + 1.5 * ahead, place - ahead + aside, place - ahead / 2, place - ahead - aside], BLUE
    )
    return canvas.picture()


def draw_sumo(rules: sumo.Sumo, arena: int) -> Image.Image:
    seen = rules.observe()[arena]
    ring, widest = seen[0, -1], max(seen[0, -1], rules.parameters["ring"].value)
    canvas = Canvas((200, 200), span=2.2 * widest)
    canvas.disc((0, 0), ring, FLOOR)
    canvas.ring((0, 0), ring, 0.025 * widest, CHALK)
    for place, colour in zip(seen[:, :2], (BLUE, RED), strict=True):
        canvas.disc(place, sumo.RADIUS, colour)
    return canvas.picture()


def draw_drawbridge(rules: Drawbridge, arena: int) -> Image.Image:
    """The three have a lane each. The winch is at the left."""
    seen = rules.observe()[arena]
    reach, down = round(2 * (seen[0, 0] + seen[0, 1])), seen[0, 2]
    canvas = Canvas((300, 130), span=2 * reach + 4, centre=(0.7, 0))
    for cell in range(-reach, reach + 1):
        canvas.box((cell, 0), 0.47, 1.4, FLOOR)
    canvas.box((-reach, 0), 0.47, 1.4, shade(GOLD, 0.3 if down else 0.6))
    canvas.box((reach + 1.3, 0), 0.8, 1.4, shade(BLUE, 0.35))
    canvas.box((reach + (1.3 if down else 0.65), 0), 0.8 if down else 0.12, 1.1, GREEN if down else RED)
    for lane, from_winch in enumerate(4 * seen[:, 0]):
        canvas.disc((from_winch - reach, 0.9 * (1 - lane)), 0.34, BLUE)
    return canvas.picture()


def _draw_strokes(canvas: Canvas, centre: Point, reach: float, angle: float, colour: Colour) -> None:
    for each in (angle, angle + math.pi / 2):
        arm = reach * np.array([math.cos(each), math.sin(each)])
        canvas.line(centre - arm, centre + arm, 0.45 * reach, colour)
