"""What passes between a game and the trainer: batches, in columns.

`N` counts the agents that reported, `D` those among them that wait for an action.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Final, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# Values of `Steps.ending`. Plain integers, so that compiled loops can read them.
DECIDING: Final = 0
TERMINATED: Final = 1  # Nothing follows.
TRUNCATED: Final = 2  # Interrupted, as by a time limit: the future still has a value.

# The bits of `Steps.agent` and `Steps.group` from here up number the game within a pool.
GAME_SHIFT: Final = 48
MOST_GAMES: Final = 2 ** (63 - GAME_SHIFT)


@dataclass(slots=True)
class Steps:
    """The agents of one behavior that reported, in the order in which things happened.

    An agent may appear more than once, typically with an ending and then the first decision of its
    next episode. A reward belongs to the agent's previous action. An ending carries the last observation.
    """

    agent: Array  # [N] int64, unique within the behavior; may be reused after an ending
    observations: list[Array]  # a sensor: [N, *sensor.shape] of sensor.dtype
    reward: Array  # [N] float32
    ending: Array  # [N] int8
    masks: Array  # [N, sum of branch sizes] bool, true where allowed
    team: Array  # [N] int32
    group: Array  # [N] int64, 0 for none
    group_reward: Array  # [N] float32

    def __len__(self) -> int:
        return len(self.agent)

    @classmethod
    def solo(
        cls, agent: Array, observations: list[Array], reward: Array, ending: Array, masks: Array | None = None
    ) -> Self:
        """Steps of agents that have no team and no group. In a report that is checked, no `masks` allow everything."""
        count = len(agent)
        team, group = np.zeros(count, np.int32), np.zeros(count, np.int64)
        masks = np.ones((count, 0), bool) if masks is None else masks
        return cls(agent, observations, reward, ending, masks, team, group, np.zeros(count, np.float32))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """One batch that holds the rows of `parts`, in order."""
        if len(parts) == 1:
            return parts[0]
        sensors = zip(*(part.observations for part in parts), strict=True)
        columns = {name: np.concatenate([getattr(part, name) for part in parts]) for name in _PLAIN_COLUMNS}
        return cls(observations=[np.concatenate(sensor) for sensor in sensors], **columns)

    def take(self, rows: Array) -> Self:
        """The rows picked by an index or boolean array."""
        columns = {name: getattr(self, name)[rows] for name in _PLAIN_COLUMNS}
        return type(self)(observations=[sensor[rows] for sensor in self.observations], **columns)


_PLAIN_COLUMNS = ("agent", "reward", "ending", "masks", "team", "group", "group_reward")


class HeadOutputs(NamedTuple):
    """The distribution of N agents' actions, as arrays. A model without continuous actions has A = 0."""

    mean: Array  # [N, A] of the Gaussian, before a sample is scaled or squashed for the game
    std: Array  # [N, A]
    squashed: bool  # whether the game gets tanh of a sample
    probabilities: list[Array]  # [N, K] for each branch


class Actions(NamedTuple):
    """One row for each deciding row of a `Steps`, in the same order."""

    continuous: Array  # [D, continuous size] float32, within [-1, 1]
    discrete: Array  # [D, branches] int64


class Aggregation(IntEnum):
    """How the values of a statistic combine in a summary. The numbers are Unity's."""

    AVERAGE = 0
    MOST_RECENT = 1
    SUM = 2
    HISTOGRAM = 3


class Stat(NamedTuple):
    """A figure that the game records for summaries and curricula."""

    key: str
    value: float
    aggregation: Aggregation = Aggregation.AVERAGE
    behavior: str | None = None  # None for every behavior
    agent: int | None = None  # the agent whose episode it describes, which ends in the same report


@dataclass(slots=True)
class Report:
    """Everything that a game, or the ready games of a pool, said in one exchange."""

    steps: dict[str, Steps]  # by behavior name, teams together; no entry is empty
    stats: list[Stat] = field(default_factory=list)
    restarted: tuple[int, ...] = ()  # games whose earlier agents are gone without an ending
    dropped: dict[str, list[int]] = field(default_factory=dict)  # by behavior, agents that go so after this
    under_way: bool = False  # A reset's episodes have begun unseen, as in Godot. No score counts them.
