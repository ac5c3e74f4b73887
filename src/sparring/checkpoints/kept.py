"""A run's latest files, held in memory too, so that they come back if its folder is deleted."""

from contextlib import suppress
from pathlib import Path

from sparring.files import current, remove, saving


class KeptFiles:
    def __init__(self) -> None:
        self._contents: dict[Path, bytes] = {}

    def adopt(self, path: Path) -> None:
        """Keep a file that an earlier start wrote, if there is one."""
        with suppress(OSError):
            self._contents[path] = current(path).read_bytes()

    def write(self, path: Path, data: bytes) -> None:
        try:
            _save(path, data)
        except FileNotFoundError:  # The folder was deleted under the write, which may be the run's last.
            _save(path, data)
        self._contents[path] = data

    def remove(self, path: Path) -> None:
        self.forget(path)
        remove(path)

    def forget(self, path: Path) -> None:
        self._contents.pop(path, None)

    def missing(self) -> dict[Path, bytes]:
        return {path: data for path, data in self._contents.items() if not current(path).exists()}


def _save(path: Path, data: bytes) -> None:
    with saving(path) as file:
        file.write(data)
