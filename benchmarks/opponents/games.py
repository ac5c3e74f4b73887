"""OpenSpiel's poker games as PettingZoo games, and a Connect Four player that only wins or blocks."""

import random
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv

_DIRECTIONS = (0, 1), (1, 0), (1, 1), (1, -1)
_CHANCE = random.Random(0)


class Poker(AECEnv):
    """A player observes its information state: its own card, any public one, and the bets so far."""

    metadata: ClassVar[dict[str, Any]] = {"name": "poker"}

    def __init__(self, name: str) -> None:
        import pyspiel

        super().__init__()
        self.game, self.possible_agents = pyspiel.load_game(name), ["player_0", "player_1"]
        actions = self.game.num_distinct_actions()
        seen = spaces.Box(0, 1, (self.game.information_state_tensor_size(),))
        self._observations = spaces.Dict(observation=seen, action_mask=spaces.MultiBinary(actions))
        self._actions, self._dealer = spaces.Discrete(actions), random.Random()

    def observation_space(self, agent: str) -> spaces.Space:
        return self._observations

    def action_space(self, agent: str) -> spaces.Space:
        return self._actions

    def reset(self, seed: int | None = None, options: Any = None) -> None:
        if seed is not None:
            self._dealer.seed(seed)
        self.agents = list(self.possible_agents)
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0.0) for _ in range(2))
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in range(2))
        self.infos = {agent: {} for agent in self.agents}
        self._state = self.game.new_initial_state()
        self._deal()

    def observe(self, agent: str) -> dict[str, np.ndarray]:
        return observation(self._state, self.possible_agents.index(agent), self._actions.n)

    def step(self, action: int | None) -> None:
        if self.terminations[self.agent_selection]:
            self._was_dead_step(action)
            return
        self._state.apply_action(int(action))
        self._deal()

    def _deal(self) -> None:
        state = self._state
        while state.is_chance_node():
            state.apply_action(self._dealer.choices(*zip(*state.chance_outcomes(), strict=True))[0])
        if state.is_terminal():
            self._cumulative_rewards = dict(zip(self.agents, state.returns(), strict=True))
            self.terminations = dict.fromkeys(self.agents, True)
        else:
            self.agent_selection = self.agents[state.current_player()]


def observation(state: Any, player: int, actions: int) -> dict[str, np.ndarray]:
    mask = np.zeros(actions, np.int8)
    mask[state.legal_actions(player)] = 1
    return {"observation": np.array(state.information_state_tensor(player), np.float32), "action_mask": mask}


def kuhn() -> Poker:
    return Poker("kuhn_poker")


def leduc() -> Poker:
    return Poker("leduc_poker")


def win_or_block(observation: dict[str, np.ndarray]) -> int:
    """Completes a line of four if it can, or else stops the other's, or else plays at random."""
    board, columns = observation["observation"], np.flatnonzero(observation["action_mask"]).tolist()
    free = len(board) - 1 - board.sum(axis=(0, 2))  # each column's lowest empty row
    for plane in board.transpose(2, 0, 1):  # its own pieces come first
        pieces = set(map(tuple, np.argwhere(plane).tolist()))
        if urgent := [column for column in columns if _completes(pieces, int(free[column]), column)]:
            return _CHANCE.choice(urgent)
    return _CHANCE.choice(columns)


def _completes(pieces: set[tuple[int, int]], row: int, column: int) -> bool:
    def run(down: int, right: int) -> int:
        return next(far for far in range(1, 8) if (row + far * down, column + far * right) not in pieces) - 1

    return any(run(down, right) + run(-down, -right) >= 3 for down, right in _DIRECTIONS)
