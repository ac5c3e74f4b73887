"""Running a critic over a whole table."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from sparring.experience.table import Experience
from sparring.fast.choose import choose_crew
from sparring.nets.inputs import rows_at_once
from sparring.nets.memory import Memory
from sparring.nets.policy import Policy
from sparring.steps import Array

_ROUND_SIZE = 16


def over_rows(
    encode: Callable[[list[Tensor]], Tensor], policy: Policy, observations: Sequence[Array | Tensor]
) -> Tensor:
    """[N, width] the result of `encode` for every row, on the inputs as the policy scales them."""
    device = next(policy.parameters()).device

    def encode_rows(rows: slice) -> Tensor:
        return encode(
            policy.inputs([torch.as_tensor(sensor[rows], device=device) for sensor in observations])
        )

    return in_parts(encode_rows, len(observations[0]), rows_at_once(observations), policy)


def in_parts(work: Callable[[slice], Tensor], rows: int, most: int, policy: Policy) -> Tensor:
    """Join the results of `work` on parts of at `most` rows, which may run side by side. No gradient is kept."""
    count = -(-rows // most)
    if count > 1:
        count += count % 2  # so that two cores finish together
    # oneDNN builds and keeps a kernel for each shape. So sizes are round, and the last part overlaps to match.
    size = min(-(-rows // (count * _ROUND_SIZE)) * _ROUND_SIZE, most, rows)
    parts = [slice(start, start + size) for start in (*range(0, rows - size, size), rows - size)]
    with choose_crew(policy) as crew:
        *earlier, last = crew.map(torch.no_grad()(work), parts)
    return torch.cat([*earlier, last[-rows % size :]])


class CriticMemory:
    """A critic's memory, per agent. A critic does not act, so its memory is worked out when a table is valued."""

    def __init__(self, memory: Memory | None) -> None:
        self._memory = memory
        self._at_open_rows: dict[int, Array] = {}

    def follow(self, features: Tensor, experience: Experience) -> tuple[Tensor, Array]:
        """Pass [N, width] features through the memory. Returns its outputs and its [N, M] state before each row.

        Tables must come in order: an open row reappears in the next one, and continues from its state here.
        """
        if self._memory is None:
            return features, experience.memory
        first = experience.first_rows()
        start = np.zeros((len(first), self._memory.size), np.float32)
        for index in np.flatnonzero(experience.age[first] > 0):
            start[index] = self._at_open_rows.get(int(experience.agent[first[index]]), 0)
        links = (torch.from_numpy(part).to(features.device) for part in (experience.successor, first, start))
        outputs, states = self._memory.along_chains(features, *links)
        before = states.numpy(force=True)
        still_open = experience.open_rows()
        self._at_open_rows = dict(zip(experience.agent[still_open].tolist(), before[still_open], strict=True))
        return outputs, before
