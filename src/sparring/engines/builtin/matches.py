"""Runs team games: many arenas, in each of which a fixed set of seats plays one match after another.

`R` counts arenas and `P` seats.
"""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

import numpy as np

from sparring.engines.builtin.scene import SimulatedEnv, SimulatedGame, Variables
from sparring.steps import DECIDING, TERMINATED, TRUNCATED, Actions, Array, Report, Stat, Steps


class Outcome(NamedTuple):
    """What one step did."""

    reward: Array  # [R, P]
    group_reward: Array  # [R, P]
    left: Array  # [R, P] bool: the seat's episode is over, and it sits the rest of the match out
    over: Array  # [R] bool: the match is decided
    stats: list[Stat]


class Rules(SimulatedGame, Protocol):
    """One team game. All seats have one behavior, with one vector sensor."""

    teams: tuple[int, ...]  # of each seat; a team with several seats is a group
    max_steps: int  # after which a match is interrupted
    arenas: int

    def begin(self, arenas: Array) -> None:
        """Set up a new match in these arenas."""

    def observe(self) -> Array:
        """[R, P, sensor size]."""

    def play(self, actions: Actions, seated: Array) -> Outcome:
        """Apply [R, P, ...] actions. Only those of the [R, P] seats that are still `seated` count."""


class Matches(SimulatedEnv):
    """Rules as an `Env`. A report holds the step's endings, then a decision for everyone who is seated."""

    def __init__(self, rules: Rules) -> None:
        super().__init__("rules")
        self.rules = rules
        shape = rules.arenas, len(rules.teams)
        self._agent = np.arange(np.prod(shape)).reshape(shape)
        self._team = np.broadcast_to(np.array(rules.teams, np.int32), shape)
        in_group = np.array([rules.teams.count(team) > 1 for team in rules.teams])
        self._group = (self._agent[:, :1] + self._team + 1) * in_group
        self._seated = np.ones(shape, bool)
        self._age = np.zeros(rules.arenas, np.int64)

    @property
    def game(self) -> Rules:
        return self.rules

    def reset(self) -> Report:
        self._begin(np.arange(self.rules.arenas))
        nothing = np.zeros(self._seated.shape)
        return Report({self.rules.behavior: self._rows(self._seated, nothing, nothing, DECIDING)})

    def step(self, actions: Mapping[str, Actions]) -> Report:
        seated = self._seated
        by_seat = [
            np.zeros((*seated.shape, column.shape[1]), column.dtype)
            for column in actions[self.rules.behavior]
        ]
        for spread, column in zip(by_seat, actions[self.rules.behavior], strict=True):
            spread[seated] = column
        reward, group_reward, left, over, stats = self.rules.play(Actions(*by_seat), seated)
        self._age += 1
        left = seated & (left | over[:, None])
        over = over | (self._age >= self.rules.max_steps) | (left == seated).all(axis=1)
        ended = left | (seated & over[:, None])
        parts = []
        if ended.any():
            parts.append(
                self._rows(ended, reward, group_reward, np.where(left, TERMINATED, TRUNCATED)[ended])
            )
            seated &= ~left
            self._begin(np.flatnonzero(over))
        ongoing = ~over[:, None]
        parts.append(self._rows(seated, reward * ongoing, group_reward * ongoing, DECIDING))
        return Report({self.rules.behavior: Steps.join(parts)}, stats)

    def _variables(self) -> Variables:
        return {"seated": self._seated, "age": self._age}

    def _begin(self, arenas: Array) -> None:
        self._seated[arenas], self._age[arenas] = True, 0
        self.rules.begin(arenas)

    def _rows(self, seats: Array, reward: Array, group_reward: Array, ending: Array | int) -> Steps:
        count = np.count_nonzero(seats)
        return Steps(
            agent=self._agent[seats],
            observations=[self.rules.observe()[seats].astype(np.float32)],
            reward=reward[seats].astype(np.float32),
            ending=np.full(count, ending, np.int8),
            masks=np.ones((count, sum(self.rules.spec.branches)), bool),
            team=self._team[seats],
            group=self._group[seats],
            group_reward=group_reward[seats].astype(np.float32),
        )
