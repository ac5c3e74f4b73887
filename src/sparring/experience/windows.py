"""Minibatches as index matrices into the table. `W` counts windows and `L` steps a window.

A window is up to `L` consecutive transitions of one episode, padded at its end with -1. Without memory, `L` is 1.
"""

import numpy as np
import torch
from torch import Tensor

from sparring import ram
from sparring.experience.groups import GroupBatch, Groups
from sparring.experience.table import Experience
from sparring.ops.compiled import kernel
from sparring.steps import DECIDING, Array

_LARGE = 100_000_000  # bytes of row numbers, from which it is worth asking whether they fit


def cut_windows(successor: Array, length: int) -> Array:
    """[W, L] windows that hold every transition once."""
    window, place, count = _place_rows(successor, length)
    # How many there are depends on the episodes' lengths, so this cannot be checked at the start.
    if (size := 2 * 8 * count * length) > _LARGE:  # They are copied into minibatches.
        ram.require(size, f"{count:,} sequences of {length:,} steps", "Lower sequence_length.")
    return _fill_windows(successor, window, place, count, length)


@kernel
def _place_rows(successor: Array, length: int) -> tuple[Array, Array, int]:
    """[N] each transition's window, [N] its place there, and the number of windows."""
    window = np.full(len(successor), -1)
    place = np.zeros(len(successor), np.int64)
    count = 0
    for row in range(len(successor)):
        if successor[row] < 0:
            continue
        if window[row] < 0:
            window[row] = count
            count += 1
        if place[row] + 1 < length:
            window[successor[row]], place[successor[row]] = window[row], place[row] + 1
    return window, place, count


@kernel
def _fill_windows(successor: Array, window: Array, place: Array, count: int, length: int) -> Array:
    windows = np.full((count, length), -1)
    for row in range(len(successor)):
        if successor[row] >= 0:
            windows[window[row], place[row]] = row
    return windows


def settled_steps(experience: Experience, length: int) -> int:
    """How many transitions lie in windows that can grow no more, being full or at an episode's end."""
    windows = cut_windows(experience.successor, length)
    filled = (windows >= 0).sum(axis=1)
    after = experience.successor[windows.max(axis=1)]
    return int(filled[(filled == length) | (experience.ending[after] != DECIDING)].sum())


def shuffled_minibatches(
    windows: Array, batch_size: int, epochs: int, rng: np.random.Generator, together: Array | None = None
) -> Array:
    """[minibatches, W, L] for several passes. Each pass is shuffled anew and drops its remainder.

    A minibatch has room for `batch_size` steps, but takes at least one window and at most all.
    Windows that have the same number in the [W] `together` stay side by side.
    """
    count, length = windows.shape
    if (size := epochs * windows.nbytes) > _LARGE:
        ram.require(size, f"The order of {epochs:,} epochs", "Lower num_epoch or sequence_length.")
    each = min(max(batch_size // length, 1), count)
    if together is None:
        passes = [rng.permutation(count) for _ in range(epochs)]
    else:
        passes = [rng.permutation(together.max() + 1)[together].argsort(kind="stable") for _ in range(epochs)]
    order = [shuffled[: count - count % each] for shuffled in passes]
    return windows[np.concatenate(order)].reshape(-1, each, length)


class Minibatch:
    """Reads the real steps of [W, L] windows out of columns, as tensors. Padding never leaves this class."""

    def __init__(self, windows: Array, device: torch.device) -> None:
        filled = windows >= 0
        self.rows = windows[filled]
        self._first_rows = windows[:, 0]
        self._device = device
        self.filled = self.tensor(filled[:, : filled.sum(axis=1).max()])  # [W, longest window]

    def steps(self, column: Array) -> Tensor:
        """[N, ...] the column at each step, window after window."""
        return self.tensor(column[self.rows])

    def starts(self, column: Array) -> Tensor:
        """[W, ...] the column at each window's first step."""
        return self.tensor(column[self._first_rows])

    def groups(self, groups: Groups) -> tuple["Minibatch", Tensor, Tensor, Tensor]:
        """The steps' `GroupBatch`, with its rows as a minibatch."""
        rows, *places = GroupBatch.of(groups, self.rows)
        members, lineup, own = map(self.tensor, places)
        return Minibatch(rows[:, None], self._device), members, lineup, own

    def tensor(self, values: Array) -> Tensor:
        """The values on this minibatch's device."""
        # CUDA has taken its copy of ordinary memory by the time the call returns, so there is no need to wait.
        return torch.from_numpy(values).to(self._device, non_blocking=self._device.type == "cuda")
