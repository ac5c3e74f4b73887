"""Starting, replacing and stopping the worker processes."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from multiprocessing.connection import wait
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import torch.multiprocessing

from sparring.distributed.a3c.messages import Job, Met, Progress
from sparring.distributed.a3c.worker import work
from sparring.engines.watchdog import end_with_us
from sparring.errors import ConfigError, GameError, SparringError

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.2  # On Windows, Ctrl-C is not noticed during a wait.
_CLOSING_SECONDS = 3


class Member:
    """One worker process."""

    def __init__(self, number: int, restarts: int, job: Job) -> None:
        self.number, self.restarts = number, restarts
        self.has_spoken = False
        # What it has still to be told.
        self.new_lesson = self.reset = False
        try:
            pickled = cloudpickle.dumps(job)  # Unlike pickle, it takes lambdas and local classes.
        except Exception as error:
            raise ConfigError(
                f"The game, its factory or an encoder cannot be sent to a worker process: {error}. "
                "Create such objects inside a factory or a constructor."
            ) from error
        context = torch.multiprocessing.get_context("spawn")  # Its pipes carry tensors as shared memory.
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=work, args=(theirs, pickled))
        with theirs:
            self.process.start()
        end_with_us(self.process.pid)

    def answer(self, message: Any) -> None:
        with suppress(OSError):  # It has died, which the next read will show.
            self.connection.send(message)


class Crew:
    """A context that leaves no worker behind. `assign(number, restarts)` gives a worker its job."""

    def __init__(self, size: int, assign: Callable[[int, int], Job], most_restarts: int) -> None:
        self._size, self._assign, self._most_restarts = size, assign, most_restarts
        self.members: list[Member] = []
        self._logged: set[str] = set()

    def start(self) -> None:
        for number in range(self._size):
            self.members.append(Member(number, 0, self._assign(number, 0)))

    def requests(self) -> Iterator[tuple[Member, Met | Progress]]:
        """Wait a moment for messages that need an answer. Relays logs and errors, and replaces the dead."""
        listening = {member.connection: member for member in self.members if not member.connection.closed}
        for connection in wait(list(listening), _POLL_SECONDS):
            member = listening[connection]  # type: ignore[index]
            try:
                message = member.connection.recv()
            except (EOFError, OSError):
                self._replace(member)
                continue
            member.has_spoken = True
            if isinstance(message, SparringError):
                raise message
            if isinstance(message, logging.LogRecord):
                self._relay(message)
            else:
                yield member, message

    def close(self) -> None:
        """A worker notices at its next report, and closes its game. One that is stuck is made to."""
        for member in self.members:
            member.connection.close()
        for stop in ("terminate", "kill"):
            deadline = time.monotonic() + _CLOSING_SECONDS
            for member in self.members:
                member.process.join(max(0, deadline - time.monotonic()))
                getattr(member.process, stop)()
        for member in self.members:
            member.process.join()

    def _replace(self, dead: Member) -> None:
        dead.connection.close()
        dead.process.join(_CLOSING_SECONDS)
        dead.process.kill()
        what = f"Worker {dead.number} ended with exit code {dead.process.exitcode}"
        if not (dead.has_spoken or dead.restarts):
            raise GameError(
                f"{what} before it had played. In a script, a3c must be started under "
                '`if __name__ == "__main__":`.'
            )
        if dead.restarts == self._most_restarts:
            raise GameError(
                f"{what}, after {dead.restarts} restarts. Its game may be crashing or running out of memory. "
                "To try for longer, raise max_lifetime_restarts."
            )
        logger.warning("%s. Another takes its place.", what)
        restarts = dead.restarts + 1
        self.members[dead.number] = Member(dead.number, restarts, self._assign(dead.number, restarts))

    def _relay(self, record: logging.LogRecord) -> None:
        """Only once what all of them say."""
        if record.getMessage() not in self._logged:
            self._logged.add(record.getMessage())
            logging.getLogger(record.name).handle(record)
