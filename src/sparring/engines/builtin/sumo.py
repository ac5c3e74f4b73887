"""Sumo, a competitive game: two pucks try to push each other out of a ring that slowly shrinks.

The one that stays in wins 1 and the other loses 1. If both leave in the same step, the one further out loses.
"""

import numpy as np

from sparring.engines.builtin.matches import Outcome
from sparring.engines.builtin.parameters import Parameter
from sparring.spec import BehaviorSpec, Sensor
from sparring.steps import Actions, Array

RADIUS = 0.15  # of a puck; the ring starts at 1
THRUST, DRAG = 0.02, 0.1  # speed gained, and the share lost, in one step
BOUNCE = 0.8
SHRINK = 0.015  # ring radius lost in one step, so that every match is decided


class Sumo:
    behavior = "Sumo"
    # Own place and speed, the rival's place relative to ours and its speed, and the ring's radius.
    spec = BehaviorSpec((Sensor("Sumo", (9,)),), continuous=2)
    teams: tuple[int, ...] = (0, 1)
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

    def _collide(self) -> None:
        apart = self._place - self._place[:, ::-1]
        gap = np.linalg.norm(apart, axis=2, keepdims=True)
        away, overlap = apart / np.maximum(gap, 1e-9), np.maximum(2 * RADIUS - gap, 0)
        closing = np.minimum(((self._speed - self._speed[:, ::-1]) * away).sum(axis=2, keepdims=True), 0)
        self._speed -= (1 + BOUNCE) / 2 * closing * away * (overlap > 0)
        self._place += overlap / 2 * away
