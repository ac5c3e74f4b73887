"""Small games for the tests. Worker processes import this module too."""

import os
import sys
import time

import gymnasium
import numpy as np
from gymnasium import spaces

from sparring.config.settings import EnvSettings
from sparring.engines.python.open import open_factory
from sparring.steps import DECIDING, Actions

VECTOR = spaces.Box(-np.inf, np.inf, (2,))


def opened(factory, seed=0, **settings):
    return open_factory(factory, EnvSettings(**settings), seed=seed)


def only(report):
    (steps,) = report.steps.values()
    return steps


def random_actions(env, report, rng):
    """Allowed actions for every deciding row."""
    actions = {}
    for behavior, steps in sorted(report.steps.items()):
        spec, masks = env.behaviors[behavior], steps.masks[steps.ending == DECIDING]
        scores = np.split(masks * rng.uniform(1, 2, masks.shape), np.cumsum(spec.branches, dtype=int), axis=1)
        discrete = np.array([part.argmax(axis=1) for part in scores[:-1]], np.int64)
        continuous = rng.uniform(-1, 1, (len(masks), spec.continuous)).astype(np.float32)
        if len(masks):
            actions[behavior] = Actions(continuous, discrete.T.reshape(len(masks), len(spec.branches)))
    return actions


def play(env, count, seed=0):
    """The report of a reset, then those of `count` random steps."""
    rng, reports = np.random.default_rng(seed), [env.reset()]
    for _ in range(count):
        reports.append(env.step(random_actions(env, reports[-1], rng)))
    return reports


def lives(reports, behavior=None):
    """Each agent's rows as (first sensor, reward, ending, mask)."""
    rows = {}
    for report in reports:
        steps = report.steps.get(behavior) if behavior else only(report)
        for row in range(len(steps or ())):
            columns = steps.observations[0], steps.reward, steps.ending, steps.masks
            rows.setdefault(int(steps.agent[row]), []).append(tuple(c[row].tolist() for c in columns))
    return rows


class Counter(gymnasium.Env):
    """Observes [episode, tick], always in one array, pays the tick, and allows only action `tick % 3`."""

    observation_space, action_space = VECTOR, spaces.Discrete(3)

    def __init__(self, length=2, flags=(True, False)):
        self.length, self.flags = length, flags
        self.seen = np.zeros(2, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.options = options
        self.seen[:] = self.seen[0] + 1, 0
        return self.seen, self._info()

    def step(self, action):
        assert action == self.seen[1] % 3
        self.seen[1] += 1
        flags = self.flags if self.seen[1] >= self.length else (False, False)
        return self.seen, float(self.seen[1]), *flags, self._info()

    def _info(self):
        return {"action_mask": (np.arange(3) == self.seen[1] % 3).astype(np.int8)}


class Fixed(gymnasium.Env):
    """Has the spaces, the observation and the info that a test gives it, and keeps the last action."""

    def __init__(self, observation_space=VECTOR, action_space=None, observation=None, info=None):
        self.observation_space = observation_space
        self.action_space = spaces.Discrete(2) if action_space is None else action_space
        self.observation = observation_space.sample() if observation is None else observation
        self.info, self.closed = info or {}, 0

    def reset(self, *, seed=None, options=None):
        return self.observation, self.info

    def step(self, action):
        self.action = action
        return self.observation, 0.0, False, False, self.info

    def close(self):
        self.closed += 1


class Spy(Fixed):
    """Observes its process id, and whether torch is loaded there."""

    def __init__(self, fault=None):
        super().__init__(observation=np.array([os.getpid(), "torch" in sys.modules]))
        self.fault = fault

    def step(self, action):
        if self.fault == "raise":
            raise RuntimeError("the floor is missing")
        if self.fault == "die":
            os._exit(7)
        if self.fault == "hang":
            print("hanging", flush=True)
            time.sleep(600)
        return super().step(action)
