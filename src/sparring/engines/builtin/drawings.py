"""Pictures of the built-in games. Each `draw_` function gives the panel of one agent or one arena."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw
from scipy.spatial.transform import Rotation

from sparring.engines.base import Env, Forwarding
from sparring.engines.builtin import gridworld, hallway, team_games, walks
from sparring.engines.builtin.ball import HALF_SIDE, Ball
from sparring.engines.builtin.hallway import HEADING, X, Z
from sparring.engines.starcraft import units
from sparring.engines.starcraft.simulation import SimulatedGames
from sparring.steps import Array

Colour = tuple[int, int, int]
Point = Sequence[float] | Array

NIGHT, FLOOR, WALL, CHALK = (22, 27, 36), (44, 52, 66), (96, 108, 128), (232, 236, 242)
BLUE, RED, GREEN, GOLD = (74, 163, 255), (245, 101, 88), (88, 204, 134), (250, 196, 72)

_FINE = 3  # Pillow does not smooth edges, so shapes are drawn this many times larger and then reduced.
_PLUS, _CROSS = 0.0, math.pi / 4  # the angles of their strokes
_STARCRAFT_SPEEDUP = 4  # A mini-game lasts two minutes, which nobody watches at its own pace.

# From the world's axes to the picture's right, up and depth.
_VIEW = Rotation.from_euler("yx", [30, -34], degrees=True).as_matrix()
_LIGHT = 0.55, 1.0, 0.75  # of the faces that look along each axis
_CORNERS = np.array([[-1, -1], [-1, 1], [1, 1], [1, -1]])
# [6, 4, 3] the corners of each face of a cube of side 2, whose mean is the face's normal.
_FACES = np.array([np.insert(_CORNERS, axis, side, axis=1) for axis in range(3) for side in (-1, 1)])


def shade(colour: Colour, light: float) -> Colour:
    red, green, blue = (min(round(channel * light), 255) for channel in colour)
    return red, green, blue


class Canvas:
    """A picture that shows `span` units across, around `centre`, with y pointing up."""

    def __init__(self, size: tuple[int, int], span: float, centre: Point = (0, 0)) -> None:
        self._image = Image.new("RGB", (size[0] * _FINE, size[1] * _FINE), NIGHT)
        self._draw = ImageDraw.Draw(self._image)
        self._scale, self._centre = self._image.width / span, centre

    def polygon(self, points: Iterable[Point], colour: Colour) -> None:
        self._draw.polygon(list(map(self._pixel, points)), colour)

    def box(self, centre: Point, half_width: float, half_height: float, colour: Colour) -> None:
        self._draw.rectangle(self._corners(centre, half_width, half_height), colour)

    def disc(self, centre: Point, radius: float, colour: Colour, *, flattened: float = 1) -> None:
        self._draw.ellipse(self._corners(centre, radius, radius * flattened), colour)

    def ring(self, centre: Point, radius: float, width: float, colour: Colour) -> None:
        self._draw.ellipse(self._corners(centre, radius, radius), outline=colour, width=self._pixels(width))

    def line(self, start: Point, end: Point, width: float, colour: Colour) -> None:
        self._draw.line([self._pixel(start), self._pixel(end)], colour, self._pixels(width))

    def picture(self) -> Image.Image:
        return self._image.reduce(_FINE)

    def _corners(self, centre: Point, half_width: float, half_height: float) -> list[tuple[float, float]]:
        x, y = centre
        return [
            self._pixel((x - half_width, y + half_height)),
            self._pixel((x + half_width, y - half_height)),
        ]

    def _pixel(self, point: Point) -> tuple[float, float]:
        right, up = (float(point[axis] - self._centre[axis]) * self._scale for axis in range(2))
        return self._image.width / 2 + right, self._image.height / 2 - up

    def _pixels(self, length: float) -> int:
        return max(round(length * self._scale), 1)


def draw_ball(scene: Ball, agent: int) -> Image.Image:
    """3DBall's cube and ball, seen from above one corner."""
    canvas = Canvas((200, 190), span=10.5, centre=(0, 0.6))
    turned = Rotation.from_quat(scene.rotation[agent])
    place, radius = scene.position[agent], scene.radius[agent]
    for face in _FACES:
        normal = turned.apply(face.mean(axis=0))
        if (_VIEW @ normal)[2] < 0:
            colour = shade(BLUE, np.abs(face.mean(axis=0)) @ _LIGHT)
            canvas.polygon(turned.apply(HALF_SIDE * face) @ _VIEW[:2].T, colour)
    local = turned.inv().apply(place)
    if local[1] > HALF_SIDE and np.abs(local[::2]).max() < HALF_SIDE - radius:
        shadow = turned.apply([local[0], HALF_SIDE, local[2]])
        canvas.disc(_VIEW[:2] @ shadow, radius, shade(BLUE, 0.7), flattened=0.55)
    if not _hidden(local, turned.inv().apply(-_VIEW[2])):
        centre = _VIEW[:2] @ place
        canvas.disc(centre, radius, shade(GOLD, 0.85))
        canvas.disc(centre + radius * np.array([-0.12, 0.15]), 0.75 * radius, GOLD)
    return canvas.picture()


