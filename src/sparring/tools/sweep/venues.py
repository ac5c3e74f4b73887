"""Where a sweep's trials run: here, one at a time, or side by side as Ray tasks."""

from contextlib import chdir, nullcontext
from pathlib import Path
from typing import Any, Protocol

from sparring.errors import GameError, SparringError
from sparring.tools.sweep.attempt import Attempt, carry_out
from sparring.tools.sweep.ledger import Outcome
from sparring.tools.sweep.trial import Unfinished


class Venue(Protocol):
    room: int  # trials that may be under way

    def start(self, attempt: Attempt) -> None: ...

    def next_outcome(self, minutes: float) -> Outcome:
        """Wait for any trial that has been started. Raises `Unfinished` if the time is up first."""

    def close(self) -> None:
        """Give up those that are under way."""


class Here:
    room = 1

    def start(self, attempt: Attempt) -> None:
        self._attempt = attempt

    def next_outcome(self, minutes: float) -> Outcome:
        return carry_out(self._attempt)

    def close(self) -> None:
        pass


class OnRay:
    """Ray starts a trial again if its node dies."""

    def __init__(self, room: int) -> None:
        import ray

        self.room, self._ray = room, ray
        self._task = ray.remote(num_cpus=1, scheduling_strategy="SPREAD")(_carry_out_in)
        self._places: dict[Any, int] = {}  # of the calls under way

    def start(self, attempt: Attempt) -> None:
        place = min(set(range(self.room)) - set(self._places.values()))
        self._places[self._task.remote(str(Path.cwd()), attempt.at(place))] = place

    def next_outcome(self, minutes: float) -> Outcome:
        ready, _ = self._ray.wait(list(self._places), timeout=max(60 * minutes, 0))
        if not ready:
            raise Unfinished
        del self._places[ready[0]]
        try:
            return self._ray.get(ready[0])
        except self._ray.exceptions.RayError as error:
            if isinstance(cause := getattr(error, "cause", None), SparringError | Unfinished):
                raise cause from None
            raise GameError(
                f"Ray could not run a trial: {str(error).strip().splitlines()[-1]}\n"
                "Every node needs this Sparring with its sweep extra, and the game at the same path."
            ) from error

    def close(self) -> None:
        for call in self._places:
            self._ray.cancel(call, force=True)


def _carry_out_in(folder: str, attempt: Attempt) -> Outcome:
    """A config's relative paths start at the sweep's `folder`, and not at the one in which a node was started."""
    with chdir(folder) if Path(folder).is_dir() else nullcontext():
        return carry_out(attempt)
