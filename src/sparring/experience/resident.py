"""A table's columns on the device that learns, each uploaded once."""

import weakref

import torch
from torch import Tensor

from sparring.experience.table import Experience
from sparring.steps import Array


class Resident:
    """Keeps a buffer for each column's name, because a CUDA graph goes on reading the addresses it was made with."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.moves = 0  # how often a buffer has had to be replaced
        self._held: dict[str, tuple[weakref.ref[Array], Tensor]] = {}

    def hold(self, name: str, column: Array) -> Tensor:
        """The buffer, which starts with the column and may be longer. A column must not change once it is held."""
        source, buffer = self._held.get(name, (None, None))
        values = torch.from_numpy(column)
        if buffer is None or len(buffer) < len(column):
            buffer = values.new_zeros((len(column) * 5 // 4, *column.shape[1:]), device=self.device)
            self.moves += 1
        if source is None or source() is not column:
            buffer[: len(column)].copy_(values)
        self._held[name] = weakref.ref(column), buffer
        return buffer

    def observations(self, table: Experience) -> list[Tensor]:
        """One [N, *shape] tensor a sensor. On the CPU they are the table's own memory."""
        if self.device.type == "cpu":
            return [torch.from_numpy(sensor) for sensor in table.observations]
        sensors = enumerate(table.observations)
        return [self.hold(f"observations {index}", sensor)[: len(table)] for index, sensor in sensors]
