"""Replay: the linked table as a ring. `W` counts windows and `L` steps a window."""

import logging
from typing import Any

import numpy as np
import psutil

from sparring.errors import ConfigError
from sparring.experience.table import Experience
from sparring.spec import BehaviorSpec
from sparring.steps import Array

logger = logging.getLogger(__name__)

_BLIND_DRAWS = 4  # rounds of guessing rows before the usable ones are listed


class Replay:
    """The newest `capacity` rows. Each observation is stored once, and an ending takes a row too.

    The oldest row is overwritten first, and a successor is always newer, so a link never goes stale.
    """

    NOT_CAPTURED = ("rows",)  # They have a file of their own.

    def __init__(self, spec: BehaviorSpec, memory_size: int, capacity: int) -> None:
        self._layout = spec, memory_size
        self.capacity = capacity
        self.rows = Experience.blank(spec, memory_size, 0)  # until `reserve`
        self.added = 0  # rows ever; row number `n` lies at `n % capacity`
        self._open: dict[int, int] = {}  # by agent, the number of its row that waits for an outcome
        self._last_exchange = -1

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def bytes_when_full(self) -> int:
        return self.capacity * sum(
            column.nbytes for column in Experience.blank(*self._layout, 1).columns().values()
        )

    def reserve(self, beside: int = 0) -> None:
        """Allocate the ring. Its pages are touched only as it fills, so check now what would fail in hours.

        `beside` counts the bytes of the run's other replays.
        """
        needed, memory = self.bytes_when_full(), psutil.virtual_memory()
        size = f"A replay buffer of {self.capacity:,} steps takes {needed / 1e9:,.2f} GB"
        if needed + beside > memory.total:
            others = f", of which other behaviors' replays take {beside / 1e9:.1f}" if beside else ""
            raise ConfigError(
                f"{size}, but this machine has {memory.total / 1e9:.1f} GB of memory{others}. Lower buffer_size well "
                f"below {self.capacity * (memory.total - beside) // needed:,}, or make the observations smaller."
            )
        if needed + beside > memory.available:
            logger.warning("%s when full, and only %.1f GB are free now.", size, memory.available / 1e9)
        else:
            logger.info("%s when full.", size)
        self.rows = Experience.blank(*self._layout, self.capacity)

    def add(self, table: Experience) -> None:
        """Store a drained table. Tables must come in order: the rows that it carried over are stored already."""
        carried = int(np.count_nonzero(table.exchange <= self._last_exchange))  # They come first.
        known = [self._open[agent] for agent in table.agent[:carried].tolist()]
        number = np.concatenate([np.array(known, np.int64), self.added + np.arange(len(table) - carried)])
        self.added += len(table) - carried
        self._last_exchange = int(table.exchange.max(initial=self._last_exchange))

        survives = number >= self.added - self.capacity
        place, fresh = number % self.capacity, carried + np.flatnonzero(survives[carried:])
        for ring, column in zip(self.rows.columns().values(), table.columns().values(), strict=True):
            ring[place[fresh]] = column[fresh]
        successor = np.where(table.successor < 0, -1, place[table.successor])
        self.rows.successor[place[survives]] = successor[survives]
        waiting = table.open_rows()
        self._open = dict(zip(table.agent[waiting].tolist(), number[waiting].tolist(), strict=True))

    def sample(self, count: int, length: int, rng: np.random.Generator) -> Array:
        """[count] first rows of windows, uniformly and with replacement; none if no row has an outcome.

        Windows begin at multiples of `length` within an episode, so every step is equally likely to be in one.
        """
        found = np.empty(0, np.int64)
        for _ in range(_BLIND_DRAWS):
            found = np.append(found, self._starts(rng.integers(len(self), size=2 * count * length), length))
            if len(found) >= count:
                return found[:count]
        usable = self._starts(np.arange(len(self)), length)
        return rng.choice(usable, count) if len(usable) else usable

    def follow(self, starts: Array, length: int) -> Array:
        """[W, L] each start and its successors, endings and open rows included, then -1."""
        chains = np.full((len(starts), length), -1)
        chains[:, 0] = starts
        for step in range(1, length):
            before = chains[:, step - 1]
            chains[:, step] = np.where(before >= 0, self.rows.successor[before], -1)
        return chains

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

    def _starts(self, rows: Array, length: int) -> Array:
        return rows[(self.rows.successor[rows] >= 0) & (self.rows.age[rows] % length == 0)]
