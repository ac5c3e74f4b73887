"""Who is alive, and how each episode is going."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from sparring.ops.compiled import kernel
from sparring.steps import DECIDING, GAME_SHIFT, Array, Steps

# One record a living agent. An age of 0 marks a free slot.
_LIFE = np.dtype(
    [
        ("age", np.int64),  # decisions so far in this episode
        ("birth", np.int64),  # how many episodes began before this one
        ("last_row", np.int64),  # where its latest decision is in the table
        ("group", np.int64),
        ("reward", np.float64),
        ("group_reward", np.float64),
    ]
)


Agents = list[int] | int | None  # some by id, all of one game, or all


class Arrivals(NamedTuple):
    """Where the N rows of one batch stand in their agents' lives."""

    steps: Steps  # without the endings of agents that never acted
    slot: Array  # [N] index of the agent's state, below `Roster.capacity`
    life: Array  # [N] the `_LIFE` record after the row's reward and before its decision; `last_row` is -1 at birth


class Episodes(NamedTuple):
    """E episodes that have just ended."""

    returns: Array  # [E] sum of individual rewards
    group_returns: Array  # [E]
    lengths: Array  # [E] decisions
    births: Array  # [E] how many episodes began before each
    steps: Steps  # the batch that ended them
    rows: Array  # [E] where their endings are in it

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """All of them, to be sent to another process: `steps` holds just their endings, without observations."""
        endings = Steps.join([replace(part.steps, observations=[]).take(part.rows) for part in parts])
        returns, group_returns, lengths, births = map(
            np.concatenate, zip(*(part[:4] for part in parts), strict=True)
        )
        return cls(returns, group_returns, lengths, births, endings, np.arange(len(endings)))


class Roster:
    """Gives each living agent a slot, and frees it when its episode ends."""

    def __init__(self) -> None:
        self._slots: dict[int, int] = {}
        self._free: list[int] = []
        self._lives = np.zeros(0, _LIFE)
        self._births = self._births_before_batch = 0

    @property
    def capacity(self) -> int:
        """How many slots there are, free ones included."""
        return len(self._lives)

    @property
    def living(self) -> int:
        """How many agents are in an episode."""
        return len(self._slots)

    def admit(self, steps: Steps, first_row: int) -> tuple[Arrivals, Episodes | None]:
        """Apply a batch in order. Its rows will be the table's from `first_row` on."""
        agents = steps.agent.tolist()
        known = self._slots
        slot = np.array([known[agent] if agent in known else self._assign(agent) for agent in agents])
        life = np.empty(len(agents), _LIFE)
        self._births_before_batch = self._births
        records = steps.ending, steps.group, steps.reward, steps.group_reward
        self._births, endings = _advance(self._lives, slot, *records, first_row, self._births, life)
        if not endings:
            return Arrivals(steps, slot, life), None
        (ended,) = steps.ending.nonzero()
        for agent in {agents[index] for index in ended.tolist()}:
            if not self._lives["age"][known[agent]]:
                self._free.append(known.pop(agent))
        finished = ended[life["age"][ended] > 0]
        episodes = _episodes(life.take(finished), steps, finished)
        if len(finished) < endings:
            kept = (life["age"] > 0) | (steps.ending == DECIDING)
            steps, slot, life = steps.take(kept), slot[kept], life[kept]
        return Arrivals(steps, slot, life), episodes

    def forget(self, agents: Agents) -> Array:
        """Drop agents that will send no ending, as after a reset or a restart. Returns their last rows."""
        if isinstance(agents, list):
            gone = [agent for agent in dict.fromkeys(agents) if agent in self._slots]
        else:
            gone = [agent for agent in self._slots if agents in (None, agent >> GAME_SHIFT)]
        slots = [self._slots.pop(agent) for agent in gone]
        self._lives["age"][slots] = 0
        self._free += slots
        return self._lives["last_row"][slots]

    def renumber_open_rows(self) -> Array:
        """Return the rows that still wait for an outcome. From now on they count as rows 0, 1, 2 and so on."""
        last_row, (living,) = self._lives["last_row"], self._lives["age"].nonzero()
        rows = last_row[living]
        order = rows.argsort()
        last_row[living[order]] = np.arange(len(living))
        return rows[order]

    def groups_in_play(self) -> Array:
        """The groups in which some member has lived through the last batch."""
        lives = self._lives
        return lives["group"][
            (lives["age"] > 0) & (lives["birth"] < self._births_before_batch) & (lives["group"] != 0)
        ]

    def oldest_age(self) -> int:
        """The most decisions that a living agent has made in its episode."""
        return int(self._lives["age"].max(initial=0))

    def goes_past(self, limit: int, steps: Steps) -> bool:
        """Whether a batch asks an agent for more than `limit` decisions in one episode. 0 is no limit."""
        if not 0 < limit <= self.oldest_age():
            return False
        going_on = set(steps.agent.tolist()) - set(steps.agent[steps.ending != DECIDING].tolist())
        return any(self._lives["age"][self._slots[agent]] >= limit for agent in going_on & self._slots.keys())

    def state_dict(self) -> dict[str, Any]:
        return {
            "slots": self._slots,
            "free": self._free,
            "lives": self._lives,
            "births": self._births,
            "births_before_batch": self._births_before_batch,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._slots, self._free = dict(state["slots"]), list(state["free"])
        self._lives = np.array(state["lives"], _LIFE)
        self._births, self._births_before_batch = state["births"], state["births_before_batch"]

    def _assign(self, agent: int) -> int:
        if not self._free:
            size = len(self._lives)
            self._lives = np.concatenate([self._lives, np.zeros(max(size, 16), _LIFE)])
            self._free = list(reversed(range(size, len(self._lives))))
        self._slots[agent] = self._free.pop()
        return self._slots[agent]


def _episodes(life: Array, steps: Steps, rows: Array) -> Episodes | None:
    if not len(life):
        return None
    return Episodes(life["reward"], life["group_reward"], life["age"], life["birth"], steps, rows)


@kernel
def _advance(
    lives: Array,
    slot: Array,
    ending: Array,
    group: Array,
    reward: Array,
    group_reward: Array,
    row: int,
    births: int,
    arrivals: Array,
) -> tuple[int, int]:
    """Update `lives` and fill `arrivals`. Returns the new count of births, and the batch's of endings."""
    endings = 0
    for index in range(len(slot)):
        life = lives[slot[index]]
        if life["age"]:
            life["reward"] += reward[index]
            life["group_reward"] += group_reward[index]
        else:  # A reward that comes before any action belongs to none.
            life["birth"], life["last_row"], life["reward"], life["group_reward"] = births, -1, 0.0, 0.0
        arrivals[index] = life
        if ending[index] == DECIDING:
            births += life["age"] == 0
            life["age"] += 1
            life["last_row"], life["group"] = row, group[index]
            row += 1
        else:
            row += life["age"] > 0
            life["age"] = 0
            endings += 1
    return births, endings
