"""Writing logs, whose loss must never cost a run."""

import logging
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sparring.version import __version__

logger = logging.getLogger(__name__)

# Goes where ML-Agents' files name their writer's version, so that nobody takes ours for one of its releases.
WRITER_VERSION = f"sparring {__version__}"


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
                logger.warning(
                    "Cannot write %s: %s. The run goes on, with gaps in its logs. "
                    "Check the disk's free space and the folder's permissions.",
                    path,
                    error.strerror or error,
                )
            self._warned = True


def append_whole(path: Path, data: bytes) -> None:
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
    """JSON has no NaN and no infinity."""
    return float(value) if value is not None and math.isfinite(value) else None


def append_line(path: Path, line: str) -> None:
    append_whole(path, (b"\n" if _ends_mid_line(path) else b"") + line.encode() + b"\n")


def _ends_mid_line(path: Path) -> bool:
    """A power cut or an editor can leave the last line without its end."""
    if not path.exists() or path.stat().st_size == 0:
        return False
    with path.open("rb") as file:
        file.seek(-1, os.SEEK_END)
        return file.read(1) != b"\n"
