"""Joins one behavior's agents to a policy."""

from typing import Protocol

import numpy as np

from sparring.experience.roster import Agents, Arrivals, Episodes, Roster
from sparring.experience.table import Experience, Table
from sparring.fast.protocols import Actor
from sparring.spec import BehaviorSpec
from sparring.steps import DECIDING, Actions, Array, Steps


class Source(Protocol):
    """Where a learner's experience gathers."""

    table: Table | None  # None once there is no more to learn

    @property
    def agents(self) -> int:
        """About how many play at once."""

    def drain(self) -> Experience:
        """Everything recorded since the last call. Rows still waiting for an outcome also stay."""


class Collector:
    """A `Source`, and the only owner of live per-agent state. With a table, it also records what happens."""

    def __init__(self, spec: BehaviorSpec, actor: Actor, memory_size: int, *, record: bool) -> None:
        self._actor = actor
        self.roster = Roster()
        self.decisions = 0
        self.table = Table(spec, memory_size) if record else None
        self._memory = np.zeros((0, memory_size), np.float32)  # by slot

    @property
    def agents(self) -> int:
        return self.roster.capacity

    def act(self, steps: Steps) -> tuple[Actions | None, Episodes | None]:
        """Take in one batch. Returns the actions, if any agent wants one, and the episodes that ended."""
        first_row = 0 if self.table is None else self.table.rows
        arrivals, episodes = self.roster.admit(steps, first_row)
        if self.table is not None:
            self.table.append(arrivals)
        steps = arrivals.steps
        deciding = (steps.ending == DECIDING).nonzero()[0]
        if not len(deciding):
            return None, episodes
        self.decisions += len(deciding)
        everyone = len(deciding) == len(steps)
        rows = slice(None) if everyone else deciding  # A slice copies nothing.
        memory = self._recall(arrivals, deciding)
        decisions = self._actor([sensor[rows] for sensor in steps.observations], steps.masks[rows], memory)
        if memory.size:
            self._memory[arrivals.slot[rows]] = decisions.memory
        if self.table is not None:
            self.table.record(
                slice(first_row, self.table.rows) if everyone else first_row + deciding, decisions, memory
            )
        return decisions.actions, episodes

    def forget(self, agents: Agents) -> None:
        """See `Roster.forget`."""
        open_rows = self.roster.forget(agents)
        if self.table is not None:
            self.table.abandon(open_rows)

    def drain(self) -> Experience:
        assert self.table is not None
        return self.table.drain(self.roster.renumber_open_rows())

    def _recall(self, arrivals: Arrivals, deciding: Array) -> Array:
        """[D, M] memories of the deciding agents: zeros at birth."""
        size = self._memory.shape[1]
        if not size:
            return np.empty((len(deciding), 0), np.float32)
        if missing := self.roster.capacity - len(self._memory):
            self._memory = np.pad(self._memory, ((0, missing), (0, 0)))
        memory = self._memory[arrivals.slot[deciding]]
        memory[arrivals.life["age"][deciding] == 0] = 0
        return memory
