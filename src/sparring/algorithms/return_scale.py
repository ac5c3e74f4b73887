"""The discount and the unit of value, both taken from the episodes that are played."""

import logging
from typing import Any

from torch import nn

from sparring.experience.table import Carryover, Experience
from sparring.steps import TERMINATED, TRUNCATED, Array

logger = logging.getLogger(__name__)

_HORIZONS_AN_EPISODE = 5
_LEAST_DISCOUNT = 0.95
_LEAST_SHARE_OF_LONGEST = 0.8  # episode, for a time limit. In decisions, a limit in seconds varies.
_HEADROOM = 1.2  # for returns above any that has been seen
_LEAST_UNIT = 1e-8
_SAVED = (
    "time_limit",
    "largest_return",
    "terminations",
    "payments",
    "charges",
    "longest_episode",
    "rewards",
)  # keys in checkpoints
_WORTH_A_LINE = 0.002  # of change in the discount


class ReturnScale(nn.Module):
    """Follows how episodes end, and the largest discounted return. It is a module so that it is saved."""

    def __init__(self, greatest_discount: float) -> None:
        super().__init__()
        self._greatest_discount = greatest_discount
        self.time_limit, self.largest_return = 0, 0.0  # 0 until an episode has reached a limit
        self.terminations = 0  # episodes that have ended by themselves
        self.payments = self.charges = 0  # rewards above 0, and below
        self.steps_without_find = 0  # since the last payment or termination
        self.longest_episode = 0  # in steps, be it still under way
        self.rewards: list[float] = []  # two different ones, once there have been two
        self.running_returns = Carryover()  # of the episodes under way

    @property
    def discount(self) -> float:
        """Looks ahead by a fifth of the time limit (Hansen et al., 2024).

        Only a time limit counts. Going by how long an agent survives would make one that falls early too
        short-sighted to learn better.
        """
        fitting = 1 - _HORIZONS_AN_EPISODE / self.time_limit if self.time_limit else 1.0
        return min(max(fitting, _LEAST_DISCOUNT), self._greatest_discount)

    @property
    def unit(self) -> float:
        """Returns that are divided by this lie between -1 and 1."""
        return max(_HEADROOM * self.largest_return, _LEAST_UNIT)

    @property
    def finds(self) -> int:
        """How often the game has paid, or ended by itself."""
        return self.terminations + self.payments

    @property
    def is_race(self) -> bool:
        """Whether the game only charges, and along the way, so that its point is to reach an ending cheaply."""
        return not self.payments and 0 < 2 * self.terminations < self.charges

    def observe(self, table: Experience, rewards: Array) -> None:
        """Take in the [transitions] rewards of a table. Tables must come in order."""
        # Discounted into the past, which needs no future and has the same size as a return.
        carried = self.running_returns.count(table)
        running = self.running_returns.recall(table, slice(carried))
        running += [0.0] * (len(table) - len(running))
        discount, rows = self.discount, table.transitions()
        for row, after, reward in zip(rows, table.successor[rows], rewards.tolist(), strict=True):
            running[after] = discount * running[row] + reward
        waiting = table.open_rows()
        self.running_returns.keep(table, table.agent[waiting].tolist(), [running[row] for row in waiting])
        self.largest_return = max(self.largest_return, *map(abs, running))
        finds = self.finds
        self.terminations += int((table.ending == TERMINATED).sum())
        self.payments += int((rewards > 0).sum())
        self.steps_without_find = 0 if self.finds > finds else self.steps_without_find + len(rewards)
        self.charges += int((rewards < 0).sum())
        self.longest_episode = int(table.age.max(initial=self.longest_episode))
        if len(self.rewards) < 2:
            self.rewards = sorted({*self.rewards, *rewards.tolist()})[:2]
        # A restart or a reset cuts episodes off too. Their rows were mostly carried over, and others outlive them.
        cut_off = int(table.age[carried:][table.ending[carried:] == TRUNCATED].max(initial=self.time_limit))
        self.time_limit = cut_off if cut_off >= _LEAST_SHARE_OF_LONGEST * self.longest_episode else 0
        if self.time_limit and abs(self.discount - discount) >= _WORTH_A_LINE:
            logger.info(
                "Episodes are cut off after %d steps, so the discount is %.3f.", cut_off, self.discount
            )

    def get_extra_state(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _SAVED}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        for name in _SAVED:
            setattr(self, name, state[name])
