"""The outside of a `.demo` file, and how large it may be: a padded header, then messages after their lengths."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from google.protobuf.message import DecodeError

from sparring import ram
from sparring.engines.unity.messages import Brain, DemoHeader, Message, ScalarRecord
from sparring.errors import SparringError
from sparring.spec import BehaviorSpec

# Each holds for a file, and for all files of a folder together.
MAX_FILE_BYTES = 2 << 30
MAX_DECODED_BYTES = 4 << 30
MAX_RECORDS = 5_000_000

_SCALAR_BYTES = 64  # a row's ids, rewards and links

SUFFIX = ".demo"
HEADER_BYTES = 33
VERSION = 1

_LONGEST_LENGTH = 5  # bytes of a varint
_LONGEST_TRAILER = 2 * HEADER_BYTES  # Unity leaves a second copy of the header at the end.
_LFS_POINTER = b"version https://git-lfs"

logger = logging.getLogger(__name__)


class DemoError(SparringError):
    """A recording cannot be read or written, or does not fit the game."""


def check_file_size(path: Path, sizes: Sequence[int]) -> None:
    if sum(sizes) > MAX_FILE_BYTES:
        raise _too_large(path, f"take {_gib(sum(sizes))} on disk", _gib(MAX_FILE_BYTES))


def _check_record_count(path: Path, records: int) -> None:
    if records > MAX_RECORDS:
        raise _too_large(path, f"hold {records:,} records or more", f"{MAX_RECORDS:,}")


def check_decoded_size(path: Path, spec: BehaviorSpec, records: int) -> None:
    """Call it before decoding: a PNG of a few bytes can stand for megabytes."""
    _check_record_count(path, records)
    if (size := records * decoded_row_bytes(spec)) > MAX_DECODED_BYTES:
        raise _too_large(path, f"take {_gib(size)} or more once decoded", _gib(MAX_DECODED_BYTES))
    # Briefly they are held twice: as decoded, and as a table.
    ram.require(2 * size, f"{path}: loading the recordings", "Use fewer or shorter recordings.")


def decoded_row_bytes(spec: BehaviorSpec) -> int:
    return spec.row_bytes + _SCALAR_BYTES


def _too_large(path: Path, problem: str, limit: str) -> DemoError:
    return DemoError(
        f"{path}: the recordings {problem}, and the limit is {limit}. Use fewer or shorter recordings."
    )


def _gib(size: int) -> str:
    return f"{size / (1 << 30):,.2f} GiB"


@dataclass(frozen=True)
class DemoFile:
    """A file cut into its messages."""

    path: Path
    header: Message
    brain: Message
    steps: list[bytes]  # a DemoStep each; at least one
    cut_short: bool


def find_demos(path: Path) -> list[Path]:
    """The file itself, or the `.demo` files directly inside a folder, by name, or else its `.json` files."""
    try:
        files = _inside(path) if path.is_dir() else [path]
        found = bool(files) and files[0].is_file()
    except OSError as error:
        raise _unreadable(path, error) from error
    if not found:
        raise DemoError(
            f"There is no recording at {path}. Name a {SUFFIX} file, Godot's .json, or a folder that holds some."
        )
    return files


def read_file(path: Path) -> DemoFile:
    """A file that is cut short, or was never closed, gives its complete steps and a warning."""
    try:
        check_file_size(path, [path.stat().st_size])
        data = path.read_bytes()
    except OSError as error:
        raise _unreadable(path, error) from error
    header, brain, at = _read_preamble(path, data)
    steps: list[bytes] = []
    for _ in range(min(header.steps or len(data), MAX_RECORDS + 1)):
        step, at = _next_message(data, at)
        if not step:
            break
        steps.append(step)
    _check_record_count(path, len(steps))
    if not steps:
        raise DemoError(
            f"{path} holds no complete record. Record again, and let the agent make some decisions."
        )
    _refuse_old_layout(path, steps[0])
    _warn_if_incomplete(path, header.steps, len(steps), len(data) - at)
    return DemoFile(path, header, brain, steps, cut_short=len(steps) < header.steps)


def delimited(message: Message) -> bytes:
    """A message after its length."""
    body, prefix = message.SerializeToString(), bytearray()
    length = len(body)
    while length > 0x7F:
        prefix.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*prefix, length]) + body


def is_demo(path: Path) -> bool:
    """macOS leaves a hidden "._name.demo" beside a file that it copies to another system."""
    return path.suffix.lower() == SUFFIX and not path.name.startswith("._") and path.is_file()


def is_json(path: Path) -> bool:
    """Whether it would be one of Godot's recordings."""
    return path.suffix.lower() == ".json" and not path.name.startswith("._") and path.is_file()


def holds_demos(path: Path) -> bool:
    """Whether it is a recording, or a folder of them and not a run's."""
    if not path.is_dir():
        return is_demo(path) or is_json(path)
    return any(map(is_demo, found := _inside(path))) or (bool(found) and not any(path.glob("*/*.pt")))


def _inside(folder: Path) -> list[Path]:
    return sorted(filter(is_demo, folder.iterdir())) or sorted(filter(is_json, folder.iterdir()))


def _unreadable(path: Path, error: OSError) -> DemoError:
    return DemoError(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.")


def _read_preamble(path: Path, data: bytes) -> tuple[Message, Message, int]:
    """The header, the brain, and where the steps begin."""
    if data.startswith(_LFS_POINTER):
        raise DemoError(f"{path} is a Git LFS pointer, not the recording itself. Run `git lfs pull`.")
    not_a_demo = f"{path} is not a {SUFFIX} recording, or its start is damaged or cut short. Record it again."
    first, _ = _next_message(data, 0)
    second, at = _next_message(data, HEADER_BYTES)
    try:
        header, brain = DemoHeader.FromString(first), Brain.FromString(second)
    except DecodeError as error:
        raise DemoError(not_a_demo) from error
    if not first or not second or header.steps < 0:
        raise DemoError(not_a_demo)
    if not 0 <= header.version <= VERSION:
        raise DemoError(
            f"{path} has format version {header.version}; this Sparring reads 0 and {VERSION}. Upgrade it."
        )
    return header, brain, at


def _next_message(data: bytes, at: int) -> tuple[bytes, int]:
    """The message at `at` and where it ends; or nothing and `at`, if it is not all there."""
    length = 0
    for index, byte in enumerate(data[at : at + _LONGEST_LENGTH]):
        length |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            end = at + index + 1 + length
            return (data[end - length : end], end) if end <= len(data) else (b"", at)
    return b"", at


def _refuse_old_layout(path: Path, step: bytes) -> None:
    """Old files hold bare records, so an agent's id shows where a DemoStep has no field."""
    try:
        is_old = ScalarRecord.FromString(step).id != 0
    except DecodeError:
        return  # Decoding says what is wrong with it.
    if is_old:
        raise DemoError(
            f"{path} is in the old format of ML-Agents v0.9, whose records are not observation-action pairs. "
            "Record it again with package com.unity.ml-agents 1.0 or later."
        )


def _warn_if_incomplete(path: Path, promised: int, found: int, bytes_left: int) -> None:
    if not promised:
        logger.warning(
            f"{path} was never closed, as when Unity crashes. Using its {found:,} complete records."
        )
    elif found < promised:
        logger.warning(f"{path} is cut short. Using its {found:,} complete records, of {promised:,}.")
    elif bytes_left > _LONGEST_TRAILER:
        logger.warning(
            f"{path} has {bytes_left:,} bytes after the {found:,} records that it declares. Skipping them."
        )
