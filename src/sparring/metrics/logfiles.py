"""Writing logs, whose loss must never cost a run."""

import logging
import math
import os
import shutil
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import SpooledTemporaryFile

from sparring.files import explain, replacing
from sparring.version import __version__

logger = logging.getLogger(__name__)

# Goes where ML-Agents' files name their writer's version, so that nobody takes ours for one of its releases.
WRITER_VERSION = f"sparring {__version__}"

_MOST_BYTES_IN_MEMORY = 4 << 20  # of a log's copy; a longer one moves to a temporary file


class WriteGuard:
    """Turns failed writes into one warning. Later writes are still tried: the disk may have room again."""

    def __init__(self) -> None:
        self._warned = False

    @contextmanager
    def writing(self, path: Path) -> Iterator[None]:
        """Absorb the block's failure to write `path`."""
        try:
            yield
        except OSError as error:
            if not self._warned:
                logger.warning("Cannot write %s: %s The run goes on, and tries again.", path, explain(error))
            self._warned = True


class LogFile:
    """A file that only grows. What cannot be written waits, and a file that was deleted is written again whole."""

    def __init__(self, path: Path, guard: WriteGuard) -> None:
        self._path, self._guard = path, guard
        self._rest = path.with_name(f"{path.name}.rest")  # what still waited when a run ended
        self._copy = SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._copy.close)
        self._waiting = bytearray()
        with suppress(OSError), path.open("rb") as file:
            shutil.copyfileobj(file, self._copy)
        with suppress(OSError):
            self._waiting += self._rest.read_bytes()
        self._has_rest = bool(self._waiting)

    def append(self, data: bytes) -> None:
        """Write `data` at the end, now or at a later `flush`."""
        self._waiting += data
        self.flush()

    def flush(self) -> None:
        """Bring the file back if it was deleted, and write what waits."""
        with self._guard.writing(self._path):
            if self._copy.tell() and not self._path.exists():
                self._restore()
            if not self._waiting:
                return
            data = bytes(self._waiting)
            if self._path.suffix == ".jsonl" and _ends_mid_line(self._path):
                data = b"\n" + data
            _append_whole(self._path, data)
            self._waiting.clear()
            if self._has_rest:
                self._rest.unlink(missing_ok=True)
                self._has_rest = False
            self._copy.write(data)

    def finish(self) -> None:
        """Flush for the last time. What still waits is left beside the file, for the next start to append."""
        self.flush()
        if self._waiting:
            with self._guard.writing(self._rest):
                with replacing(self._rest) as file:
                    file.write(self._waiting)
                logger.warning("The end of %s is saved as %s instead.", self._path, self._rest.name)

    def _restore(self) -> None:
        try:
            with replacing(self._path) as file:
                self._copy.seek(0)
                shutil.copyfileobj(self._copy, file)
        finally:
            self._copy.seek(0, os.SEEK_END)


def _append_whole(path: Path, data: bytes) -> None:
    """Append all of `data` or none of it: half a record would hide the later ones from a reader."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab", buffering=0) as file:
        size = file.tell()
        try:
            while data:
                data = data[file.write(data) :]
        except OSError:
            file.truncate(size)
            raise


def finite_or_none(value: float | None) -> float | None:
    """Replace NaN and infinity, which JSON lacks, with None."""
    return float(value) if value is not None and math.isfinite(value) else None


def _ends_mid_line(path: Path) -> bool:
    """Whether the last line lacks its end, as after a power cut or an edit."""
    if not path.exists() or path.stat().st_size == 0:
        return False
    with path.open("rb") as file:
        file.seek(-1, os.SEEK_END)
        return file.read(1) != b"\n"
