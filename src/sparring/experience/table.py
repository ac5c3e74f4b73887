"""Trajectories as one linked table a behavior.

A row is "this agent reported". A row with a successor is a transition: its reward, its ending and its
next observation are read at the successor. An ending is a row with no action.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, replace
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple, Self

import numpy as np

from sparring.experience.roster import Arrivals
from sparring.ops.compiled import kernel
from sparring.spec import BehaviorSpec
from sparring.steps import DECIDING, TERMINATED, TRUNCATED, Actions, Array


class Decisions(NamedTuple):
    """What a policy made of D deciding rows."""

    actions: Actions  # as the game gets them
    continuous: Array  # [D, A] as the policy sampled and scored them
    log_prob: Array  # [D, C]
    memory: Array  # [D, M] for each agent's next decision


@dataclass(frozen=True, slots=True)
class Experience:
    """The columns of N rows. Those that `Steps` has too mean the same here."""

    agent: Array  # [N]
    group: Array  # [N]
    exchange: Array  # [N] the number of the batch that the row came in, counted across tables
    age: Array  # [N] decisions that the agent made earlier in the episode
    successor: Array  # [N] the agent's next row, always later; -1 after an ending, or if it has not come yet
    observations: list[Array]  # a sensor: [N, *shape]
    masks: Array  # [N, sum of branch sizes]
    reward: Array  # [N]
    group_reward: Array  # [N]
    ending: Array  # [N]
    continuous: Array  # [N, A] as the policy sampled them
    discrete: Array  # [N, B]
    log_prob: Array  # [N, C] under the policy that acted
    memory: Array  # [N, M] the policy's memory before it acted

    def __len__(self) -> int:
        return len(self.agent)

    @classmethod
    def blank(cls, spec: BehaviorSpec, memory_size: int, rows: int) -> Self:
        """Rows of zeros, none of which has a successor."""
        return cls(
            agent=np.zeros(rows, np.int64),
            group=np.zeros(rows, np.int64),
            exchange=np.zeros(rows, np.int64),
            age=np.zeros(rows, np.int64),
            successor=np.full(rows, -1),
            observations=[np.zeros((rows, *sensor.shape), sensor.dtype) for sensor in spec.sensors],
            masks=np.zeros((rows, sum(spec.branches)), np.bool_),
            reward=np.zeros(rows, np.float32),
            group_reward=np.zeros(rows, np.float32),
            ending=np.zeros(rows, np.int8),
            continuous=np.zeros((rows, spec.continuous), np.float32),
            discrete=np.zeros((rows, len(spec.branches)), np.int64),
            log_prob=np.zeros((rows, spec.components), np.float32),
            memory=np.zeros((rows, memory_size), np.float32),
        )

    @classmethod
    def one_step(cls, spec: BehaviorSpec, memory_size: int) -> Self:
        """An episode of one blank step. Running code on it compiles its kernels before a game is waiting."""
        experience = cls.blank(spec, memory_size, 2)
        experience.successor[0], experience.age[1], experience.ending[1] = 1, 1, TERMINATED
        return experience

    def map(self, change: Callable[[Array], Array]) -> Self:
        """Apply one function to every column."""
        columns: list[Any] = [change(column) for column in _plain_columns(self)]
        columns.insert(_OBSERVATIONS, [change(sensor) for sensor in self.observations])
        return type(self)(*columns)

    def arrays(self) -> tuple[Array, ...]:
        """The values of `columns`, at a fraction of its cost."""
        return *_plain_columns(self), *self.observations

    def columns(self) -> dict[str, Array]:
        """Every column by name, each sensor as one of its own."""
        sensors = {f"observations {index}": sensor for index, sensor in enumerate(self.observations)}
        return {name: getattr(self, name) for name in _PLAIN_COLUMNS} | sensors

    def open_rows(self) -> Array:
        """The decisions whose outcome has not come."""
        return np.flatnonzero((self.successor < 0) & (self.ending == DECIDING))

    def transitions(self) -> Array:
        """The rows whose action has an outcome."""
        return (self.successor >= 0).nonzero()[0]

    def first_rows(self) -> Array:
        """The rows that are nobody's successor: births, and rows carried over from the last table."""
        first = np.ones(len(self), np.bool_)
        first[self.successor[self.successor >= 0]] = False
        return np.flatnonzero(first)


_PLAIN_COLUMNS = [field.name for field in fields(Experience) if field.name != "observations"]
_plain_columns = attrgetter(*_PLAIN_COLUMNS)
_OBSERVATIONS = [field.name for field in fields(Experience)].index("observations")


def row_bytes(spec: BehaviorSpec, memory_size: int) -> int:
    """What one row of an `Experience` takes."""
    columns = Experience.blank(spec, memory_size, 0).arrays()
    return sum(column.itemsize * math.prod(column.shape[1:]) for column in columns)


