"""Several `Env`s, each in a process of its own, stepped together as one."""

import logging
import multiprocessing
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import numpy as np

from sparring.config.parameters import Sampler
from sparring.engines.protocol import Env
from sparring.engines.python.worker import Reply, serve
from sparring.engines.watchdog import end_with_us
from sparring.errors import ConfigError, GameError, SparringError
from sparring.spec import BehaviorSpec
from sparring.steps import DECIDING, Actions, Report, Steps

_log = logging.getLogger(__name__)

_CLOSING_SECONDS = 3


class ProcessPool:
    """A report holds every member's rows, in the members' order. Their agent ids must not overlap."""

    def __init__(self, name: str, openers: Sequence[Callable[[], Env]], *, timeout: float) -> None:
        self.behaviors: dict[str, BehaviorSpec] = {}
        self._workers: list[_Worker] = []
        self._deciding: list[dict[str, int]] = []  # for each worker, by behavior
        self._logged: set[str] = set()
        try:
            for opener in openers:
                self._workers.append(_Worker(name, opener, timeout))
            self._gather()
        except BaseException:
            self.close()
            raise

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        for worker in self._workers:
            worker.ask("set_parameters", dict(parameters))
        self._gather()

    def reset(self) -> Report:
        for worker in self._workers:
            worker.ask("reset")
        return self._merge(self._gather())

    def step(self, actions: Mapping[str, Actions]) -> Report:
        dealt: dict[str, int] = defaultdict(int)
        for worker, deciding in zip(self._workers, self._deciding, strict=True):
            share = {}
            for behavior, count in deciding.items():
                rows = slice(dealt[behavior], dealt[behavior] + count)
                share[behavior] = Actions(*(column[rows] for column in actions[behavior]))
                dealt[behavior] += count
            worker.ask("step", share)
        return self._merge(self._gather())

    def close(self) -> None:
        workers, self._workers = self._workers, []
        for worker in workers:
            worker.hang_up()
        deadline = time.monotonic() + _CLOSING_SECONDS
        for worker in workers:
            worker.stop(deadline)

    def _gather(self) -> list[Any]:
        results = []
        for worker in self._workers:
            reply = worker.reply()
            self._relay(reply.records)
            if isinstance(reply.result, SparringError):
                raise reply.result
            self.behaviors.update(reply.behaviors)
            results.append(reply.result)
        return results

    def _relay(self, records: list[logging.LogRecord]) -> None:
        """Log what the workers logged, but only once what all of them say."""
        for record in records:
            if record.getMessage() not in self._logged:
                self._logged.add(record.getMessage())
                logging.getLogger(record.name).handle(record)

    def _merge(self, reports: list[Report]) -> Report:
        self._deciding = [_count_deciding(report) for report in reports]
        parts = defaultdict(list)
        for report in reports:
            for behavior, steps in report.steps.items():
                parts[behavior].append(steps)
        stats = [stat for report in reports for stat in report.stats]
        return Report({behavior: Steps.join(batches) for behavior, batches in parts.items()}, stats)


class _Worker:
    def __init__(self, name: str, opener: Callable[[], Env], timeout: float) -> None:
        self._name, self._timeout, self._answered = name, timeout, False
        try:
            pickled = cloudpickle.dumps(opener)  # Unlike pickle, it takes lambdas and local classes.
        except Exception as error:
            raise ConfigError(
                f"The factory of {name} cannot be sent to a worker process: {error}. Create such objects "
                "inside the factory, or set subprocesses to false."
            ) from error
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        arguments = (theirs, name, pickled, _log.getEffectiveLevel())
        self._process = context.Process(target=serve, args=arguments, daemon=True)
        with theirs:
            self._process.start()
        end_with_us(self._process.pid)

    def ask(self, method: str, *arguments: Any) -> None:
        with suppress(OSError):  # The worker is dead, which `reply` reports.
            self._connection.send((method, arguments))

    def reply(self) -> Reply:
        try:
            if not self._connection.poll(self._timeout):
                raise GameError(
                    f"{self._name} has not answered for {self._timeout:g} s. If it is only slow, raise "
                    "timeout_wait; otherwise set subprocesses to false to debug the game."
                )
            reply = self._connection.recv()
        except (EOFError, OSError):
            raise self._death() from None
        self._answered = True
        return reply

    def hang_up(self) -> None:
        self._connection.close()

    def stop(self, deadline: float) -> None:
        self._process.join(max(0, deadline - time.monotonic()))
        self._process.kill()
        self._process.join()

    def _death(self) -> GameError:
        self._process.join(_CLOSING_SECONDS)
        advice = (
            "The game may have crashed or run out of memory; set subprocesses to false to watch it."
            if self._answered
            else 'In a script, training with subprocesses must start under `if __name__ == "__main__":`.'
        )
        return GameError(
            f"A worker process of {self._name} ended with exit code {self._process.exitcode}. {advice}"
        )


def _count_deciding(report: Report) -> dict[str, int]:
    counts = {name: int(np.count_nonzero(steps.ending == DECIDING)) for name, steps in report.steps.items()}
    return {name: count for name, count in counts.items() if count}
