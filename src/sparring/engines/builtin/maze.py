"""Maze, a game of sparse reward: 1 for reaching the far corner, through six rooms, and nothing before that."""

import numpy as np

from sparring.engines.builtin.parameters import Parameter
from sparring.engines.builtin.scene import Ledger
from sparring.spec import BehaviorSpec, Sensor
from sparring.steps import TERMINATED, Actions, Array

AGENTS = 16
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
MOVES = np.array([[-1, 0], [1, 0], [0, -1], [0, 1]])  # (row, column): up, down, left, right

_START = np.argwhere(PLAN == "S")[0]
_ONE_HOT = np.eye(PLAN.size, dtype=np.float32).reshape(*PLAN.shape, -1)


class Maze:
    behavior = "Maze"
    spec = BehaviorSpec((Sensor("Maze", (PLAN.size,)),), branches=(len(MOVES),))  # the agent's cell
    decision_period = 1
    max_step = 100

    def __init__(self, rng: np.random.Generator, copies: int) -> None:
        self.count = AGENTS * copies
        self.parameters: dict[str, Parameter] = {}
        self.place = np.tile(_START, (self.count, 1))

    def begin(self, agents: Array) -> None:
        self.place[agents] = _START

    def observe(self, agents: Array, ledger: Ledger) -> list[Array]:
        rows, columns = self.place[agents].T
        return [_ONE_HOT[rows, columns]]

    def masks(self, agents: Array) -> Array:
        return np.ones((len(agents), len(MOVES)), bool)

    def act(self, actions: Actions, ledger: Ledger) -> None:
        ahead = self.place + MOVES[actions.discrete[:, 0]]
        found = PLAN[ahead[:, 0], ahead[:, 1]]
        self.place = np.where(found[:, None] == "#", self.place, ahead)
        ledger.reward[found == "G"], ledger.ending[found == "G"] = 1, TERMINATED

    def advance(self, ledger: Ledger) -> None:
        """Nothing moves by itself."""
