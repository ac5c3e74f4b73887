"""Finding the records of a TensorBoard event file that are whole.

TensorBoard's own reader gives up at the first damage, and checks sums in Python, a megabyte a second.
"""

import numpy as np

from sparring.ops.compiled import kernel
from sparring.steps import Array

# A record is a length of 8 bytes, its checksum, the data, and the data's checksum.
_HEADER, _CHECKSUM = 12, 4
_CASTAGNOLI, _MASK, _WORD = 0x82F63B78, 0xA282EAD8, 0xFFFFFFFF


def whole_records(content: bytes) -> tuple[list[bytes], int]:
    """The records' data, and how many bytes belong to none."""
    spans = _find_records(np.frombuffer(content, np.uint8), _crc_table())
    records = [content[start:end] for start, end in spans]
    return records, len(content) - sum(_HEADER + len(record) + _CHECKSUM for record in records)


def _crc_table() -> Array:
    table = np.arange(256, dtype=np.int64)
    for _ in range(8):
        table = (table >> 1) ^ (table & 1) * _CASTAGNOLI
    return table


@kernel
def _find_records(content: Array, table: Array) -> list[tuple[int, int]]:
    spans, at = [], 0
    while at + _HEADER + _CHECKSUM <= len(content):
        start = at + _HEADER
        end = start + _word(content, at)
        framed = end + _CHECKSUM <= len(content) and _sum_holds(content, at, at + 8, table)
        if framed and _sum_holds(content, start, end, table):
            spans.append((start, end))
        at = end + _CHECKSUM if framed else at + 1
    return spans


@kernel
def _sum_holds(content: Array, start: int, end: int, table: Array) -> bool:
    crc = _WORD
    for index in range(start, end):
        crc = table[(crc ^ int(content[index])) & 0xFF] ^ (crc >> 8)
    crc ^= _WORD
    return (((crc >> 15) | (crc << 17)) + _MASK) & _WORD == _word(content, end)


@kernel
def _word(content: Array, at: int) -> int:
    """Four bytes, the lowest first."""
    word = 0
    for place in range(4):
        word |= int(content[at + place]) << 8 * place
    return word
