"""One small game, and many ways to break it. It is played in process, or over the Unity protocol."""

import gymnasium
import numpy as np
from gymnasium import spaces

from tests.fake_unity.scene import Brain, Tick
from tests.fake_unity.wire import Record, compressed, floats, png_file

CELLS = 9
MOVES = (0, -1, 1)


class Fetch(gymnasium.Env):
    """Walk along a ledge to a prize of 1. Each step costs 0.01, and falling off an end 1. Random play earns -0.1."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (3,), np.float32), spaces.Discrete(3)

    def __init__(self, flaw=None):
        self.flaw = flaw

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.prize = self.np_random.permutation(CELLS)[:2].tolist()
        self.age = 0
        return self._observe(), self._info()

    def step(self, action):
        flaw, move = self.flaw, MOVES[action]
        if flaw == "ignores actions":
            move = MOVES[self.np_random.integers(3)]
        self.place, self.age = self.place + move, self.age + 1
        won, fell = self.place == self.prize, not 0 <= self.place < CELLS
        if flaw == "has no way out" and (won or fell):
            self.place = (self.prize + 3) % CELLS
            return self._observe(), self._pay(move, won, fell), False, False, {}
        if flaw == "ends at once":
            return self._observe(), -1.0, True, False, {}
        late = self.age == 30 and flaw != "has no way out"
        return self._observe(), self._pay(move, won, fell), won or fell, late, self._info()

    def _info(self):
        return {"action_mask": np.zeros(3, np.int8)} if self.flaw == "masks everything" else {}

    def _pay(self, move, won, fell):
        usual = won - fell - 0.01
        return {
            "pays nothing": 0.0,
            "pays millions": 1e6 * usual,
            "pays millionths": 1e-6 * usual,
            "pays NaN": np.nan if fell else usual,
            "charges for living": -0.5 - 0.1 * fell,
            "charges for moving": won - fell - 1.5 * abs(move),
            "pays for living": 0.2 + won - fell,
        }.get(self.flaw, usual)

    def _observe(self):
        place, prize = self.place / CELLS, self.prize / CELLS
        seen = {
            "shows zeros": [0, 0, 0],
            "shows millimetres": [1e5 * place, 1e5 * prize, prize - place],
            "divides by zero": [place, prize, np.inf if place == 0 else prize / place],
            "shows one thing twice": [place, prize, place],
            "leaves an input unused": [place, prize, 0],
        }.get(self.flaw, [place, prize, prize - place])
        return np.array(seen, np.float32)


class Arena(gymnasium.Env):
    """Start in the middle of a floor. Each step has a `cost`, and leaving ends the episode with a `fine`.

    With a `prize`, a random cell ends it with that. With `walls`, there is no leaving.
    """

    observation_space = spaces.Box(-np.inf, np.inf, (4,), np.float32)
    HEADINGS = np.array([(0, 0), (0, 1), (1, 0), (0, -1), (-1, 0)])

    def __init__(self, controls="buttons", cost=0.02, fine=0.0, prize=0.0, walls=False, radius=4, limit=50):
        self.controls, self.cost, self.fine, self.prize = controls, cost, fine, prize
        self.walls, self.radius, self.limit = walls, radius, limit
        self.action_space = (
            spaces.Discrete(5) if controls == "buttons" else spaces.Box(-1, 1, (2,), np.float32)
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.angle, self.age = np.zeros(2), 0.0, 0
        self.goal = self.np_random.integers(1, self.radius + 1, 2) * self.np_random.choice([-1, 1], 2)
        self.goal[self.np_random.integers(2)] *= self.np_random.random() < 0.8  # Some lie straight ahead.
        return self._observe(), {}

    def step(self, action):
        self.place, self.age = self.place + self._move(action), self.age + 1
        if self.walls:
            self.place = self.place.clip(-self.radius, self.radius)
        left = bool(np.abs(self.place).max() > self.radius)
        won = bool(self.prize and np.abs(self.place - self.goal).max() < 0.5)
        reward = self.prize * won - self.fine * left - self.cost
        return self._observe(), reward, left or won, self.age == self.limit, {}

    def _move(self, action):
        if self.controls == "wheel":  # Full throttle with full steering goes round in a circle.
            self.angle += action[1]
            return action[0] * np.array([np.cos(self.angle), np.sin(self.angle)])
        return self.HEADINGS[action] if self.controls == "buttons" else action

    def _observe(self):
        return np.float32([*self.place, *self.goal]) / self.radius


class Lottery(gymnasium.Env):
    """The reward is luck. With `skill`, it looks the same, but is for repeating a cue from six steps before."""

    observation_space, action_space = spaces.Box(-1, 1, (1,), np.float32), spaces.Discrete(2)

    def __init__(self, skill=False, repeatable=True):
        self.skill, self.repeatable = skill, repeatable

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed if self.repeatable else None)
        self.cue, self.age = self.np_random.integers(2), 0
        return np.float32([2 * self.cue - 1]), {}

    def step(self, action):
        self.age += 1
        guess = action if self.skill else self.np_random.integers(2)
        return np.float32([0]), float(self.age == 7 and guess == self.cue), self.age == 7, False, {}


gymnasium.register("Fetch-v0", Fetch)
gymnasium.register("Arena-v0", Arena)
gymnasium.register("Lottery-v0", Lottery)


class FetchScene:
    """`Fetch` as a scene of the fake Unity game, with the flaws that only Unity's protocol can carry.

    With `idles`, an agent takes action 0 after each reset and each ending, and its first decision carries the pay,
    as with Unity's own client.
    """

    KEY = "Fetch?team=0"

    def __init__(self, flaw=None, agents=24, idles=False):
        self.flaw, self.idles, self.games = flaw, idles, [Fetch(flaw) for _ in range(agents)]
        self.brains = {self.KEY: Brain(branches=(3,))}
        self._black = compressed(png_file(np.zeros((3, 8, 8), np.uint8)), (3, 8, 8), mapping=(0, 1, 2))

    def reset(self, rng):
        starts = [self._start(game, int(rng.integers(2**31))) for game in self.games]
        return Tick({self.KEY: [self._record(agent, *start) for agent, start in enumerate(starts)]})

    def step(self, actions):
        endings, decisions = [], []
        for agent, (game, (choice,)) in enumerate(zip(self.games, actions[self.KEY][1], strict=True)):
            seen, reward, ended, late, _ = game.step(choice)
            if ended or late:
                too_late = self.flaw == "pays after the end" or (
                    self.flaw == "praises too late" and reward > 0
                )
                paid = 0.0 if too_late else reward
                endings.append(self._record(agent, seen, paid)._replace(done=True, interrupted=not ended))
                seen, idle = self._start(game)
                reward += idle - paid
            decisions.append(self._record(agent, seen, reward))
        return Tick({self.KEY: endings + decisions})

    def _start(self, game, seed=None):
        seen, _ = game.reset(seed=seed)
        return game.step(0)[:2] if self.idles else (seen, 0.0)

    def _record(self, agent, seen, reward=0.0):
        record = Record(agent, self._black * (self.flaw == "renders nothing") + floats(seen), float(reward))
        if self.flaw == "masks the moves":
            return record._replace(forbidden=(False, True, True))
        if self.flaw == "pays the group":
            return record._replace(reward=0.0, group=1 + agent // 2, group_reward=float(reward))
        return record
