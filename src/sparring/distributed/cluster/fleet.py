"""The workers as Ray actors: calling them, replacing those that fail, and stopping them."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import ray
from ray.exceptions import RayError, RayTaskError

from sparring.distributed.assignment import Assignment
from sparring.distributed.cluster.messages import Orders, Shipment
from sparring.distributed.cluster.worker import Worker
from sparring.errors import ConfigError, GameClosed, GameError, GameUnusable, SparringError

logger = logging.getLogger(__name__)

CALLS_AHEAD = 2  # Each worker has one call to play and one waiting. That is the whole queue.
_POLL_SECONDS = 0.2
_CLOSING_SECONDS = 6
_MOST_FAILURES_IN_A_ROW = 3
_PATIENCE_SECONDS = 60  # before workers that have not started are mentioned
_SILENT_TIMEOUTS = 5  # A worker may spend several on a player that hangs, and on starting it again.
_LEAST_SILENCE_SECONDS = 300  # It may also be compiling.

_Note = TypeVar("_Note")  # what the caller wants back with the answer to its orders


class _Actor(Worker):
    def __init__(self, assignment: Assignment) -> None:
        super().__init__(assignment, ray.get)
        self.keep_logs()
        self._has_answered = False

    def play(self, orders: Orders) -> Shipment:
        """The first answer comes at once, so that a game that hangs is not taken for a lack of nodes."""
        if self._has_answered:
            return super().play(orders)
        self._has_answered = True
        return Shipment()


@dataclass
class _Member(Generic[_Note]):
    actor: Any
    failures: int  # of its forerunners, since one of them last played
    calls: deque[tuple[Any, _Note]] = field(default_factory=deque)
    has_answered: bool = False  # Until then, it may be waiting for a node.
    has_played: bool = False
    called_at: float = 0.0  # Each answer is followed by a new call.


class Fleet(Generic[_Note]):
    """`assign(number, launches)` gives a worker its job. Ray holds one back until some node has a CPU for it.

    `timeout` is the seconds for which a worker waits for its game.
    """

    def __init__(self, size: int, assign: Callable[[int, int], Assignment], timeout: float) -> None:
        self._longest_silence = max(_SILENT_TIMEOUTS * timeout, _LEAST_SILENCE_SECONDS)
        self._assign, self._launches = assign, 0
        self._remote = ray.remote(num_cpus=1, scheduling_strategy="SPREAD")(_Actor)
        self._members: dict[int, _Member[_Note]] = {}
        self._anyone_has_played = False
        self._look_at: float | None = None
        for number in range(size):
            self._launch(number, 0)

    @property
    def playing(self) -> list[int]:
        return sorted(number for number, member in self._members.items() if member.has_played)

    def order(self, orders: Orders, note: _Note) -> None:
        """Give these orders to every worker that has room for them."""
        for member in self._members.values():
            # Until it plays, a second call would only hold orders that grow old.
            while len(member.calls) < (CALLS_AHEAD if member.has_played else 1):
                member.calls.append((member.actor.play.remote(orders), note))
                member.called_at = time.monotonic()

    def arrivals(self) -> Iterator[tuple[int, Shipment | None, _Note]]:
        """Wait a moment, then give all that has come, by worker. None says that one has been lost."""
        calls = [call for member in self._members.values() for call, _ in member.calls]
        ray.wait(calls, timeout=_POLL_SECONDS)
        ready = set(ray.wait(calls, num_returns=len(calls), timeout=0)[0])
        now = time.monotonic()
        for number, member in list(self._members.items()):
            silent = member.has_answered and member.calls[0][0] not in ready
            if silent and now - member.called_at > self._longest_silence:
                _, note = member.calls[0]
                self._replace(number, GameError(self._describe_silence()))
                yield number, None, note
            while member.calls and member.calls[0][0] in ready:
                call, note = member.calls.popleft()
                yield number, self._receive(number, call), note
        self._mention_absentees()

    def close(self) -> None:
        """Workers that play get the time to close their games. Those of the others end with their process."""
        members, self._members = self._members.values(), {}
        try:
            if closings := [member.actor.close.remote() for member in members if member.has_played]:
                ray.wait(closings, num_returns=len(closings), timeout=_CLOSING_SECONDS)
        finally:
            for member in members:
                ray.kill(member.actor)

    def _launch(self, number: int, failures: int) -> None:
        try:
            actor = self._remote.remote(self._assign(number, self._launches))
        except TypeError as error:
            raise ConfigError(
                f"The game's factory cannot be sent to a worker: {error.__cause__ or error}. "
                "Create such objects inside it."
            ) from error
        self._members[number] = _Member(actor, failures)
        self._launches += 1
        self._look_at = time.monotonic() + _PATIENCE_SECONDS

    def _receive(self, number: int, call: Any) -> Shipment | None:
        member = self._members[number]
        try:
            shipment: Shipment = ray.get(call)
        except RayError as error:
            self._replace(number, error.cause if isinstance(error, RayTaskError) else error)
            return None
        member.has_answered = True
        if shipment.exchanges and not member.has_played:
            member.has_played, member.failures, self._anyone_has_played = True, 0, True
            logger.info("Worker %d is playing.", number)
        return shipment

    def _replace(self, number: int, cause: BaseException) -> None:
        failed = self._members.pop(number)
        failed.calls.clear()
        ray.kill(failed.actor)
        # Once others have played with these settings, a newcomer's complaint is about its node.
        newcomer = self._anyone_has_played and not failed.has_played
        if isinstance(cause, GameClosed | GameUnusable) or (isinstance(cause, ConfigError) and not newcomer):
            raise cause
        what = f"Worker {number} has failed: {_in_short(cause)}"
        if not self._anyone_has_played:  # Then the fault is in the set-up, and would only come again.
            raise GameError(
                f"{what}\nEvery node needs this Sparring, and the game at the same path."
            ) from cause
        if failed.failures + 1 < _MOST_FAILURES_IN_A_ROW:
            logger.warning("%s\nAnother takes its place once a node has room.", what)
            self._launch(number, failed.failures + 1)
        elif self._members:
            logger.warning("%s\nAfter %d failures in a row, it is given up.", what, _MOST_FAILURES_IN_A_ROW)
        else:
            raise GameError(f"{what}\nIt was the last. Mend that, and go on with --resume.") from cause

    def _describe_silence(self) -> str:
        return (
            f"It has not answered for {self._longest_silence:g} s. "
            f"If the game is only slow, raise timeout_wait: a worker gets {_SILENT_TIMEOUTS} times that."
        )

    def _mention_absentees(self) -> None:
        if self._look_at is not None and time.monotonic() > self._look_at:
            self._look_at = None
            if absent := sum(not member.has_answered for member in self._members.values()):
                logger.warning(
                    "%d of %d workers have not begun to play. Each needs a free CPU, and Ray has %g in all. "
                    "They start when a node joins.",
                    absent,
                    len(self._members),
                    ray.cluster_resources().get("CPU", 0),
                )


def _in_short(cause: BaseException) -> str:
    """Ray's own messages run over many lines, and end in the reason."""
    if isinstance(cause, SparringError):
        return str(cause)
    return f"{type(cause).__name__}: {(str(cause).strip().splitlines() or [''])[-1]}"
