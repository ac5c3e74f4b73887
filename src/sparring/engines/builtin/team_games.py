"""The `Rules` of Drawbridge and Sumo."""

import numpy as np

from sparring.engines.builtin.matches import Outcome, Rules
from sparring.engines.builtin.scene import Parameter, Variables
from sparring.spec import BehaviorSpec, Sensor
from sparring.steps import Actions, Aggregation, Array, Stat

SEATS = 3
WINCH_COST, PRIZE = 0.1, 1.0
MOVES = np.array([0, -1, 1])  # stay, left, right


class Drawbridge(Rules):
    """A cooperative game: one of three must stay behind, so that the others can cross.

    The three start in the middle of a path. At its left end is a winch: whoever reaches it first lowers the
    bridge, pays 0.1 and leaves the match. At the right end is the bridge: once it is down, the first to get
    there wins 1 for the group, and so for nobody who has left.
    """

    behavior = "Drawbridge"
    # The distances to the winch and the bridge, whether it is down, and which seat this is.
    spec = BehaviorSpec((Sensor("Drawbridge", (3 + SEATS,)),), branches=(len(MOVES),))
    teams = (0,) * SEATS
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

    def variables(self) -> Variables:
        return {"rng": self._rng, "place": self._place, "reach": self._reach, "down": self._down}


RADIUS = 0.15  # of a puck; the ring starts at 1
THRUST, DRAG = 0.02, 0.1  # speed gained, and the share lost, in one step
BOUNCE = 0.8
SHRINK = 0.015  # ring radius lost in one step, so that every match is decided


class Sumo(Rules):
    """A competitive game: two pucks try to push each other out of a ring that slowly shrinks.

    The one that stays in wins 1 and the other loses 1. If both leave in the same step, the one further out loses.
    """

    behavior = "Sumo"
    # Own place and speed, the rival's place relative to ours and its speed, and the ring's radius.
    spec = BehaviorSpec((Sensor("Sumo", (9,)),), continuous=2)
    teams = (0, 1)
    max_steps = 1000

    def __init__(self, rng: np.random.Generator, copies: int) -> None:
        self.arenas = 16 * copies
        self.parameters = {"ring": Parameter("ring", 1, lowest=0.8, highest=5)}  # its radius at the start
        self._rng = rng
        self._place, self._speed = np.zeros((2, self.arenas, 2, 2))  # each [arenas, seats, axes]
        self._ring = np.ones(self.arenas)

    def begin(self, arenas: Array) -> None:
        angle = self._rng.uniform(0, 2 * np.pi, (len(arenas), 1)) + np.array([0, np.pi])
        angle += self._rng.uniform(-0.5, 0.5, angle.shape)
        self._place[arenas], self._speed[arenas] = 0.5 * np.stack([np.cos(angle), np.sin(angle)], axis=2), 0
        self._ring[arenas] = [self.parameters["ring"].draw() for _ in arenas]

    def observe(self) -> Array:
        place, speed = self._place, self._speed / (THRUST / DRAG)
        ring = np.broadcast_to(self._ring[:, None, None], (self.arenas, 2, 1))
        return np.concatenate([place, speed, place[:, ::-1] - place, speed[:, ::-1], ring], axis=2)

    def play(self, actions: Actions, seated: Array) -> Outcome:
        push = actions.continuous / np.maximum(np.linalg.norm(actions.continuous, axis=2, keepdims=True), 1)
        self._speed += THRUST * push - DRAG * self._speed
        self._place += self._speed
        self._collide()
        self._ring -= SHRINK
        distance = np.linalg.norm(self._place, axis=2)
        over = distance.max(axis=1) > self._ring
        reward = np.sign(distance[:, ::-1] - distance) * over[:, None]
        return Outcome(reward, np.zeros_like(reward), np.zeros_like(seated), over, [])

    def variables(self) -> Variables:
        return {"rng": self._rng, "place": self._place, "speed": self._speed, "ring": self._ring}

    def _collide(self) -> None:
        apart = self._place - self._place[:, ::-1]
        gap = np.linalg.norm(apart, axis=2, keepdims=True)
        away, overlap = apart / np.maximum(gap, 1e-9), np.maximum(2 * RADIUS - gap, 0)
        closing = np.minimum(((self._speed - self._speed[:, ::-1]) * away).sum(axis=2, keepdims=True), 0)
        self._speed -= (1 + BOUNCE) / 2 * closing * away * (overlap > 0)
        self._place += overlap / 2 * away
