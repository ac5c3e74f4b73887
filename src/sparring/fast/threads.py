"""Keeping the trainer's threads from fighting the game for cores."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import scipy.linalg.cython_blas  # noqa: F401  # The kernels' BLAS can only be limited once it is loaded.
import torch
from threadpoolctl import threadpool_limits

_MOST_TORCH_THREADS = 4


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
