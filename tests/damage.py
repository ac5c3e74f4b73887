"""Seeded damage, for the property tests of parsers."""

import tracemalloc
from contextlib import contextmanager

import numpy as np

# The largest and the negative lengths, as little-endian and big-endian integers and as varints.
_LENGTHS = [
    b"\xff\xff\xff\x7f",
    b"\x7f\xff\xff\xff",
    b"\xff\xff\xff\xff",
    b"\xff\xff\xff\xff\x07",
    b"\xff\xff\x7f",
]


def damaged(data, count, seed=0):
    """Copies of `data`, each cut, altered, or with bytes lost, repeated or turned into a huge length."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        copy = bytearray(data)
        for _ in range(rng.integers(1, 4)):
            at, size = rng.integers(len(copy) + 1), rng.integers(1, 20)
            match rng.integers(6):
                case 0:
                    del copy[at:]
                case 1:
                    del copy[at : at + size]
                case 2:
                    copy[at:at] = copy[at : at + size]
                case 3:
                    length = _LENGTHS[rng.integers(len(_LENGTHS))]
                    copy[at : at + len(length)] = length
                case _:
                    copy[at : at + 1] = rng.bytes(1)
        yield bytes(copy)


@contextmanager
def allocating_under(limit):
    """Fail if Python and NumPy together ever hold `limit` more bytes than before."""
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < limit
    finally:
        tracemalloc.stop()
