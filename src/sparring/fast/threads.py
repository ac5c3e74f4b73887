"""Keeping the trainer's threads from fighting the game for cores, and using all cores while the game waits."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Self, TypeVar

import scipy.linalg.cython_blas  # noqa: F401  # The kernels' BLAS can only be limited once it is loaded.
import torch
from threadpoolctl import threadpool_limits

_Task = TypeVar("_Task")
_Result = TypeVar("_Result")
_MOST_TORCH_THREADS = 4
_MOST_THREADS = 8


@contextmanager
def modest_threads() -> Iterator[None]:
    """One BLAS thread, since idle ones spin, and half the cores for PyTorch. Restored on exit."""
    before = torch.get_num_threads()
    torch.set_num_threads(max(1, min((os.cpu_count() or 1) // 2, before, _MOST_TORCH_THREADS)))
    try:
        with threadpool_limits(1, user_api="blas"):
            yield
    finally:
        torch.set_num_threads(before)


def useful_threads(*, with_pytorch: bool) -> int:
    """How many tasks to run at once while the game waits. A call of PyTorch's may take several cores itself."""
    return max(
        1, min((os.cpu_count() or 1) // (torch.get_num_threads() if with_pytorch else 1), _MOST_THREADS)
    )


class Crew:
    """Runs tasks on several threads, of which the caller's is one. Use it in a `with`."""

    def __init__(self, threads: int) -> None:
        self._helpers = ThreadPoolExecutor(threads - 1) if threads > 1 else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._helpers is not None:
            self._helpers.shutdown(cancel_futures=True)

    def map(self, work: Callable[[_Task], _Result], tasks: Sequence[_Task]) -> list[_Result]:
        """The results in order. The caller takes tasks from the end, so it never waits for a helper to wake."""
        if self._helpers is None:
            return [work(task) for task in tasks]
        futures = [self._helpers.submit(work, task) for task in tasks[:-1]]
        done = {len(futures): work(tasks[-1])}
        for index in reversed(range(len(futures))):
            if futures[index].cancel():
                done[index] = work(tasks[index])
        return [done[index] if index in done else futures[index].result() for index in range(len(tasks))]
