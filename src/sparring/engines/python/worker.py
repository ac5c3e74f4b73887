"""The process that runs one `Env` of a pool."""

import logging
import pickle
import queue
from collections.abc import Mapping
from contextlib import closing, suppress
from logging.handlers import QueueHandler
from typing import Any, NamedTuple

from sparring.engines.protocol import Env
from sparring.engines.python.faults import failure
from sparring.engines.watchdog import ignore_interrupt_keys
from sparring.errors import SparringError
from sparring.spec import BehaviorSpec

_Log = queue.SimpleQueue[logging.LogRecord]


class Reply(NamedTuple):
    result: Any  # What the method returned, or the `SparringError` that it raised.
    behaviors: Mapping[str, BehaviorSpec]  # Those not sent before.
    records: list[logging.LogRecord]


def serve(connection: Any, name: str, pickled_opener: bytes, log_level: int) -> None:
    """Open the game, reply, then answer `(method, arguments)` requests until the pool hangs up."""
    ignore_interrupt_keys()
    log = _capture_log(log_level)
    with suppress(EOFError, OSError):
        try:
            env = pickle.loads(pickled_opener)()  # Made by the parent process, never read from a file.
        except Exception as error:
            connection.send(Reply(failure(name, "start-up", error), {}, _drain(log)))
            return
        with closing(env):
            _answer(connection, name, env, log)


def _answer(connection: Any, name: str, env: Env, log: _Log) -> None:
    sent: set[str] = set()
    result = None
    while not isinstance(result, SparringError):
        new = {behavior: spec for behavior, spec in env.behaviors.items() if behavior not in sent}
        sent.update(new)
        connection.send(Reply(result, new, _drain(log)))
        method, arguments = connection.recv()
        try:
            result = getattr(env, method)(*arguments)
        except Exception as error:
            result = failure(name, method, error)
    connection.send(Reply(result, {}, _drain(log)))


def _capture_log(level: int) -> _Log:
    records: _Log = queue.SimpleQueue()
    logger = logging.getLogger("sparring")
    logger.handlers, logger.propagate = [QueueHandler(records)], False
    logger.setLevel(level)
    return records


def _drain(log: _Log) -> list[logging.LogRecord]:
    return [log.get() for _ in range(log.qsize())]
