"""How large recordings may be, and the error for any that cannot be used."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sparring import ram
from sparring.errors import SparringError
from sparring.spec import BehaviorSpec

# Each holds for a file, and for all files of a folder together.
MAX_FILE_BYTES = 2 << 30
MAX_DECODED_BYTES = 4 << 30
MAX_RECORDS = 5_000_000

_SCALAR_BYTES = 64  # a row's ids, rewards and links


class DemoError(SparringError):
    """A recording cannot be read or written, or does not fit the game."""


def check_file_size(path: Path, sizes: Sequence[int]) -> None:
    if sum(sizes) > MAX_FILE_BYTES:
        raise _too_large(path, f"take {_gib(sum(sizes))} on disk", _gib(MAX_FILE_BYTES))


def check_record_count(path: Path, records: int) -> None:
    if records > MAX_RECORDS:
        raise _too_large(path, f"hold {records:,} records or more", f"{MAX_RECORDS:,}")


def check_decoded_size(path: Path, spec: BehaviorSpec, records: int) -> None:
    """Call it before decoding: a PNG of a few bytes can stand for megabytes."""
    check_record_count(path, records)
    if (size := records * row_bytes(spec)) > MAX_DECODED_BYTES:
        raise _too_large(path, f"take {_gib(size)} or more once decoded", _gib(MAX_DECODED_BYTES))
    # For a moment they are held twice: as decoded, and as a table.
    ram.require(2 * size, f"{path}: loading the recordings", "Use fewer or shorter recordings.")


def row_bytes(spec: BehaviorSpec) -> int:
    observations = sum(math.prod(sensor.shape) * np.dtype(sensor.dtype).itemsize for sensor in spec.sensors)
    return observations + sum(spec.branches) + 12 * spec.components + _SCALAR_BYTES


def _too_large(path: Path, problem: str, limit: str) -> DemoError:
    return DemoError(
        f"{path}: the recordings {problem}, and the limit is {limit}. Use fewer or shorter recordings."
    )


def _gib(size: int) -> str:
    return f"{size / (1 << 30):,.2f} GiB"
