"""Replay: the linked table as a ring. `W` counts windows and `L` steps a window."""

import logging
from typing import Any

import numpy as np

from sparring import ram
from sparring.errors import ConfigError
from sparring.experience.table import Carryover, Experience, row_bytes
from sparring.ops.compiled import kernel
from sparring.spec import BehaviorSpec
from sparring.steps import DECIDING, Array

logger = logging.getLogger(__name__)

_BLIND_DRAWS = 3  # rounds of guessing rows before the usable ones are listed


class Replay:
    """The newest `capacity` rows. Each observation is stored once, and an ending takes a row too.

    The oldest row is overwritten first, and a successor is always newer, so a link never goes stale.
    """

    def __init__(self, spec: BehaviorSpec, memory_size: int, capacity: int) -> None:
        self._layout = spec, memory_size
        self.capacity = capacity
        self.rows = Experience.blank(spec, memory_size, 0)  # until `reserve`
        self.added = 0  # rows ever; row number `n` lies at `n % capacity`
        self._open_rows = Carryover()  # their numbers, counted from 1

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def bytes_when_full(self) -> int:
        """The size of the whole ring."""
        return self.bytes_after(self.capacity)

    def bytes_after(self, steps: int) -> int:
        """The least that the ring takes once it has been given so many steps."""
        return min(steps, self.capacity) * row_bytes(*self._layout)

    def reserve(self, beside: int = 0) -> None:
        """Allocate the ring. Its pages are touched only as it fills, so check now what would fail in hours.

        `beside` counts the bytes of the run's other replays.
        """
        needed, memory = self.bytes_when_full(), ram.reservable()
        size = f"A replay buffer of {self.capacity:,} steps takes {ram.gigabytes(needed)}"
        if needed + beside > memory.size:
            others = f", of which other behaviors' replays take {ram.gigabytes(beside)}" if beside else ""
            raise ConfigError(
                f"{size}, but {memory}{others}. Lower buffer_size well "
                f"below {self.capacity * (memory.size - beside) // needed:,}, or make the observations smaller."
            )
        if needed + beside > (free := ram.free()):
            logger.warning("%s when full, and only %s are free now.", size, ram.gigabytes(free))
        else:
            logger.info("%s when full.", size)
        self.allocate()

    def allocate(self) -> None:
        """Allocate the ring, without asking whether there is room."""
        self.rows = Experience.blank(*self._layout, self.capacity)

    def add(self, table: Experience) -> None:
        """Store a drained table's new rows, and link the rows that it carried over to their outcomes."""
        carried = self._open_rows.count(table)
        known = np.array(self._open_rows.recall(table, slice(carried)), np.int64)
        self.added += len(table) - carried
        self._copy_last(table, min(len(table) - carried, self.capacity))
        waiting = _relink(table.agent, table.successor, table.ending, known, self.added, self.rows.successor)
        self._open_rows.keep(table, *waiting.tolist())

    def sample(self, count: int, length: int, rng: np.random.Generator) -> Array:
        """[count] first rows of windows, uniformly and with replacement; none if no row has an outcome.

        Windows begin at multiples of `length` within an episode, so every step is equally likely to be in one.
        """
        for _ in range(_BLIND_DRAWS):
            guesses = rng.random(3 * count * length)
            found = _guess_starts(guesses, len(self), self.rows.successor, self.rows.age, length, count)
            if len(found) == count:
                return found
        successor, age = self.rows.successor[: len(self)], self.rows.age[: len(self)]
        usable = np.flatnonzero((successor >= 0) & (age % length == 0))
        return rng.choice(usable, count) if len(usable) else usable

    def follow(self, starts: Array, length: int) -> Array:
        """[W, L] each start and its successors, endings and open rows included, then -1."""
        return _follow(self.rows.successor, starts, length)

    def state_dict(self) -> dict[str, Any]:
        """Views of the stored rows, by column name."""
        return {"added": self.added, "columns": self.rows.map(lambda column: column[: len(self)]).columns()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take the newest rows that fit. The episodes that were under way stay unfinished."""
        saved, count = state["columns"], len(state["columns"]["agent"])
        # A ring of the same size stays as it lay, so that the same random numbers draw the same rows.
        same = count == self.capacity
        kept = np.arange(count) if same else np.roll(np.arange(count), -state["added"])[-self.capacity :]
        self.added = state["added"] if same else len(kept)
        for name, ring in self.rows.columns().items():
            if (saved[name].shape, saved[name].dtype) != ((count, *ring.shape[1:]), ring.dtype):
                raise ValueError(f"its column {name!r} does not fit this run's sensors, actions or memory")
            # In any other mode, NumPy would fill a copy first.
            saved[name].take(kept, axis=0, out=ring[: len(kept)], mode="clip")
        new_place = np.full(count + 1, -1)  # The last entry serves the successor -1.
        new_place[kept] = np.arange(len(kept))
        self.rows.successor[: len(kept)] = new_place[self.rows.successor[: len(kept)]]

    def rollout_state(self) -> dict[str, Any]:
        """Which stored rows wait for an outcome. It fits only the rows that `state_dict` gives at the same time."""
        return {"open_rows": self._open_rows.state_dict()}

    def load_rollout_state(self, state: dict[str, Any]) -> None:
        self._open_rows.load_state_dict(state["open_rows"])

    def _copy_last(self, table: Experience, count: int) -> None:
        """Make the table's last rows the ring's newest: one slice, or two where the ring wraps round."""
        while count:
            start = (self.added - count) % self.capacity
            size, first = min(count, self.capacity - start), len(table) - count
            place, rows = slice(start, start + size), slice(first, first + size)
            for ring, column in zip(self.rows.arrays(), table.arrays(), strict=True):
                ring[place] = column[rows]
            count -= size


@kernel
def transitions_in(chains: Array) -> tuple[Array, Array]:
    """The rows that have a successor in their chain: as a matrix with -1 elsewhere, and chain after chain."""
    padded = np.empty((len(chains), chains.shape[1] - 1), np.int64)
    real, count = np.empty(padded.size, np.int64), 0
    for chain in range(len(chains)):
        for step in range(padded.shape[1]):
            padded[chain, step] = real[count] = chains[chain, step] if chains[chain, step + 1] >= 0 else -1
            count += real[count] >= 0
    return padded, real[:count]


@kernel
def _relink(agent: Array, successor: Array, ending: Array, known: Array, added: int, ring: Array) -> Array:
    """Write a table's links into the `ring` of successors. Returns [2, open rows] agents and row numbers.

    `known` numbers the table's first rows. The others are the last of all `added` rows. These numbers count
    from 1, so that 0 can stand for a row that was never stored.
    """
    waiting, count = np.empty((2, len(agent)), np.int64), 0
    first = added - len(agent)  # A successor is never one of the known rows.
    for row in range(len(agent)):
        number = known[row] - 1 if row < len(known) else first + row
        if number >= max(added - len(ring), 0):
            ring[number % len(ring)] = -1 if successor[row] < 0 else (first + successor[row]) % len(ring)
        if successor[row] < 0 and ending[row] == DECIDING:
            waiting[0, count], waiting[1, count] = agent[row], number + 1
            count += 1
    return waiting[:, :count]


@kernel
def _guess_starts(uniform: Array, stored: int, successor: Array, age: Array, length: int, most: int) -> Array:
    """Turn uniform noise into rows, and keep up to `most` of those at which a window begins."""
    found, count = np.empty(most, np.int64), 0
    for guess in uniform:
        row = int(guess * stored)
        if count < most and successor[row] >= 0 and age[row] % length == 0:
            found[count] = row
            count += 1
    return found[:count]


@kernel
def _follow(successor: Array, starts: Array, length: int) -> Array:
    chains = np.empty((len(starts), length), np.int64)
    for chain, start in enumerate(starts):
        row = start
        for step in range(length):
            chains[chain, step] = row
            row = successor[row] if row >= 0 else -1
    return chains
