"""Child processes: starting them, stopping them, and seeing to it that none outlives this process.

A watchdog process kills the children once their parent is gone, however it went. It reads their ids from
a pipe, which the operating system closes even after `kill -9`.
"""

import logging
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cache
from logging.handlers import QueueHandler
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

import cloudpickle  # type: ignore[import-untyped]
import psutil

from sparring.errors import ConfigError, GameError

_ORPHAN_SECONDS = 2  # A child that is not stuck notices its parent's end and closes properly meanwhile.
CLOSING_SECONDS = 3  # enough for a child that is not stuck to close its game
_TAIL_LINES, _TAIL_BYTES = 20, 4096
_WATCHDOG = "import sys; sys.path.append(sys.argv[1]); import sparring.processes as p; p.run_watchdog()"


class ChildProgram:
    """A running program, such as a built game. Ctrl-C in the terminal does not reach it."""

    def __init__(
        self,
        program: Path | str,
        arguments: Sequence[str] = (),
        *,
        show_output: bool = False,
        log: Path | None = None,
        working_folder: Path | None = None,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        """Start it. `log` is a file that the program writes by itself, for `output_tail` to quote."""
        self._log = log
        # A program that cannot start, as for a missing library, says so here and not in its log.
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `stop`)
        output = None if show_output else self._output
        # On Windows, a launch script in our console would die with it, and hide its game from the watchdog.
        apart = "CREATE_NEW_PROCESS_GROUP" if show_output else "CREATE_NO_WINDOW"
        try:
            self._process = subprocess.Popen(
                [program, *arguments],
                cwd=working_folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                creationflags=getattr(subprocess, apart, 0),
            )
        except OSError as error:
            self._output.close()
            remedy = "Check that it is a complete build for this operating system and processor."
            if isinstance(error, PermissionError):
                remedy = "Make it executable (chmod +x), on a drive that allows programs."
            raise GameError(f"Cannot run the player {program}: {error.strerror}. {remedy}") from error
        self.pid = self._process.pid
        _guard(self.pid)

    def exit_status(self) -> int | None:
        """None while it runs. Negative if a signal ended it."""
        return self._process.poll()

    def output_tail(self) -> str:
        """The end of its log and of its console output, as paragraphs to add to a message. Call before `stop`."""
        tails = {"its output": _tail(self._output)}
        if self._log:
            with suppress(OSError), self._log.open("rb") as log:
                tails[str(self._log)] = _tail(log)
        return "".join(f"\nThe end of {source}:\n{tail}" for source, tail in tails.items() if tail)

    def stop(self, deadline: float = 0.0) -> None:
        """Wait for it to exit until `time.monotonic()` reaches `deadline`, then kill it and all that it started."""
        try:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(max(deadline - time.monotonic(), 0))
        finally:
            if sys.platform == "win32":  # It cannot kill a process group. The wait frees files and ports.
                psutil.wait_procs(_kill(_family_of(self.pid)), _ORPHAN_SECONDS)
            else:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self.pid, signal.SIGKILL)
            self._process.kill()
            self._process.wait()
            self._output.close()


class ChildFunction:
    """`function(connection, *arguments)` in a spawned process that ignores Ctrl-C.

    `connection` is the other end of `self.connection`. The function should return once that is closed.
    """

    def __init__(self, function: Callable[..., None], *arguments: Any, daemon: bool = False) -> None:
        """Start it. A `daemon` does not hold up Python's exit, and cannot start a `ChildFunction` itself."""
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self._process = context.Process(target=_run, args=(function, theirs, *arguments), daemon=daemon)
        with theirs:
            self._process.start()
        assert self._process.pid is not None
        self.pid = self._process.pid
        _guard(self.pid)

    def send(self, message: Any) -> None:
        """Send a message. If the child has died, the next read of `connection` shows it."""
        with suppress(OSError):
            self.connection.send(message)

    def exit_status(self, wait: float = CLOSING_SECONDS) -> int | None:
        """None if it still runs after `wait` seconds. Negative if a signal ended it."""
        self._process.join(max(wait, 0))
        return self._process.exitcode

    @staticmethod
    def stop_all(children: Sequence["ChildFunction"], patience: float = CLOSING_SECONDS) -> None:
        """Close their pipes, terminate those left after `patience` seconds, and kill those left after as long again."""
        for child in children:
            child.connection.close()
        stuck = _still_running(children, patience)
        # Listed first, because the descendants of a process that has exited cannot be found.
        families = [process for child in stuck for process in _family_of(child.pid)]
        for child in stuck:
            child._process.terminate()
        _still_running(stuck, patience)
        _kill(families)
        for child in stuck:
            child._process.kill()
            child._process.join()


