"""A small process that kills the trainer's players and workers once the trainer is gone, however it went.

It reads process ids from a pipe, which the operating system closes even after `kill -9`. This file is its
script, so it imports nothing of Sparring.
"""

import signal
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache

import psutil

_GRACE_SECONDS = 2  # A child that is not stuck notices the trainer's end and closes properly meanwhile.


def end_with_us(pid: int | None) -> None:
    """See to it that a child process, and whatever it starts, does not outlive this process."""
    pipe = _watchdog().stdin
    assert pipe is not None and pid is not None
    with suppress(OSError):  # Somebody has killed the watchdog, which is no reason to stop training.
        pipe.write(b"%d\n" % pid)


def ignore_interrupt_keys() -> None:
    """For a worker: Ctrl-C, and Ctrl-Break on Windows, are meant for the trainer, which may still need the game."""
    for number in (signal.SIGINT, getattr(signal, "SIGBREAK", signal.SIGINT)):
        signal.signal(number, signal.SIG_IGN)


def kill_with_descendants(pid: int) -> None:
    """For Windows, where a process group cannot be killed. Returns once their files and ports are free."""
    with suppress(psutil.Error):
        psutil.wait_procs(_kill([psutil.Process(pid)]), _GRACE_SECONDS)


@cache
def _watchdog() -> "subprocess.Popen[bytes]":
    """Detached from the terminal, so that neither Ctrl-C nor closing the terminal reaches it."""
    return subprocess.Popen(
        [sys.executable, "-P", __file__],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        # On Windows, a hidden console of its own. With none at all, a virtual environment's Python opens one.
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )


def _watch(pids: Iterable[str]) -> None:
    watched: list[psutil.Process] = []  # Unlike an id, these never come to mean a later process.
    for pid in pids:
        watched = [process for process in watched if process.is_running()]
        with suppress(psutil.Error):
            watched.append(psutil.Process(int(pid)))
    # Descendants are listed first, because those of a process that has exited can no longer be found.
    _, stuck = psutil.wait_procs(_with_descendants(watched), _GRACE_SECONDS)
    _kill(stuck)


def _kill(processes: Iterable[psutil.Process]) -> set[psutil.Process]:
    family = _with_descendants(processes)
    for process in family:
        with suppress(psutil.Error):
            process.kill()
    return family


def _with_descendants(processes: Iterable[psutil.Process]) -> set[psutil.Process]:
    family: set[psutil.Process] = set()
    for process in processes:
        with suppress(psutil.Error):
            family.update([process, *process.children(recursive=True)])
    return family


if __name__ == "__main__":
    _watch(sys.stdin)
