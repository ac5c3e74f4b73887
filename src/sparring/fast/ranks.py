"""The collectives by which several processes share gradient steps. Rank 0 leads, and the others follow."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from sparring.errors import SparringError


class LostContact(SparringError):
    """Another rank has gone, or has not answered in time."""


class Ranks:
    """One process's place in the default process group. Every rank must make the same calls in the same order."""

    def __init__(self, rank: int, size: int, device: torch.device) -> None:
        self.rank, self.size, self.device = rank, size, device
        # How to join in with each behavior's steps. Every rank builds its learners in the same order.
        self.routines: list[Callable[..., object]] = []
        self._turn = threading.Lock()  # With `threaded: true`, each behavior updates in a thread of its own.
        self._failure: BaseException | None = None

    @contextmanager
    def leading(self, order: object) -> Iterator[None]:
        """On rank 0: tell the others what to do, and keep them for the length of the block."""
        with self._turn:
            if self._failure is not None:  # The ranks are out of step for good.
                raise self._failure
            try:
                _collective(dist.broadcast_object_list, [order], src=0)
                yield
            except BaseException as error:
                self._failure = error
                raise

    def next_order(self) -> Any:
        """On any other rank: wait for what rank 0 gives to `leading`."""
        received = [None]
        _collective(dist.broadcast_object_list, received, src=0)
        return received[0]

    def deal(self, parts: list[Any] | None) -> Any:
        """This rank's part. Rank 0 gives one for each rank, and the others give None."""
        received = [None]
        _collective(dist.scatter_object_list, received, parts, src=0)
        return received[0]

    def spread(self, tensor: Tensor) -> None:
        """Overwrite the tensor with rank 0's."""
        _collective(dist.broadcast, tensor, src=0)

    def add_up(self, tensor: Tensor) -> None:
        """On rank 0, overwrite the tensor with the sum of all ranks'. Elsewhere it means nothing afterwards."""
        _collective(dist.reduce, tensor, dst=0)


def _collective(call: Callable[..., object], *arguments: Any, **options: Any) -> None:
    try:
        call(*arguments, **options)
    except RuntimeError as error:  # Gloo has no type of its own for this.
        raise LostContact(str(error).partition("\n")[0]) from error
