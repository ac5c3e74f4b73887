"""What a reward model reads. `N` counts transitions, `A` continuous values and `B` branches."""

from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional as F

from sparring.experience.table import Experience
from sparring.steps import TERMINATED, Array


class Transitions(NamedTuple):
    """Played or demonstrated, they look the same."""

    observations: list[Tensor]  # a sensor: [N, *shape], raw
    next_observations: list[Tensor]
    masks: Tensor  # [N, sum of branch sizes]
    continuous: Tensor  # [N, A] in the game's scale
    discrete: Tensor  # [N, B]
    terminated: Tensor  # [N] bool

    @classmethod
    def at(cls, table: Experience, rows: Array, device: torch.device) -> Self:
        """The rows' transitions, with `continuous` as the table holds it."""

        def read(column: Array, places: Array) -> Tensor:
            return torch.from_numpy(column[places]).to(device)

        after = table.successor[rows]
        return cls(
            [read(sensor, rows) for sensor in table.observations],
            [read(sensor, after) for sensor in table.observations],
            read(table.masks, rows),
            read(table.continuous, rows),
            read(table.discrete, rows),
            read(table.ending, after) == TERMINATED,
        )

    def action_vector(self, branches: tuple[int, ...]) -> Tensor:
        """[N, A + sum of branch sizes] the continuous values, then each choice one-hot."""
        choices = [F.one_hot(self.discrete[:, branch], size) for branch, size in enumerate(branches)]
        return torch.cat([self.continuous, *choices], dim=1)