class Table:
    """Gathers a behavior's rows, batch by batch, until they are drained as an `Experience`."""

    def __init__(self, spec: BehaviorSpec, memory_size: int) -> None:
        self._columns = Experience.blank(spec, memory_size, 0)
        self.rows = 0
        self.transitions = 0
        self._exchanges = 0

    @property
    def nbytes(self) -> int:
        """The size of the rows so far."""
        return sum(column.nbytes for column in self.view().arrays())

    def view(self) -> Experience:
        """The rows so far, not copied."""
        return self._columns.map(itemgetter(slice(self.rows)))

    def append(self, arrivals: Arrivals) -> None:
        """Add a batch's rows and link each to the agent's row before."""
        steps, start = arrivals.steps, self.rows
        self._add_rows(len(steps))
        columns, new = self._columns, slice(start, self.rows)
        for column, values in zip(columns.observations, steps.observations, strict=True):
            column[new] = values
        columns.agent[new] = steps.agent
        columns.group[new] = steps.group
        columns.exchange[new] = self._exchanges
        self._exchanges += 1
        columns.masks[new] = steps.masks
        columns.reward[new] = steps.reward
        columns.group_reward[new] = steps.group_reward
        columns.ending[new] = steps.ending
        self.transitions += _link(arrivals.life, start, columns.age, columns.successor)

    def splice(self, part: Experience, carried: Array) -> Array:
        """Add what another table has drained, whose first rows are newer copies of this one's `carried` rows.

        Returns the places of the part's open rows, with which that table's next part will start.
        """
        known, start = len(carried), self.rows
        self._add_rows(len(part) - known)
        place = np.concatenate([carried, np.arange(start, self.rows)])
        exchanges, order = np.unique(part.exchange[known:], return_inverse=True)
        renumbered = replace(
            part,
            exchange=np.concatenate([self._columns.exchange[carried], self._exchanges + order]),
            successor=np.where(part.successor >= 0, place[part.successor], -1),
        )
        for column, values in zip(self._columns.arrays(), renumbered.arrays(), strict=True):
            column[place] = values
        self._exchanges += len(exchanges)
        self.transitions += len(part.transitions())
        return place[part.open_rows()]

    def record(self, rows: Array | slice, decisions: Decisions, memory: Array) -> None:
        """Note what was decided at `rows`, and from which [D, M] memory."""
        columns = self._columns
        columns.continuous[rows] = decisions.continuous
        columns.discrete[rows] = decisions.actions.discrete
        columns.log_prob[rows] = decisions.log_prob
        columns.memory[rows] = memory

    def abandon(self, open_rows: Array) -> None:
        """Their outcomes will never come. As truncations they still lend a value, and live on in no group."""
        self._columns.ending[open_rows] = TRUNCATED

    def drain(self, open_rows: Array) -> Experience:
        """Hand over all rows, and start again with copies of the sorted `open_rows`, which await their outcomes."""
        experience = self.view()
        count, capacity = len(open_rows), self.rows * 5 // 4
        # SAC drains at every exchange. Its open rows are mostly the last, and a slice is far cheaper to copy.
        last = count and open_rows[0] == self.rows - count
        self._move(slice(self.rows - count, self.rows) if last else open_rows, count, capacity)
        self.rows, self.transitions = count, 0
        return experience

    def state_dict(self) -> dict[str, Any]:
        """Views of the rows so far, and the counters."""
        return {
            "columns": self.view().columns(),
            "transitions": self.transitions,
            "exchanges": self._exchanges,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rows = len(state["columns"]["agent"])
        self._move(slice(0), 0, capacity=self.rows)
        for name, column in self._columns.columns().items():
            column[...] = state["columns"][name]
        self.transitions, self._exchanges = state["transitions"], state["exchanges"]

    def _add_rows(self, count: int) -> None:
        start, self.rows = self.rows, self.rows + count
        if self.rows > len(self._columns):
            self._move(slice(start), start, capacity=self.rows * 3 // 2)

    def _move(self, rows: Array | slice, count: int, capacity: int) -> None:
        def moved(column: Array) -> Array:
            fresh = np.zeros((capacity, *column.shape[1:]), column.dtype)  # Untouched pages cost no memory.
            fresh[:count] = column[rows]
            return fresh

        self._columns = self._columns.map(moved)


class Carryover:
    """Hands a value from each open row of one drained table to that row's copy at the front of the next.

    It is all that a reader of tables remembers of the one before. A row that it has not met gets 0.
    """

    def __init__(self) -> None:
        self._last_exchange = -1
        self._by_agent: dict[int, Any] = {}

    def count(self, table: Experience) -> int:
        """How many of the table's first rows were in an earlier one too."""
        return int(table.exchange.searchsorted(self._last_exchange, "right"))

    def recall(self, table: Experience, rows: Array | slice) -> list[Any]:
        """The value that was kept for the agent of each row."""
        return [self._by_agent.get(agent, 0) for agent in table.agent[rows].tolist()]

    def keep(self, table: Experience, agents: Iterable[int], values: Iterable[Any]) -> None:
        """Be done with a table, and keep a value for each agent that has an open row in it."""
        if len(table):
            self._last_exchange = max(self._last_exchange, int(table.exchange[-1]))
        self._by_agent = dict(zip(agents, values, strict=True))

    def state_dict(self) -> dict[str, Any]:
        return {"last_exchange": self._last_exchange, "by_agent": self._by_agent}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._last_exchange, self._by_agent = state["last_exchange"], state["by_agent"]


@kernel
def _link(lives: Array, start: int, age: Array, successor: Array) -> int:
    """Fill in `age` and `successor` for the rows from `start` on. Returns how many transitions they complete."""
    completed = 0
    for index in range(len(lives)):
        row, previous = start + index, lives[index]["last_row"]
        age[row], successor[row] = lives[index]["age"], -1
        if previous >= 0:
            successor[previous] = row
            completed += 1
    return completed
