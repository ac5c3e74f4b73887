"""The discount and the unit of value, both taken from the episodes that are played."""

from typing import Any

from torch import nn

from sparring.experience.table import Carryover, Experience
from sparring.steps import Array

_HORIZONS_AN_EPISODE = 5
_LEAST_DISCOUNT = 0.95
_HEADROOM = 1.2  # for returns above any that has been seen
_LEAST_UNIT = 1e-8


class ReturnScale(nn.Module):
    """Follows the longest episode and the largest discounted return. It is a module so that it is saved."""

    def __init__(self, greatest_discount: float) -> None:
        super().__init__()
        self._greatest_discount = greatest_discount
        self.longest_episode, self.largest_return = 1, 0.0
        self.running_returns = Carryover()  # of the episodes under way

    @property
    def discount(self) -> float:
        """Looks a fifth of an episode ahead (Hansen et al., 2024), so it rises as an agent survives for longer."""
        fitting = max(1 - _HORIZONS_AN_EPISODE / self.longest_episode, _LEAST_DISCOUNT)
        return min(fitting, self._greatest_discount)

    @property
    def unit(self) -> float:
        """Returns that are divided by this lie between -1 and 1."""
        return max(_HEADROOM * self.largest_return, _LEAST_UNIT)

    def observe(self, table: Experience, rewards: Array) -> None:
        """Take in the [transitions] rewards of a table. Tables must come in order."""
        # Discounted into the past, which needs no future and has the same size as a return.
        running = self.running_returns.recall(table, slice(self.running_returns.count(table)))
        running += [0.0] * (len(table) - len(running))
        discount, rows = self.discount, table.transitions()
        for row, after, reward in zip(rows, table.successor[rows], rewards.tolist(), strict=True):
            running[after] = discount * running[row] + reward
        waiting = table.open_rows()
        self.running_returns.keep(table, table.agent[waiting].tolist(), [running[row] for row in waiting])
        self.largest_return = max(self.largest_return, *map(abs, running))
        self.longest_episode = max(self.longest_episode, int(table.age.max()))

    def get_extra_state(self) -> dict[str, Any]:
        return {"longest_episode": self.longest_episode, "largest_return": self.largest_return}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.longest_episode, self.largest_return = state["longest_episode"], state["largest_return"]
