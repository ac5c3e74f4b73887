"""Groups of agents, as index matrices into the table. `N` counts rows, `K` lineups and `G` members.

A *lineup* is a group as it stands in one exchange: each member at its latest row. Those that decide see
the living members. Those that end see each other, and the members that live on. An agent without a group
is a group of one. Nothing here depends on the order of the records within an exchange.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from sparring.experience.table import Carryover, Experience
from sparring.steps import DECIDING, TERMINATED, Array


class Groups(NamedTuple):
    """Who stands beside each row, and what becomes of its group."""

    lineup: Array  # [N] the lineup that a row belongs to
    members: Array  # [K, G] rows, then -1
    outcome: Array  # [N] where a transition's future is read: its successor, or a survivor's row if it left
    score: Array  # [N] the members' rewards and the group's, from a transition to its outcome


class GroupBatch(NamedTuple):
    """The groups of R rows, renumbered so that each of their U members is encoded once."""

    rows: Array  # [U] of the table
    members: Array  # [lineups, G] places among those, then -1
    lineup: Array  # [R] each row's line of `members`
    own: Array  # [R] each row's own place

    @classmethod
    def of(cls, groups: Groups, rows: Array) -> Self:
        """The part of `groups` that these rows of the table need."""
        lineups, lineup = np.unique(groups.lineup[rows], return_inverse=True)
        present = groups.members[lineups]
        needed = np.unique(present[present >= 0])
        members = np.where(present >= 0, np.searchsorted(needed, present), -1)
        return cls(needed, members, lineup, np.searchsorted(needed, rows))


class GroupTracker:
    """Finds the groups in each of a behavior's drained tables."""

    def __init__(self) -> None:
        self._earned = Carryover()  # by an agent's groupmates since its open row

    def groups(self, table: Experience) -> Groups:
        """Read the behavior's next table."""
        # The rows carried over have lost their earlier groupmates, and count as one exchange: time 0.
        carried = np.arange(len(table)) < self._earned.count(table)
        time = np.where(carried, 0, table.exchange + 1)
        timeline = _Timeline.of(table, time)
        lineup, members = _lineups(table, timeline)
        outcome = _outcomes(table, time, lineup, members)

        # A reward on a first decision belongs to no action, and one on a carried row has been paid.
        earned = np.bincount(timeline.event, np.where(carried | (table.age == 0), 0.0, table.reward)).cumsum()
        until = timeline.first_event_from(np.where(outcome >= 0, time[outcome] + 1, timeline.span)) - 1
        score = earned[until] - earned[timeline.event]
        score[carried] += self._earned.recall(table, carried)
        still_open = table.open_rows()
        self._earned.keep(table, table.agent[still_open].tolist(), score[still_open].tolist())
        # An action that is answered within its own exchange has no time to share in anything.
        score = np.where(until == timeline.event, table.reward[outcome], score)
        return Groups(lineup, members, outcome, (score + table.group_reward[outcome]).astype(np.float32))

    def state_dict(self) -> dict[str, Any]:
        return self._earned.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._earned.load_state_dict(state)


class _Timeline(NamedTuple):
    """An *event* is an exchange in which a group reported. Events are numbered by group, then by time."""

    span: int  # above every time
    origin: Array  # [N] the key of each row's group at time 0
    keys: Array  # [events] origin + time, ascending
    event: Array  # [N]
    last_event: Array  # [N] the last at which the row is its agent's latest

    @classmethod
    def of(cls, table: Experience, time: Array) -> "_Timeline":
        span = int(time.max()) + 1
        groups, agents = (np.unique(column, return_inverse=True)[1] for column in (table.group, table.agent))
        origin = np.where(table.group != 0, groups, len(table) + agents) * span
        keys, event = np.unique(origin + time, return_inverse=True)
        replaced = np.searchsorted(keys, origin + np.where(table.successor >= 0, time[table.successor], span))
        return cls(
            span,
            origin,
            keys,
            event,
            np.where(table.ending == DECIDING, np.maximum(replaced - 1, event), event),
        )

    def first_event_from(self, time: Array) -> Array:
        """[N] the first event of each row's group at its `time` or later; one past the last if there is none."""
        return np.searchsorted(self.keys, self.origin + time)


def _lineups(table: Experience, timeline: _Timeline) -> tuple[Array, Array]:
    """Each event has two lineups at most: number `2 * event` for its decisions, and the next for its endings."""
    lasts = timeline.last_event - timeline.event + 1
    row = np.repeat(np.arange(len(table)), lasts)
    event = timeline.event[row] + _count_within(lasts)
    living = table.ending[row] == DECIDING
    newborn = living & (table.age[row] == 0) & (event == timeline.event[row])
    replaced = (table.successor[row] >= 0) & (timeline.event[table.successor[row]] == event)
    witness = ~newborn & ~replaced
    row, number = (
        np.concatenate([row[living], row[witness]]),
        np.concatenate([2 * event[living], 2 * event[witness] + 1]),
    )

    numbers, lineup = np.unique(2 * timeline.event + (table.ending != DECIDING), return_inverse=True)
    used = np.isin(number, numbers)
    row, of = row[used], np.searchsorted(numbers, number[used])
    order, sizes = np.lexsort((table.agent[row], of)), np.bincount(of)
    members = np.full((len(numbers), sizes.max()), -1)
    members[of[order], _count_within(sizes)] = row[order]
    return lineup, members


def _outcomes(table: Experience, time: Array, lineup: Array, members: Array) -> Array:
    """Credit after death: a member that leaves shares the fate of the group, as its survivors next report it.

    That is a survivor's next decision, or else the last of their endings. If the table stops before either,
    the outcome is the member's own ending, whose lineup the critic then judges.
    """
    (gone,) = (table.ending == TERMINATED).nonzero()
    mates = members[lineup[gone]]  # [endings, G]
    survives = (mates >= 0) & (table.ending[mates] == DECIDING)
    reports = np.where(time[mates] == time[gone, None], mates, table.successor[mates])
    known = survives & (reports >= 0)
    decides = known & (table.ending[reports] == DECIDING)
    all_ended = survives.any(axis=1) & (known == survives).all(axis=1)
    each = np.arange(len(gone))
    first_decision = reports[each, np.where(decides, time[reports], np.inf).argmin(axis=1)]
    last_ending = reports[each, np.where(known, time[reports], -1).argmax(axis=1)]
    outcome_of = np.arange(len(table))
    outcome_of[gone] = np.select([decides.any(axis=1), all_ended], [first_decision, last_ending], gone)
    return np.where(table.successor >= 0, outcome_of[table.successor], -1)


def is_over(table: Experience, groups: Groups) -> Array:
    """[N] whether nothing follows a row: it is a true ending, and no member of its group lives on."""
    living = (groups.members >= 0) & (table.ending[groups.members] == DECIDING)
    return (table.ending == TERMINATED) & ~living.any(axis=1)[groups.lineup]


def _count_within(sizes: Array) -> Array:
    """0 to `size - 1` for each of the sizes, joined."""
    return np.arange(sizes.sum()) - np.repeat(sizes.cumsum() - sizes, sizes)
