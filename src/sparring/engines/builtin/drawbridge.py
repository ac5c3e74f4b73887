"""Drawbridge, a cooperative game: one of three must stay behind, so that the others can cross.

The three start in the middle of a path. At its left end is a winch: whoever reaches it first lowers the
bridge, pays 0.1 and leaves the match. At the right end is the bridge: once it is down, the first to get
there wins 1 for the group, and so for nobody who has left.
"""

import numpy as np

from sparring.engines.builtin.matches import Outcome
from sparring.engines.builtin.parameters import Parameter
from sparring.spec import BehaviorSpec, Sensor
from sparring.steps import Actions, Aggregation, Array, Stat

SEATS = 3
WINCH_COST, PRIZE = 0.1, 1.0
MOVES = np.array([0, -1, 1])  # stay, left, right


class Drawbridge:
    behavior = "Drawbridge"
    # The distances to the winch and the bridge, whether it is down, and which seat this is.
    spec = BehaviorSpec((Sensor("Drawbridge", (3 + SEATS,)),), branches=(len(MOVES),))
    teams: tuple[int, ...] = (0,) * SEATS
    max_steps = 30

    def __init__(self, rng: np.random.Generator, copies: int) -> None:
        self.arenas = 8 * copies
        self.parameters = {"reach": Parameter("reach", 3, lowest=2, highest=8)}  # cells to either end
        self._rng = rng
        self._place = np.zeros((self.arenas, SEATS), np.int64)
        self._reach = np.zeros((self.arenas, 1), np.int64)
        self._down = np.zeros((self.arenas, 1), bool)

    def begin(self, arenas: Array) -> None:
        self._reach[arenas, 0] = [self.parameters["reach"].draw() for _ in arenas]
        self._place[arenas] = self._rng.integers(-1, 2, (len(arenas), SEATS))
        self._down[arenas] = False

    def observe(self) -> Array:
        seen = np.empty((self.arenas, SEATS, 3 + SEATS))
        seen[:, :, 0], seen[:, :, 1] = (self._reach + self._place) / 4, (self._reach - self._place) / 4
        seen[:, :, 2], seen[:, :, 3:] = self._down, np.eye(SEATS)
        return seen

    def play(self, actions: Actions, seated: Array) -> Outcome:
        self._place = np.clip(
            self._place + MOVES[actions.discrete[:, :, 0]] * seated, -self._reach, self._reach
        )
        crossed = (self._down & seated & (self._place == self._reach)).any(axis=1)
        at_winch = ~self._down & (self._place == -self._reach)
        winds = at_winch & (at_winch.cumsum(axis=1) == 1)
        self._down |= winds.any(axis=1, keepdims=True)
        stats = [Stat("Drawbridge/Crossings", 1.0, Aggregation.SUM)] * int(crossed.sum())
        return Outcome(-WINCH_COST * winds, PRIZE * crossed[:, None] * seated, winds, crossed, stats)
