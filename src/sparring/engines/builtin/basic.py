"""Basic: walk along a line to a small reward nearby, or to a large one further off."""

import numpy as np

from sparring.engines.builtin.parameters import Parameter
from sparring.engines.builtin.scene import Ledger
from sparring.spec import BehaviorSpec, Sensor
from sparring.steps import TERMINATED, Actions, Array

CELLS, START = 20, 10
STEP_REWARD = -0.01
GOAL_REWARDS = {7: 0.1, 17: 1.0}  # by cell
MOVES = np.array([0, -1, 1])  # stay, left, right

_ONE_HOT = np.eye(CELLS, dtype=np.float32)


class Basic:
    behavior = "Basic"
    spec = BehaviorSpec((Sensor("Basic", (CELLS,)),), branches=(len(MOVES),))
    decision_period = 1
    max_step = 0

    def __init__(self, rng: np.random.Generator, copies: int) -> None:
        self.count = copies
        self.parameters: dict[str, Parameter] = {}
        self.cell = np.full(self.count, START)

    def begin(self, agents: Array) -> None:
        self.cell[agents] = START

    def observe(self, agents: Array, ledger: Ledger) -> list[Array]:
        return [_ONE_HOT[self.cell[agents]]]

    def masks(self, agents: Array) -> Array:
        return np.ones((len(agents), len(MOVES)), bool)

    def act(self, actions: Actions, ledger: Ledger) -> None:
        self.cell += MOVES[actions.discrete[:, 0]]
        ledger.reward += STEP_REWARD
        for cell, reward in GOAL_REWARDS.items():
            arrived = self.cell == cell
            ledger.reward[arrived] += reward
            ledger.ending[arrived] = TERMINATED

    def advance(self, ledger: Ledger) -> None:
        """Nothing moves by itself."""