def _hidden(place: Array, towards_viewer: Array) -> bool:
    """Whether the cube is in the way. Both vectors are in the cube's axes."""
    ray = place + np.linspace(0, 4 * HALF_SIDE, 20)[:, None] * towards_viewer
    return bool((np.abs(ray).max(axis=1) < HALF_SIDE).any())


def draw_basic(scene: walks.Basic, agent: int) -> Image.Image:
    canvas = Canvas((600, 110), span=walks.CELLS + 1, centre=((walks.CELLS - 1) / 2, 0))
    for cell in range(walks.CELLS):
        canvas.box((cell, 0), 0.46, 0.7, FLOOR)
    for cell, reward in walks.GOAL_REWARDS.items():
        canvas.disc((cell, 0), 0.18 + 0.24 * reward, GREEN)
    canvas.box((scene.cell[agent], 0), 0.34, 0.34, BLUE)
    return canvas.picture()


def draw_maze(scene: walks.Maze, agent: int) -> Image.Image:
    rows, columns = walks.PLAN.shape
    canvas = Canvas((300, 224), span=columns + 1, centre=((columns - 1) / 2, -(rows - 1) / 2))
    for (row, column), cell in np.ndenumerate(walks.PLAN):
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


def draw_sumo(rules: team_games.Sumo, arena: int) -> Image.Image:
    seen = rules.observe()[arena]
    ring, widest = seen[0, -1], max(seen[0, -1], rules.parameters["ring"].value)
    canvas = Canvas((200, 200), span=2.2 * widest)
    canvas.disc((0, 0), ring, FLOOR)
    canvas.ring((0, 0), ring, 0.025 * widest, CHALK)
    for place, colour in zip(seen[:, :2], (BLUE, RED), strict=True):
        canvas.disc(place, team_games.RADIUS, colour)
    return canvas.picture()


def draw_drawbridge(rules: team_games.Drawbridge, arena: int) -> Image.Image:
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


def draw_mini_game(games: SimulatedGames, game: int) -> Image.Image:
    """A simulated StarCraft II mini-game."""
    colours = {units.MARINE: BLUE, units.ROACH: RED, units.BEACON: shade(GREEN, 0.6), units.SHARD: GOLD}
    middle = (units.LEFT + units.RIGHT) / 2, (units.BOTTOM + units.TOP) / 2
    canvas = Canvas((300, 224), span=units.RIGHT - units.LEFT + 2, centre=middle)
    canvas.box(middle, (units.RIGHT - units.LEFT + 1) / 2, (units.TOP - units.BOTTOM + 1) / 2, FLOOR)
    present = games.units[game, : games.boards["units"][game]]
    for unit in sorted(present, key=lambda unit: -unit["kind"]):  # Fighters cover what is neutral.
        kind, (x, y) = unit["kind"], (unit["x"], unit["y"])
        if unit["target"] != units.NOBODY:
            target = present[unit["target"]]
            canvas.line((x, y), (target["x"], target["y"]), 0.06, shade(colours[kind], 0.6))
        elif kind == units.MARINE and unit["order"] != units.IDLE:
            canvas.line((x, y), (unit["goal_x"], unit["goal_y"]), 0.06, WALL)
        canvas.disc((x, y), units.RADIUS[kind], colours[kind])
        if unit["selected"]:
            canvas.ring((x, y), units.RADIUS[kind] + 0.15, 0.08, CHALK)
        if (health := unit["health"] / units.HIT_POINTS[kind]) < 1:
            canvas.line((x - 0.5, y + 0.75), (x - 0.5 + health, y + 0.75), 0.16, GREEN)
    return canvas.picture()


class Layout(NamedTuple):
    """How a game is shown: a grid of its first arenas."""

    draw: Callable[[Any, int], Image.Image]
    columns: int
    rows: int
    steps_per_second: float


class Drawn(Forwarding):
    """A simulation that can `render`. `state` is what the layout draws from."""

    def __init__(self, env: Env, state: Any, layout: Layout) -> None:
        super().__init__(env)
        self._state, self._layout = state, layout

    @property
    def render(self) -> Callable[[], Array]:
        return self._picture

    @property
    def render_fps(self) -> float:
        return self._layout.steps_per_second

    def _picture(self) -> Array:
        draw, columns, rows, _ = self._layout
        return np.vstack(
            [
                np.hstack([np.asarray(draw(self._state, row * columns + at)) for at in range(columns)])
                for row in range(rows)
            ]
        )


LAYOUTS = {
    "3DBall": Layout(draw_ball, 3, 1, 10),
    "3DBallHard": Layout(draw_ball, 3, 1, 10),
    "Basic": Layout(draw_basic, 1, 1, 5),
    "GridWorld": Layout(draw_gridworld, 3, 2, 4),
    "Hallway": Layout(draw_hallway, 4, 1, 12.5),
    "Maze": Layout(draw_maze, 2, 2, 10),
    "Drawbridge": Layout(draw_drawbridge, 2, 2, 4),
    "Sumo": Layout(draw_sumo, 3, 2, 20),
}


def mini_game_layout(step_mul: int) -> Layout:
    return Layout(draw_mini_game, 2, 2, _STARCRAFT_SPEEDUP * units.LOOPS_A_SECOND / step_mul)
