"""A game of any shape whose observations are noise, for runs in which only the plumbing matters."""

from typing import NamedTuple

import numpy as np

import sparring
from sparring.spec import BehaviorSpec
from sparring.steps import DECIDING, TERMINATED, Report, Steps
from tests.lives import random_steps


class Side(NamedTuple):
    """Some agents of one behavior."""

    behavior: str
    spec: BehaviorSpec
    agents: int = 4
    team: int = 0
    grouped: bool = False
    last_reward: float = 0.0  # paid to the group if there is one, and otherwise to each agent


class ShapedGame:
    """Everyone's episodes last `length` decisions. It keeps what the trainer told it."""

    def __init__(self, *sides, length=5, stats=(), ending=TERMINATED):
        self.sides, self.length, self.stats, self.ending = sides, length, list(stats), ending
        self.behaviors = {side.behavior: side.spec for side in sides}
        self.rng = np.random.default_rng(0)
        self.parameters, self.resets, self.exchanges = [], 0, 0

    def train(self, folder, settings, **options):
        return sparring.train(self, settings, results_dir=folder, seed=1, verbose=False, **options)

    def set_parameters(self, parameters):
        self.parameters.append((self.exchanges, dict(parameters)))

    def reset(self):
        self.resets, self.age = self.resets + 1, 0
        return self._report([DECIDING], [])

    def step(self, actions):
        for name, (continuous, discrete) in actions.items():
            deciding = self.report.steps[name].take(self.report.steps[name].ending == DECIDING)
            assert len(continuous) == len(discrete) == len(deciding) and (np.abs(continuous) <= 1).all()
            starts = np.cumsum([0, *self.behaviors[name].branches], dtype=int)[:-1]
            assert np.take_along_axis(deciding.masks, discrete + starts, axis=1).all()
        self.exchanges, self.age = self.exchanges + 1, (self.age + 1) % self.length
        return self._report([DECIDING], []) if self.age else self._report([self.ending, DECIDING], self.stats)

    def close(self):
        pass

    def _report(self, endings, stats):
        parts = {name: [] for name in self.behaviors}
        for ending in endings:
            for number, side in enumerate(self.sides):
                parts[side.behavior].append(self._steps(number, side, ending))
        self.report = Report({name: Steps.join(each) for name, each in parts.items()}, stats)
        return self.report

    def _steps(self, number, side, ending):
        agents = 1000 * number + np.arange(side.agents)
        steps = random_steps(side.spec, self.rng, agents, [ending] * side.agents, [0] * side.agents)
        steps.masks[:, np.cumsum(side.spec.branches, dtype=int) - 1] = True
        steps.team[:], steps.group[:] = side.team, (number + 1) * side.grouped
        (steps.group_reward if side.grouped else steps.reward)[:] = side.last_reward * (ending != DECIDING)
        return steps
