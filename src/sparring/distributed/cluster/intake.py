"""Joins the workers' shipments of one behavior into the table that a single pool of games would have given."""

from dataclasses import replace

import numpy as np

from sparring.experience.table import Experience, Table
from sparring.steps import GAME_SHIFT, Array

_NO_ROWS = np.zeros(0, np.int64)


class Intake:
    """A `Source`. Lives run on from one shipment to the next, so returns, windows and groups are not cut there."""

    def __init__(self, table: Table | None, games_each: int) -> None:
        self.table, self._games_each = table, games_each
        self.shipments = 0  # in the table
        self._open_rows: dict[int, Array] = {}  # by worker, in the order in which it will send them again

    @property
    def agents(self) -> int:
        return sum(map(len, self._open_rows.values()))

    def add(self, worker: int, part: Experience) -> None:
        if self.table is not None:
            shift = worker * self._games_each << GAME_SHIFT  # Every worker numbers its games from 0.
            part = replace(part, agent=part.agent + shift, group=part.group + shift * (part.group != 0))
            self._open_rows[worker] = self.table.splice(part, self._open_rows.get(worker, _NO_ROWS))
            self.shipments += 1

    def forget(self, worker: int) -> None:
        """The worker's next shipment, if there is one, does not follow on from its last."""
        rows = self._open_rows.pop(worker, _NO_ROWS)
        if self.table is not None:
            self.table.abandon(rows)

    def stop_recording(self) -> None:
        self.table = None

    def drain(self) -> Experience:
        assert self.table is not None
        kept = np.sort(np.concatenate([_NO_ROWS, *self._open_rows.values()]))
        self._open_rows = {worker: np.searchsorted(kept, rows) for worker, rows in self._open_rows.items()}
        self.shipments = 0
        return self.table.drain(kept)
