"""Games with the sensors and actions of Unity's Walker, Hallway and GridWorld, for racing trainers."""

import functools
from typing import ClassVar

import numpy as np

from tests.fake_unity.scene import Brain, Tick
from tests.fake_unity.wire import Record, compressed, png_file, vectors


class Puppet:
    """Pull 39 strings so that each joint follows its own wave. 50 decisions are worth at most 50.

    Of each joint, an agent sees its angle, its error and four points of its wave. Nine more values tell the time.
    """

    KEY, JOINTS, DECISIONS = "Puppet?team=0", 39, 50
    brains: ClassVar = {KEY: Brain(continuous=JOINTS)}

    def __init__(self, agents=10):
        self._shape = agents, self.JOINTS

    def reset(self, rng):
        self._rng = rng
        return Tick({self.KEY: self._begin()})

    def step(self, actions):
        self._angle += 0.8 * (actions[self.KEY][0] - self._angle)
        self._age += 1
        rewards = 1 - np.abs(self._angle - self._wave(0)).mean(axis=1)
        self._totals += rewards
        if self._age < self.DECISIONS:
            return Tick({self.KEY: self._records(rewards)})
        endings, returns = self._records(rewards, done=True, interrupted=True), self._totals.tolist()
        return Tick({self.KEY: endings + self._begin()}, returns)

    def _begin(self):
        self._angle, self._age, self._totals = np.zeros(self._shape), 0, np.zeros(self._shape[0])
        self._phase = self._rng.uniform(0, 2 * np.pi, (self._shape[0], 1)) + np.arange(self.JOINTS)
        return self._records(self._totals)

    def _wave(self, ahead):
        return np.sin(self._phase + 0.3 * (self._age + ahead))

    def _records(self, rewards, **ending):
        clock = np.tile(np.cos(np.arange(1, 10) * self._age / self.DECISIONS), (len(rewards), 1))
        seen = np.hstack([self._angle, self._angle - self._wave(0), *map(self._wave, range(1, 5)), clock])
        rows = zip(vectors(seen), rewards.tolist(), strict=True)
        return [Record(agent, vector, reward, **ending) for agent, (vector, reward) in enumerate(rows)]


class Corridor:
    """An agent is carried along a corridor of 7 to 12 cells. A sign in the first says which way to turn in the last.

    It sees how far is left, and the sign while beside it. The right turn earns 1, and the other -1.
    """

    KEY = "Corridor?team=0"
    brains: ClassVar = {KEY: Brain(branches=(2,))}

    def __init__(self, agents=16):
        self._count = agents

    def reset(self, rng):
        self._rng = rng
        self._left, self._sign = np.zeros((2, self._count), int)
        return Tick({self.KEY: self._move_on()})

    def step(self, actions):
        arrived, right = np.flatnonzero(self._left == 0).tolist(), actions[self.KEY][1][:, 0] == self._sign
        rewards, (dark,) = [2.0 * right[agent] - 1 for agent in arrived], vectors(np.zeros((1, 36)))
        endings = [Record(agent, dark, paid, done=True) for agent, paid in zip(arrived, rewards, strict=True)]
        return Tick({self.KEY: endings + self._move_on()}, rewards)

    def _move_on(self):
        (new,) = (self._left == 0).nonzero()
        self._left[new], self._sign[new] = self._rng.integers((7, 0), (13, 2), (len(new), 2)).T
        self._left -= 1
        seen = np.eye(36)[2 + self._left]
        seen[new, self._sign[new]] = 1
        return list(map(Record, range(self._count), vectors(seen)))


class Crane:
    """Bring a hook over a crate, in a yard of 4 by 6 places that a camera shows. Moves out of the yard are masked.

    Arriving earns 1, and each move before costs 0.05, for 25 moves at most. The best mean is about 0.88.
    """

    KEY, YARD, IMAGE = "Crane?team=0", (4, 6), (3, 64, 84)
    brains: ClassVar = {KEY: Brain(branches=(5,))}
    MOVES = np.array([(0, 0), (-1, 0), (0, 1), (1, 0), (0, -1)])

    def __init__(self, agents=9):
        self._count = agents

    def reset(self, rng):
        self._rng, self._age = rng, np.zeros(self._count, int)
        self._hook, self._crate = np.zeros((2, self._count, 2), int)
        return Tick({self.KEY: self._decisions(range(self._count))})

    def step(self, actions):
        self._hook += self.MOVES[actions[self.KEY][1][:, 0]]
        self._age += 1
        arrived = (self._hook == self._crate).all(axis=1)
        ended = np.flatnonzero(arrived | (self._age == 25)).tolist()
        endings = [
            Record(agent, self._view(agent), 1.0 if arrived[agent] else -0.05, True, not arrived[agent])
            for agent in ended
        ]
        returns = [each.reward - 0.05 * (self._age[each.id] - 1) for each in endings]
        return Tick({self.KEY: endings + self._decisions(ended)}, returns)

    def _decisions(self, starting):
        for agent in starting:
            places = self._rng.permutation(np.prod(self.YARD))[:2]
            (self._hook[agent], self._crate[agent]) = np.transpose(np.unravel_index(places, self.YARD))
            self._age[agent] = 0
        after = self._hook[:, None] + self.MOVES
        outside = ((after < 0) | (after >= self.YARD)).any(axis=2).tolist()
        return [
            Record(agent, self._view(agent), -0.05 * bool(age), forbidden=tuple(outside[agent]))
            for agent, age in enumerate(self._age)
        ]

    def _view(self, agent):
        return self._picture(*self._hook[agent].tolist(), *self._crate[agent].tolist())

    @classmethod
    @functools.cache  # So that the game is cheap, and the race is between the trainers.
    def _picture(cls, hook_row, hook_column, crate_row, crate_column):
        cells = np.full((3, *cls.YARD), 40, np.uint8)
        cells[:2, crate_row, crate_column], cells[2, hook_row, hook_column] = (230, 140), 250
        return compressed(png_file(cells.repeat(16, axis=1).repeat(14, axis=2)), cls.IMAGE, mapping=(0, 1, 2))
