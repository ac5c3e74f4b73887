"""Tiny two-player PettingZoo games, and players for them."""

from typing import ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Match(ParallelEnv):
    """Two players, who both act once. Each is a behavior and a team of its own."""

    metadata: ClassVar = {"name": "match"}
    possible_agents: ClassVar = ["left", "right"]
    seen, choices = spaces.Box(0, 1, (1,)), spaces.Discrete(3)

    def observation_space(self, agent):
        return self.seen

    def action_space(self, agent):
        return self.choices

    def reset(self, seed=None, options=None):
        self.rng = np.random.default_rng(seed) if seed is not None or not hasattr(self, "rng") else self.rng
        self.agents = list(self.possible_agents)
        return {agent: self.deal(agent) for agent in self.agents}, {}

    def deal(self, agent):
        return np.ones(1, np.float32)

    def step(self, actions):
        self.agents = []
        return {}, self.rewards(*map(actions.get, self.possible_agents)), dict.fromkeys(actions, True), {}, {}


class Hands(Match):
    """Rock, paper, scissors, where a win with rock counts double. The equilibrium is 1/4, 1/2, 1/4."""

    PAYS = np.array([[0, -1, 2], [1, 0, -1], [-2, 1, 0]])

    def rewards(self, left, right):
        return {"left": self.PAYS[left, right], "right": self.PAYS[right, left]}


class Agree(Match):
    """Both are paid for choosing alike."""

    def rewards(self, left, right):
        return dict.fromkeys(self.possible_agents, float(left == right))


class Guess(Match):
    """Each is shown a number of its own, and must name it. The nearer wins, and a coin decides a tie."""

    seen, choices = spaces.Discrete(8, start=2), spaces.Discrete(8, start=2)

    def deal(self, agent):
        setattr(self, agent, self.rng.integers(2, 10))
        return getattr(self, agent)

    def rewards(self, left, right):
        lead = np.sign(abs(right - self.right) - abs(left - self.left) + self.rng.uniform(-0.5, 0.5))
        return {"left": lead, "right": -lead}


def rock(observation):
    return 0


def paper(observation):
    return 1


def scissors(observation):
    return 2


def exact(observation):
    return observation
