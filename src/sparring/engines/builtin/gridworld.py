"""GridWorld: from a picture of a grid, walk to the plus or to the cross, whichever the goal signal names."""

import math

import numpy as np

from sparring.engines.builtin.scene import Ledger, Parameter, Scene, Variables
from sparring.errors import ConfigError
from sparring.ops.compiled import kernel
from sparring.spec import BehaviorSpec, Sensor
from sparring.steps import TERMINATED, Actions, Array

AGENTS = 9
LARGEST_GRID = 16  # 4 pixels a cell
STEP_REWARD, TARGET_REWARD, OTHER_REWARD = -0.01, 1.0, -1.0
MOVES = np.array([[0, 0], [0, 1], [0, -1], [-1, 0], [1, 0]])  # (x, z): stay, up, down, left, right
PLUS, CROSS, AGENT = range(3)  # The first two are also the order of the goal signal.
EMPTY = -1

HEIGHT, WIDTH = 64, 84
MARGIN = (WIDTH - HEIGHT) // 2  # The grid is a square as high as the picture; walls fill the sides.
COLOURS = np.array([[140, 238, 151], [238, 92, 75], [61, 194, 255]], np.uint8)  # plus, cross, agent
WALL_COLOUR, FLOOR_COLOUR = (137, 139, 143), (70, 74, 78)
HALF_STROKE, HALF_HOLE = 0.11, 0.3  # in cells: of a plus or cross, and of the agent's square frame

_ONE_HOT = np.eye(2, dtype=np.float32)


class GridWorld(Scene):
    behavior = "GridWorld"
    spec = BehaviorSpec(
        (Sensor("CameraSensor", (3, HEIGHT, WIDTH), "uint8"), Sensor("VectorSensor", (2,), goal=True)),
        branches=(len(MOVES),),
    )
    decision_period = 1
    max_step = 100

    def __init__(self, rng: np.random.Generator, copies: int) -> None:
        self.count = AGENTS * copies
        self._rng = rng
        self.parameters = {
            parameter.name: parameter
            for parameter in (
                Parameter("gridSize", 5, lowest=2, highest=LARGEST_GRID),
                Parameter("numPlusGoals", 1, lowest=0, highest=LARGEST_GRID**2),
                Parameter("numExGoals", 1, lowest=0, highest=LARGEST_GRID**2),
            )
        }
        self.size = np.zeros(self.count, np.int64)
        self.cells = np.full((self.count, LARGEST_GRID, LARGEST_GRID), EMPTY, np.int64)  # [A, x, z]
        self.position = np.zeros((self.count, 2), np.int64)  # x, z
        self.target = np.zeros(self.count, np.int64)
        self._backdrop = np.empty((1, 3, HEIGHT, WIDTH), np.uint8)
        self._backdrop[...] = np.reshape(WALL_COLOUR, (3, 1, 1))
        self._backdrop[..., MARGIN:-MARGIN] = np.reshape(FLOOR_COLOUR, (3, 1, 1))

    def begin(self, agents: Array) -> None:
        for agent in agents:
            size, pluses, crosses = self._draw_layout()
            own, *others = self._rng.permutation(size * size)[: 1 + pluses + crosses].tolist()
            self.size[agent] = size
            self.position[agent] = divmod(own, size)
            self.cells[agent] = EMPTY
            for order, cell in enumerate(others):
                self.cells[agent, cell // size, cell % size] = PLUS if order < pluses else CROSS
            self.target[agent] = PLUS if self._rng.random() < 0.5 else CROSS

    def observe(self, agents: Array, ledger: Ledger) -> list[Array]:
        pictures = self._backdrop.repeat(len(agents), axis=0)
        _paint_grids(agents, self.size, self.cells, self.position, pictures)
        return [pictures, _ONE_HOT[self.target[agents]]]

    def masks(self, agents: Array) -> Array:
        allowed = np.empty((len(agents), len(MOVES)), bool)
        _mask_edges(agents, self.size, self.position, allowed)
        return allowed

    def act(self, actions: Actions, ledger: Ledger) -> None:
        _walk_and_judge(
            actions.discrete, self.size, self.cells, self.position, self.target, ledger.reward, ledger.ending
        )

    def variables(self) -> Variables:
        return {
            "rng": self._rng,
            "size": self.size,
            "cells": self.cells,
            "position": self.position,
            "target": self.target,
        }

    def _draw_layout(self) -> tuple[int, int, int]:
        """The grid's side and its numbers of pluses and crosses. Like Unity, it drops fractions."""
        size, pluses, crosses = (int(parameter.draw()) for parameter in self.parameters.values())
        if pluses + crosses >= size * size:
            raise ConfigError(
                f"GridWorld cannot fit the agent, numPlusGoals {pluses} and numExGoals {crosses} into the "
                f"{size * size} cells of gridSize {size}. Change them under environment_parameters."
            )
        return size, pluses, crosses


@kernel
def _mask_edges(agents: Array, size: Array, position: Array, allowed: Array) -> None:
    for row, agent in enumerate(agents):
        for move in range(len(MOVES)):
            x, z = position[agent, 0] + MOVES[move, 0], position[agent, 1] + MOVES[move, 1]
            allowed[row, move] = min(x, z) >= 0 and max(x, z) < size[agent]


@kernel
def _walk_and_judge(
    action: Array, size: Array, cells: Array, position: Array, target: Array, reward: Array, ending: Array
) -> None:
    for agent in range(len(size)):
        for axis in range(2):
            landing = position[agent, axis] + MOVES[action[agent, 0], axis]
            position[agent, axis] = min(max(landing, 0), size[agent] - 1)
        reward[agent] += STEP_REWARD
        found = cells[agent, position[agent, 0], position[agent, 1]]
        if found != EMPTY:
            reward[agent] = TARGET_REWARD if found == target[agent] else OTHER_REWARD
            ending[agent] = TERMINATED


@kernel
def _paint_grids(agents: Array, size: Array, cells: Array, position: Array, pictures: Array) -> None:
    for row, agent in enumerate(agents):
        for x in range(size[agent]):
            for z in range(size[agent]):
                if cells[agent, x, z] != EMPTY:
                    _paint(pictures[row], size[agent], x, z, cells[agent, x, z])
        _paint(pictures[row], size[agent], position[agent, 0], position[agent, 1], AGENT)


@kernel
def _paint(picture: Array, size: int, x: int, z: int, shape: int) -> None:
    """Colour the pixels whose centres lie in a shape at cell (x, z); z counts from the bottom."""
    pixels = HEIGHT / size  # a cell's side
    top, left = (size - 1 - z) * pixels, MARGIN + x * pixels
    # On a fine grid, lines stay a pixel wide.
    half_stroke, half_hole = max(HALF_STROKE, 0.5 / pixels), min(HALF_HOLE, 0.5 - 1 / pixels)
    for row in range(round(top), round(top + pixels)):
        for column in range(round(left), round(left + pixels)):
            u, v = (column + 0.5 - left) / pixels - 0.5, (row + 0.5 - top) / pixels - 0.5
            if shape == CROSS:
                u, v = (u + v) * math.sqrt(0.5), (u - v) * math.sqrt(0.5)
            near, far = min(abs(u), abs(v)), max(abs(u), abs(v))
            inside = far >= half_hole if shape == AGENT else (near <= half_stroke and far <= 0.5)
            if inside:
                for channel in range(3):
                    picture[channel, row, column] = COLOURS[shape, channel]
