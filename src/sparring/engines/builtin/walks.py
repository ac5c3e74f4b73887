"""Basic and Maze: walks from cell to cell, in which an agent sees only which cell it is in."""

import numpy as np

from sparring.engines.builtin.scene import Ledger, Scene, Variables
from sparring.spec import BehaviorSpec, Sensor
from sparring.steps import TERMINATED, Actions, Array

CELLS, START = 20, 10
STEP_REWARD = -0.01
GOAL_REWARDS = {7: 0.1, 17: 1.0}  # by cell
BASIC_MOVES = np.array([0, -1, 1])  # stay, left, right

_CELL_ONE_HOT = np.eye(CELLS, dtype=np.float32)


class Basic(Scene):
    """Walk along a line to a small reward nearby, or to a large one further off."""

    behavior = "Basic"
    spec = BehaviorSpec((Sensor("Basic", (CELLS,)),), branches=(len(BASIC_MOVES),))
    decision_period = 1
    max_step = 0

    def __init__(self, rng: np.random.Generator, copies: int) -> None:
        self.count = copies
        self.cell = np.full(self.count, START)

    def begin(self, agents: Array) -> None:
        self.cell[agents] = START

    def observe(self, agents: Array, ledger: Ledger) -> list[Array]:
        return [_CELL_ONE_HOT[self.cell[agents]]]

    def act(self, actions: Actions, ledger: Ledger) -> None:
        self.cell += BASIC_MOVES[actions.discrete[:, 0]]
        ledger.reward += STEP_REWARD
        for cell, reward in GOAL_REWARDS.items():
            arrived = self.cell == cell
            ledger.reward[arrived] += reward
            ledger.ending[arrived] = TERMINATED

    def variables(self) -> Variables:
        return {"cell": self.cell}


MAZE_AGENTS = 16
PLAN = np.array(
    [
        list("###############"),
        list("#S...#....#...#"),
        list("#....#........#"),
        list("#.........#...#"),
        list("#....#....#...#"),
        list("############.##"),
        list("#....#....#...#"),
        list("#.........#...#"),
        list("#....#........#"),
        list("#G...#....#...#"),
        list("###############"),
    ]
)
MAZE_MOVES = np.array([[-1, 0], [1, 0], [0, -1], [0, 1]])  # (row, column): up, down, left, right

_MAZE_START = np.argwhere(PLAN == "S")[0]
_PLACE_ONE_HOT = np.eye(PLAN.size, dtype=np.float32).reshape(*PLAN.shape, -1)


class Maze(Scene):
    """A game of sparse reward: 1 for reaching the far corner, through six rooms, and nothing before that."""

    behavior = "Maze"
    spec = BehaviorSpec((Sensor("Maze", (PLAN.size,)),), branches=(len(MAZE_MOVES),))  # the agent's cell
    decision_period = 1
    max_step = 100

    def __init__(self, rng: np.random.Generator, copies: int) -> None:
        self.count = MAZE_AGENTS * copies
        self.place = np.tile(_MAZE_START, (self.count, 1))

    def begin(self, agents: Array) -> None:
        self.place[agents] = _MAZE_START

    def observe(self, agents: Array, ledger: Ledger) -> list[Array]:
        rows, columns = self.place[agents].T
        return [_PLACE_ONE_HOT[rows, columns]]

    def act(self, actions: Actions, ledger: Ledger) -> None:
        ahead = self.place + MAZE_MOVES[actions.discrete[:, 0]]
        found = PLAN[ahead[:, 0], ahead[:, 1]]
        self.place = np.where(found[:, None] == "#", self.place, ahead)
        ledger.reward[found == "G"], ledger.ending[found == "G"] = 1, TERMINATED

    def variables(self) -> Variables:
        return {"place": self.place}
