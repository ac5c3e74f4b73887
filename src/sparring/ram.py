"""How much memory this process may use, and the refusal of what needs more. Sizes are bytes."""

import gc
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

import psutil

from sparring.errors import ConfigError, SparringError

GAME_PROCESS = 50_000_000  # A game's size is unknown until it runs, so it is taken to be this small.

_ROOT = Path("/")
# By the controller that /proc/self/cgroup names: none in version 2.
_CGROUP_FILES = {
    "": ("sys/fs/cgroup", "memory.max"),
    "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes"),
}
_TELLING_GROWTH = 200_000_000  # Less may be a cache that is filled once.
# On the CPU, PyTorch has no type of its own for this. The wording differs with the system.
_TORCH_WORDINGS = ("can't allocate memory", "not enough memory", "out of memory", "bad_alloc")

Item = TypeVar("Item")


class Limit(NamedTuple):
    size: int
    source: str

    def __str__(self) -> str:
        return f"{self.source} {gigabytes(self.size)} of memory"


def limit() -> Limit:
    """The least of the machine's memory, a container's limit and `ulimit -v`. Swap does not count."""
    return min([reservable(), *(Limit(size, "this container may use") for size in _cgroup_limits())])


def reservable() -> Limit:
    """The limit on what is allocated but not yet written to, which a container does not count."""
    limits = [Limit(psutil.virtual_memory().total, "this machine has")]
    if sys.platform == "linux" and (size := psutil.Process().rlimit(psutil.RLIMIT_AS)[0]) > 0:
        limits.append(Limit(size, "ulimit -v allows"))
    return min(limits)


def free() -> int:
    """About how much more this process could take now."""
    return max(min(psutil.virtual_memory().available, limit().size - _used()), 0)


def gigabytes(size: int) -> str:
    return f"{size / 1e9:,.2f} GB"


def require(size: int, what: str, remedy: str) -> None:
    """Refuse `what` if it cannot fit. `size` should err on the low side."""
    if size > (most := limit()).size:
        raise ConfigError(f"{what} would take {gigabytes(size)} or more, but {most}. {remedy}")


def while_there_is_room(items: Iterable[Item], count: int, what: str, remedy: str) -> Iterator[Item]:
    """For a loop that builds something of unknown size from each item: refuses once `count` clearly cannot fit."""
    before = 0
    for built, item in enumerate(items):
        if built == 1:  # The first also pays for imports.
            before = _used()
        elif built.bit_count() == 1 and (growth := _used() - before) > _TELLING_GROWTH:
            require(growth // (built - 1) * count, what, remedy)
        yield item


def is_shortage(error: BaseException) -> bool:
    """Whether an allocation failed, in Python, NumPy or PyTorch."""
    in_torch = isinstance(error, RuntimeError) and any(each in str(error) for each in _TORCH_WORDINGS)
    return in_torch or isinstance(error, MemoryError)


def first_line(shortage: BaseException) -> str:
    """The first line of a failed allocation's message, in which NumPy and PyTorch say how much was asked for."""
    return str(shortage).partition("\n")[0].rstrip(".") or "an allocation failed"


@contextmanager
def explaining_shortage() -> Iterator[None]:
    """Turn a failed allocation into an error that says what to lower."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not is_shortage(error):
            raise
        raise SparringError(
            f"Memory ran out: {first_line(error)}. In all, {limit()}. Lower buffer_size, batch_size, sequence_length, "
            "hidden_units or --num-envs. A run that was under way goes on with --resume."
        ) from error


def _used() -> int:
    return psutil.Process().memory_info().rss


def _cgroup_limits() -> list[int]:
    """Those of this process's control groups and their parents. A container often sees only its own, as the root."""
    limits = []
    with suppress(OSError):  # Only Linux has them.
        for line in (_ROOT / "proc/self/cgroup").read_text("utf-8", "surrogateescape").splitlines():
            _, controllers, path = line.split(":", 2)
            for controller in _CGROUP_FILES.keys() & controllers.split(","):
                (mount, name), group = _CGROUP_FILES[controller], Path(path.lstrip("/"))
                for folder in (group, *group.parents):
                    with suppress(OSError, ValueError):  # It is not there, or says "max".
                        limits.append(int((_ROOT / mount / folder / name).read_bytes()))
    return limits


@contextmanager
def without_collections() -> Iterator[None]:
    """For large imports. All that they make is kept, and searching it for garbage would take a third of their time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
