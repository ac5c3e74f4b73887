"""Games that can be made to need memory."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete


class Cue(gymnasium.Env):
    """The cue is `shown` at some steps. After `length` steps, naming it earns 1, and the other answer -1."""

    observation_space, action_space = Box(-1, 1, (3,)), Discrete(2)

    def __init__(self, shown=(0,), length=8, decoys=False):
        self.shown, self.length, self.decoys = shown, length, decoys

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.age = self.np_random.integers(2), 0
        return self._observe(), {}

    def step(self, action):
        over, self.age = self.age == self.length, self.age + 1
        return self._observe(), over * (1.0 if action == self.cue else -1.0), over, False, {}

    def _observe(self):
        cue = 2 * self.cue - 1 if self.age in self.shown else self.decoys * self.np_random.choice([-1, 1])
        return np.array([cue, self.age == self.length, self.np_random.uniform(-1, 1)], np.float32)


class Drift(gymnasium.Env):
    """A point that is pushed along a line, and is paid for staying near 0."""

    observation_space, action_space = Box(-np.inf, np.inf, (2,)), Box(-1, 1, (1,))

    def __init__(self, shows_speed):
        self.shows_speed = shows_speed

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.speed, self.age = 10 * self.np_random.normal(), self.np_random.normal(), 0
        return self._observe(), {}

    def step(self, action):
        self.speed += 0.2 * action[0]
        self.place, self.age = self.place + self.speed, self.age + 1
        return self._observe(), -abs(self.place), False, self.age == 10, {}

    def _observe(self):
        return np.array([self.place, self.speed * self.shows_speed], np.float32)


class Tightrope(gymnasium.Env):
    """Paid 0.1 a step. Half of its episodes end in a fall that nothing foretells, and the others at the time limit."""

    observation_space, action_space = Box(0, 1, (2,)), Discrete(2)

    def __init__(self, says_truncated):
        self.says_truncated = says_truncated

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.age, self.falls_at = 0, self.np_random.choice([3, 4, 99, 99])
        return self.np_random.random(2, np.float32), {}

    def step(self, action):
        self.age += 1
        fell, timed_out = self.age == self.falls_at, self.age == 12
        ending = (fell, timed_out) if self.says_truncated else (fell or timed_out, False)
        return self.np_random.random(2, np.float32), -1.0 if fell else 0.1, *ending, {}


class Errand(gymnasium.Env):
    """It ends by chance, and pays more the sooner that is. It shows only where the agent happens to stand."""

    observation_space, action_space = Box(0, 1, (2,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self.np_random.random(2, np.float32), {}

    def step(self, action):
        self.age += 1
        done = self.np_random.random() < 0.05 or self.age == 20
        return self.np_random.random(2, np.float32), done * (1 - self.age / 25), done, False, {}
