"""Choosing a device, and sharing the processor's cores with the game."""

import logging
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Self, TypeVar

import scipy.linalg.cython_blas  # noqa: F401  # The kernels' BLAS can only be limited once it is loaded.
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from sparring.algorithms.base import Accelerator
from sparring.errors import ConfigError
from sparring.nets.body import Body
from sparring.nets.policy import Policy

logger = logging.getLogger(__name__)

_Task = TypeVar("_Task")
_Result = TypeVar("_Result")
_MOST_TORCH_THREADS = 4
_MOST_THREADS = 8
_WIDE = 256  # hidden units, from which a network with memory is worth a GPU
_INSTALL_CUDA = "Install a CUDA build of PyTorch that suits the card and its driver (docs/install.md, https://pytorch.org)"


def choose_device(policy: Policy, requested: str | None) -> torch.device:
    """Where to learn: on the device asked for. Otherwise on CUDA if it works, unless the network is small."""
    if requested is not None:
        return usable_device(requested)
    body = policy.body
    small = isinstance(body, Body) and body.is_mlp and (body.memory is None or body.stack.width < _WIDE)
    if small and _lacks_cuda_for_the_card():
        logger.info(
            "PyTorch was built without CUDA. A network this small learns on the CPU anyway. For larger ones: %s.",
            _INSTALL_CUDA,
        )
    return torch.device("cuda" if not small and _cuda_works() else "cpu")


def choose_devices(learners: int, requested: str | None) -> list[torch.device]:
    """One for each rank: GPUs in a row from the one asked for, or else the CPU for all."""
    first = usable_device(requested or ("cuda" if _cuda_works() else "cpu"))
    if first.type == "cpu":
        return [first] * learners
    if first.type != "cuda" or not torch.distributed.is_nccl_available():
        raise ConfigError(
            f"Several learners cannot share the device {first}: that takes CUDA and NCCL, which PyTorch has on "
            "Linux only. Pass --learners 1, or --torch-device cpu."
        )
    start, count = first.index or 0, torch.cuda.device_count()
    if start + learners > count:
        raise ConfigError(
            f"--learners {learners} needs the GPUs cuda:{start} to cuda:{start + learners - 1}, but PyTorch sees "
            f"{count}. Lower --learners, or check CUDA_VISIBLE_DEVICES."
        )
    return [torch.device("cuda", start + rank) for rank in range(learners)]


def usable_device(name: str) -> torch.device:
    """The named device, once it has done a sum."""
    if failure := _failure_on(name):
        remedy = _INSTALL_CUDA if name.startswith("cuda") else "Install a build of PyTorch for that device"
        raise ConfigError(
            f"PyTorch cannot use the device {name!r}: {failure}. {remedy}, or pass --torch-device cpu."
        )
    return torch.device(name)


def _failure_on(device: str) -> str | None:
    """Why a device cannot be used. A GPU that this build has no code for holds tensors, and fails at a kernel."""
    try:
        one = torch.zeros(1, 1, device=device) + 1
        (one @ one).cpu()
    except Exception as error:  # The type depends on the back end and on how PyTorch was built.
        return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
    return None


def _cuda_works() -> bool:
    """If there is an NVIDIA card that cannot be used, the log says why."""
    if torch.cuda.is_available():
        if (failure := _failure_on("cuda")) is None:
            return True
        reason = f"PyTorch sees a GPU but cannot compute on it: {failure}"
    elif _lacks_cuda_for_the_card():
        reason = f"this machine has an NVIDIA driver, but PyTorch {torch.__version__} was built without CUDA"
    else:
        return False
    logger.warning(
        "Learning on the CPU, because %s. %s. --torch-device cpu silences this.", reason, _INSTALL_CUDA
    )
    return False


def _lacks_cuda_for_the_card() -> bool:
    """PyPI's wheel for Windows has none."""
    return torch.version.cuda is None and shutil.which("nvidia-smi") is not None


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


class TaskPool:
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


class ThreadedAccelerator(Accelerator):
    """Values the parts of a table side by side, on as many `threads`."""

    def __init__(self, name: str, threads: int) -> None:
        super().__init__(name)
        self._threads = threads

    def map(self, work: Callable[[slice], Tensor], parts: Sequence[slice]) -> list[Tensor]:
        with TaskPool(self._threads) as pool:
            return pool.map(work, parts)
