"""Small PettingZoo games for the tests."""

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

from tests.engines.python.games import VECTOR


class Spaces:
    def observation_space(self, agent):
        return VECTOR

    def action_space(self, agent):
        return spaces.Discrete(5 if agent in getattr(self, "odd", ()) else 2)


class Party(Spaces, ParallelEnv):
    """Guests stay from one tick to another, observe [tick, last action], and are paid the tick."""

    def __init__(self, stays, listed=True, odd=()):
        self.stays, self.odd = stays, odd
        if listed:
            self.possible_agents = list(stays)

    def reset(self, seed=None, options=None):
        self.tick, self.agents = -1, []
        observations, *_, infos = self.step({})
        return observations, infos

    def step(self, actions):
        assert set(actions) == set(self.agents)
        self.tick += 1
        here = {a: how for a, (start, end, how) in self.stays.items() if start <= self.tick <= end}
        self.agents = [a for a in here if self.tick < self.stays[a][1]]
        told = [a for a in here if a in self.agents or here[a] != "vanishes"]
        return (
            {a: np.float32([self.tick, actions.get(a, 0)]) for a in told},
            dict.fromkeys(told, self.tick),
            {a: a not in self.agents and here[a] == "dies" for a in told},
            {a: a not in self.agents and here[a] == "times out" for a in told},
            {a: {"action_mask": np.int8([0, 1])} for a in told if a not in self.odd},
        )


class Relay(Spaces, AECEnv):
    """Three players take `turns` turns in all. Turn `t`, from 1, pays everyone `t`."""

    def __init__(self, turns=5, retires=True):
        self.possible_agents = ["p0", "p1", "p2"]
        self.turns, self.retires = turns, retires

    def reset(self, seed=None, options=None):
        self.agents, self.turn, self.agent_selection = self.possible_agents[:], 0, "p0"
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0), dict.fromkeys(self.agents, 0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}

    def observe(self, agent):
        return np.float32([self.turn, 0])

    def step(self, action):
        if self.truncations[self.agent_selection]:
            return self._was_dead_step(action) if self.retires else None
        self.turn += 1
        self._cumulative_rewards[self.agent_selection] = 0
        self.rewards = dict.fromkeys(self.agents, self.turn)
        self._accumulate_rewards()
        self.truncations = dict.fromkeys(self.agents, self.turn == self.turns)
        self.agent_selection = self.agents[self.turn % 3]
        return None
