"""Adding rewards up by episode, when they are only known a table at a time."""

import numpy as np

from sparring.experience.table import Experience
from sparring.ops.returns import discounted_sum
from sparring.steps import DECIDING, Array


class EpisodeSums:
    """Tables must come in order."""

    def __init__(self) -> None:
        self._so_far: dict[int, Array] = {}  # by agent, the [S] sums of its unfinished episode

    def add(self, table: Experience, rewards: Array) -> Array:
        """Take the [transitions, S] rewards of a table. Returns the [episodes, S] sums of those that it ends."""
        terms = np.zeros((len(table), rewards.shape[1] + 1), np.float32)
        terms[table.transitions(), :-1], terms[:, -1] = rewards, table.ending != DECIDING
        first = table.first_rows()
        totals = discounted_sum(terms, np.ones_like(terms), table.successor)[first]
        sums, ended = totals[:, :-1], totals[:, -1] > 0
        for index in np.flatnonzero(table.age[first] > 0):
            sums[index] += self._so_far.get(int(table.agent[first[index]]), 0)
        self._so_far = dict(zip(table.agent[first[~ended]].tolist(), sums[~ended], strict=True))
        return sums[ended]
