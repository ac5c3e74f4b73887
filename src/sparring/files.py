"""Writing into a results folder safely."""

import errno
import logging
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

logger = logging.getLogger(__name__)

_PAUSES = 0.02, 0.08, 0.3  # seconds; a virus scanner or an indexer lets go soon
_LONGEST_WINDOWS_PATH = 259


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that replaces `path` once it is complete. A crash or a full disk leaves the old content whole."""
    with _completed(path, _move) as file:
        yield file


def write_atomically(path: Path, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)


@contextmanager
def saving(path: Path, *, remind: bool = True) -> Iterator[BinaryIO]:
    """As `replacing`, for what cannot be made again. Read it through `newest`.

    Windows replaces no file that another program has open. The content then waits beside it, as
    `<stem>.newer<n><suffix>`, until a later save succeeds. Without `remind`, only the first such save warns.
    """
    with _completed(path, lambda partial, _: _move_or_wait(partial, path, remind)) as file:
        yield file


def current(path: Path) -> Path:
    """Where the last content that was saved for `path` is."""
    waiting = _waiting(path)
    return waiting[max(waiting)] if waiting else path


def newest(path: Path) -> Path:
    """As `current`, with a warning if that is another file."""
    if (found := current(path)) != path:
        _warn_of_age(path.absolute(), found.name)
    return found


def remove(path: Path) -> None:
    """Delete `path`, and then whatever waits to replace it."""
    for each in [path, *_waiting(path).values()]:
        each.unlink(missing_ok=True)


def entries(folder: Path) -> list[str]:
    """The names in a folder. It has none if it is missing, or if its own name is more than the system can hold."""
    try:
        return os.listdir(folder)  # noqa: PTH208
    except (OSError, ValueError):
        return []


def explain(error: OSError) -> str:
    """Why a file could not be used, and what to do about it, in whole sentences."""
    remedy = ""
    too_long = os.name == "nt" and len(str(Path(error.filename or "").absolute())) > _LONGEST_WINDOWS_PATH
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        remedy = " Free some disk space."
    elif isinstance(error, PermissionError) or error.errno == errno.EBUSY:
        remedy = " Close any program that has it open, or check its permissions."
    elif error.errno == errno.ENAMETOOLONG or too_long:
        remedy = " The path is too long: shorten --results-dir, --run-id or the behavior's name."
    return f"{str(error.strerror or error).rstrip('.')}.{remedy}"


@contextmanager
def _completed(path: Path, place: Callable[[Path, Path], None]) -> Iterator[BinaryIO]:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        place(partial, path)
    finally:
        with suppress(OSError):  # It must not hide the first failure.
            partial.unlink()


def _move(source: Path, target: Path) -> None:
    for pause in _PAUSES:
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(pause)
    source.replace(target)


def _move_or_wait(partial: Path, path: Path, remind: bool) -> None:
    """At all times the highest number is the newest, and `path` is so only if none waits."""
    waiting = _waiting(path)
    spare = path.with_stem(f"{path.stem}.newer{max(waiting, default=0) + 1}")
    if waiting:
        _move(partial, spare)
    try:
        for older in waiting.values():
            older.unlink()
        if waiting:
            spare = spare.replace(waiting[min(waiting)])  # So that its name stays the same.
            spare.replace(path)
        else:
            _move(partial, path)
    except OSError as error:
        if not waiting:
            _move(partial, spare)
        if remind or not waiting:
            logger.warning(
                "Cannot replace %s: %s It is saved as %s instead.", path, explain(error), spare.name
            )


def _waiting(path: Path) -> dict[int, Path]:
    """By number, in order."""
    pattern = re.compile(rf"{re.escape(path.stem)}\.newer(\d+){re.escape(path.suffix)}")
    found = filter(None, map(pattern.fullmatch, entries(path.parent)))
    return dict(sorted((int(match[1]), path.with_name(match[0])) for match in found))


@cache  # A run reads its files several times as it starts.
def _warn_of_age(path: Path, newer: str) -> None:
    logger.warning("%s could not be replaced at the last save, so the newer %s is used instead.", path, newer)