class LogRelay:
    """Logs the children's records in this process. A message that several of them send appears once."""

    def __init__(self) -> None:
        self._logged: set[str] = set()

    def __call__(self, record: logging.LogRecord, source: str = "") -> None:
        """With a `source`, a warning says whose it is, and is never held back: it may tell of a second crash."""
        if source and record.levelno >= logging.WARNING:
            record.msg = f"{source}: {record.msg}"
        elif record.msg in self._logged:
            return
        elif record.levelno >= logging.INFO:
            self._logged.add(record.msg)
        logging.getLogger(record.name).handle(record)


def send_logs(send: Callable[[logging.LogRecord], None], level: int) -> None:
    """In a child: pass all that Sparring logs to `send`, for the parent's `LogRelay`."""
    package = logging.getLogger("sparring")
    package.handlers, package.propagate = [QueueHandler(SimpleNamespace(put_nowait=send))], False
    package.setLevel(level)


def pickle_for_child(value: object, what: str, remedy: str) -> bytes:
    """Bytes for a child's `pickle.loads`. Lambdas and local classes may be part of `value`."""
    try:
        return cloudpickle.dumps(value)
    except ConfigError:  # The value has said why it must stay here.
        raise
    except Exception as error:
        raise ConfigError(f"{what} cannot be sent to a worker process: {error}. {remedy}") from error


def free_ports(count: int) -> list[int]:
    """Ports of this machine on which nothing listens, for children to use."""
    with ExitStack() as held:  # Together, so that they differ.
        servers = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]


def run_watchdog() -> None:
    """The watchdog process: collect ids from standard input, and kill what is left of them when it closes."""
    watched: list[psutil.Process] = []  # Unlike an id, these never come to mean a later process.
    for pid in sys.stdin:
        watched = [process for process in watched if process.is_running()]
        with suppress(psutil.Error):
            watched.append(psutil.Process(int(pid)))
    _, stuck = psutil.wait_procs(_with_descendants(watched), _ORPHAN_SECONDS)
    _kill(_with_descendants(stuck))


def _guard(pid: int) -> None:
    pipe = _watchdog().stdin
    assert pipe is not None
    with suppress(OSError):  # Somebody has killed the watchdog, which is no reason to stop training.
        pipe.write(b"%d\n" % pid)


@cache
def _watchdog() -> "subprocess.Popen[bytes]":
    """Detached from the terminal, so that neither Ctrl-C nor closing the terminal reaches it."""
    return subprocess.Popen(
        [sys.executable, "-P", "-c", _WATCHDOG, Path(__file__).parents[1]],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        # On Windows, a hidden console of its own. With none at all, a virtual environment's Python opens one.
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )


def _run(function: Callable[..., None], *arguments: Any) -> None:
    # Ctrl-C, and Ctrl-Break on Windows, are meant for the parent, which may need the child in order to save.
    for number in (signal.SIGINT, getattr(signal, "SIGBREAK", signal.SIGINT)):
        signal.signal(number, signal.SIG_IGN)
    function(*arguments)


def _still_running(children: Iterable[ChildFunction], seconds: float) -> list[ChildFunction]:
    deadline = time.monotonic() + seconds
    return [child for child in children if child.exit_status(deadline - time.monotonic()) is None]


def _family_of(pid: int) -> set[psutil.Process]:
    with suppress(psutil.Error):
        return _with_descendants([psutil.Process(pid)])
    return set()


def _with_descendants(processes: Iterable[psutil.Process]) -> set[psutil.Process]:
    family: set[psutil.Process] = set()
    for process in processes:
        with suppress(psutil.Error):
            family.update([process, *process.children(recursive=True)])
    return family


def _kill(processes: Iterable[psutil.Process]) -> list[psutil.Process]:
    killed = list(processes)
    for process in killed:
        with suppress(psutil.Error):
            process.kill()
    return killed


def _tail(file: IO[bytes]) -> str:
    file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
    lines = file.read().decode(errors="replace").strip().splitlines()
    return "\n".join(f"    {line}" for line in lines[-_TAIL_LINES:])
