"""Joins a behavior's agents to an actor, and records what happens to them."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from sparring.experience.roster import Agents, Arrivals, Episodes, Roster
from sparring.experience.table import Decisions, Experience, Table
from sparring.spec import BehaviorSpec
from sparring.steps import DECIDING, Actions, Array, Steps

if TYPE_CHECKING:  # The doctor plays without importing PyTorch.
    from sparring.fast.actors import Actor
    from sparring.nets.policy import Policy


class ExperienceSource(Protocol):
    """Where an algorithm's experience gathers: a collector, or the rollouts of workers."""

    @property
    def table(self) -> Table | None:
        """None if nothing is being recorded."""

    def drain(self) -> Experience:
        """Everything recorded since the last call. Rows still waiting for an outcome also stay."""

    def stop_recording(self) -> None:
        """Drop the table for good."""


class Collector:
    """Keeps each living agent's episode and memory, asks the actor for its actions, and may `record` both."""

    def __init__(self, spec: BehaviorSpec, actor: "Actor", memory_size: int, *, record: bool) -> None:
        self._actor = actor
        self.roster = Roster()
        self.table = Table(spec, memory_size) if record else None
        self._memory = np.zeros((0, memory_size), np.float32)  # by slot
        self.arrivals: Arrivals | None = None  # of the last batch

    @property
    def agents(self) -> int:
        """About how many play at once."""
        return self.roster.capacity

    def act(self, steps: Steps) -> tuple[Actions | None, Episodes | None]:
        """Take in one batch. Returns the actions, if any agent wants one, and the episodes that ended."""
        first_row = 0 if self.table is None else self.table.rows
        arrivals, episodes = self.roster.admit(steps, first_row)
        self.arrivals = arrivals
        if self.table is not None:
            self.table.append(arrivals)
        steps = arrivals.steps
        deciding = (steps.ending == DECIDING).nonzero()[0]
        if not len(deciding):
            return None, episodes
        everyone = len(deciding) == len(steps)
        rows = slice(None) if everyone else deciding  # A slice copies nothing.
        memory = self._memory_of(arrivals, deciding)
        decisions = self._decide(arrivals, rows, memory)
        if memory.size:
            self._memory[arrivals.slot[rows]] = decisions.memory
        if self.table is not None:
            self.table.record(
                slice(first_row, self.table.rows) if everyone else first_row + deciding, decisions, memory
            )
        return decisions.actions, episodes

    def forget(self, agents: Agents) -> None:
        """Drop agents that will send no ending, with the decisions that still wait for an outcome."""
        open_rows = self.roster.forget(agents)
        if self.table is not None:
            self.table.abandon(open_rows)

    def drain(self) -> Experience:
        """Everything recorded since the last call. Rows still waiting for an outcome also stay."""
        assert self.table is not None
        return self.table.drain(self.roster.renumber_open_rows())

    def stop_recording(self) -> None:
        """Drop the table for good, and go on acting."""
        self.table = None

    def state_dict(self) -> dict[str, Any]:
        table = None if self.table is None else self.table.state_dict()
        return {"roster": self.roster.state_dict(), "table": table, "memory": self._memory.copy()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.roster.load_state_dict(state["roster"])
        if self.table is not None:
            self.table.load_state_dict(state["table"])
        self._memory = np.array(state["memory"])

    def _decide(self, arrivals: Arrivals, rows: Array | slice, memory: Array) -> Decisions:
        steps = arrivals.steps
        return self._actor([sensor[rows] for sensor in steps.observations], steps.masks[rows], memory)

    def _memory_of(self, arrivals: Arrivals, deciding: Array) -> Array:
        """[D, M] memories of the deciding agents: zeros at birth."""
        size = self._memory.shape[1]
        if not size:
            return np.empty((len(deciding), 0), np.float32)
        if missing := self.roster.capacity - len(self._memory):
            self._memory = np.pad(self._memory, ((0, missing), (0, 0)))
        memory = self._memory[arrivals.slot[deciding]]
        memory[arrivals.life["age"][deciding] == 0] = 0
        return memory


class PolicyCollector(Collector):
    """A collector that acts with a policy of its own, whose weights come from elsewhere."""

    def __init__(
        self, policy: "Policy", deterministic: bool, rng: np.random.Generator, *, record: bool
    ) -> None:
        from sparring.fast.actors import choose_actor

        super().__init__(
            policy.spec, choose_actor(policy, deterministic, rng), policy.memory_size, record=record
        )
        self.policy = policy
        self.version = 0  # how often it has been given weights

    def load_weights(self, weights: Mapping[str, Any]) -> None:
        """Act with these from the next decision on. Episodes and memories go on."""
        self.policy.load_state_dict(weights)
        self.version += 1


class ScriptedActor:
    """An actor made of a function from observations and masks to actions. Nothing can be learned from it."""

    def __init__(self, script: Callable[[list[Array], Array], Actions], name: str = "a script") -> None:
        self._script, self.name = script, name

    def __call__(self, observations: list[Array], masks: Array, memory: Array) -> Decisions:
        unknown = np.empty((len(masks), 0), np.float32)
        return Decisions(self._script(observations, masks), unknown, unknown, memory)
