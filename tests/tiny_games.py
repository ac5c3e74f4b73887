"""Tiny seeded Gymnasium games. Each cannot be solved without one feature."""

import gymnasium
import numpy as np
from gymnasium import spaces


def unit_box(*shape):
    return spaces.Box(-1, 1, shape, np.float32)


class Patience(gymnasium.Env):
    """Cash in for 1 and end, or take 0.4 and stay. The time limit strikes at once and cannot be seen.

    With gamma 0.9, staying is worth 4, but only to a learner that bootstraps through the limit.
    """

    observation_space, action_space = unit_box(1), spaces.Discrete(2)

    def __init__(self, limit_is_an_ending=False):
        self.limit_is_an_ending = limit_is_an_ending

    def reset(self, *, seed=None, options=None):
        return np.ones(1, np.float32), {}

    def step(self, action):
        ended = action == 0 or self.limit_is_an_ending
        return np.ones(1, np.float32), 1.0 if action == 0 else 0.4, ended, not ended, {}


class Recall(gymnasium.Env):
    """A cue shows once. Three to five steps later, name it for 1. Without memory: 0.5."""

    observation_space, action_space = unit_box(2), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.left = self.np_random.integers((0, 3), (2, 6))
        return np.array([2 * self.cue - 1, 0], np.float32), {}

    def step(self, action):
        self.left -= 1
        ended = self.left < 0
        return (
            np.array([0, self.left == 0], np.float32),
            float(ended and action == self.cue),
            ended,
            False,
            {},
        )


class Aim(gymnasium.Env):
    """One step: aim at the offset of an observation that lies near 1,800. At best 1; blind, 0.5."""

    observation_space, action_space = (
        spaces.Box(1799, 1801, (1,), np.float32),
        spaces.Box(-2, 2, (1,), np.float32),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.offset = self.np_random.uniform(-1, 1, 1)
        return np.float32(1800 + self.offset), {}

    def step(self, action):
        return np.float32(1800 + self.offset), 1 - float(abs(action - self.offset)[0]), True, False, {}


class Spot(gymnasium.Env):
    """One step: say in which half of the picture a patch lies. Chance is 0.5."""

    observation_space, action_space = spaces.Box(0, 255, (36, 40, 3), np.uint8), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, top, left = self.np_random.integers((2, 24, 8))
        self.pixels = np.zeros((36, 40, 3), np.uint8)
        self.pixels[top : top + 12, 20 * self.side + left :][:, :12] = 255
        return self.pixels, {}

    def step(self, action):
        return self.pixels, float(action == self.side), True, False, {}


def quick_settings(max_steps, *, hyperparameters=None, network=None, copies=16, **behavior):
    """Settings under which a tiny game is learned in a second or two."""
    hyper = {"batch_size": 64, "buffer_size": 256, "learning_rate": 3e-3, **(hyperparameters or {})}
    behavior |= {"hyperparameters": hyper, "network_settings": {"hidden_units": 32, **(network or {})}}
    return {"env_settings": {"num_envs": copies}, "default_settings": {"max_steps": max_steps, **behavior}}


def recall_script(seen):
    """Solves `Recall`, given the episode's observations so far."""
    return [], [int(seen[0][0] > 0)]
