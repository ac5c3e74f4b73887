"""Writing into a results folder safely."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

# What Windows forbids anywhere in a name or at its end, plus the escape character and a leading dot.
_UNSAFE = re.compile(r'[\x00-\x1f<>:"/\\|?*%]|[. ]\Z|\A\.')
_RESERVED = re.compile(
    r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?|run_logs|(metrics|findings)\.jsonl|configuration\.yaml", re.I
)


def file_name(text: str) -> str:
    """`text` as one path component that is valid everywhere. Unsafe characters are percent-escaped."""
    name = _UNSAFE.sub(lambda unsafe: f"%{ord(unsafe[0]):02X}", text)
    if _RESERVED.fullmatch(name):
        return f"%{ord(name[0]):02X}{name[1:]}"
    return name or "%"


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that replaces `path` once it is complete. A crash or a full disk leaves the old content whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)
