"""The trainer's answers, as bytes.

The answer to a step is written by hand: all its actions have the same length, so they are the rows of
one byte matrix, where protobuf would need a Python object for each. Field numbers are `protocol.proto`'s.
"""

from collections.abc import Iterable

import numpy as np

from sparring.engines.unity.messages import CARRY_ON, CLOSING, ActionList, Capabilities, Envelope
from sparring.spec import BehaviorSpec
from sparring.steps import Array

PROTOCOL_VERSION = "1.5.0"
GOODBYE: bytes = Envelope(header={"status": CLOSING}).SerializeToString()

_HEADER: bytes = Envelope(header={"status": CARRY_ON}).SerializeToString()
_RESET = 1  # Orders.command


def welcome(seed: int, num_areas: int) -> bytes:
    """The answer to a game's first message."""
    content = {
        "seed": seed % 2**31,
        "protocol_version": PROTOCOL_VERSION,
        "package_version": "sparring",  # No number: Unity's package 1.0.8 refuses any above 0.25.
        "capabilities": {field.name: True for field in Capabilities.DESCRIPTOR.fields},
        "num_areas": num_areas,
    }
    return Envelope(header={"status": CARRY_ON}, to_game={"welcome": content}).SerializeToString()


def reset(side_channel: bytes) -> bytes:
    orders = {"command": _RESET, "side_channel": side_channel}
    return Envelope(header={"status": CARRY_ON}, to_game={"orders": orders}).SerializeToString()


def step(entries: Iterable[bytes], side_channel: bytes) -> bytes:
    """`entries` come from `ActionEncoder.encode`."""
    orders = b"".join(entries)
    if side_channel:
        orders += _field(5, side_channel)
    return _HEADER + _field(3, _field(1, orders))


class ActionEncoder:
    """Writes the entry of one behavior and team in Orders.actions."""

    def __init__(self, key: str, spec: BehaviorSpec, legacy: bool) -> None:
        """`legacy` is for games older than protocol 1.3.0, which read all actions as floats."""
        self._key = _field(1, key.encode())
        self._legacy = legacy
        self._widths = spec.continuous, len(spec.branches)
        self._rows_are_equal = not legacy and max(spec.branches, default=0) <= 128  # one byte a choice
        continuous = _field(6, bytes(4 * spec.continuous)) if spec.continuous else b""
        discrete = _field(7, bytes(len(spec.branches))) if spec.branches else b""
        self._blank_row = _field(1, continuous + discrete)
        self._continuous_at = len(self._blank_row) - len(discrete) - 4 * spec.continuous
        self._discrete_at = len(self._blank_row) - len(spec.branches)

    def encode(self, continuous: Array, discrete: Array) -> bytes:
        """`continuous` is [D, continuous size] and `discrete` [D, branches]."""
        if (continuous.shape[1], discrete.shape[1]) != self._widths:
            raise ValueError(
                f"Actions need {self._widths} columns, not shapes {continuous.shape}, {discrete.shape}."
            )
        write = self._as_matrix if self._rows_are_equal else self._one_by_one
        return _field(1, self._key + _field(2, write(continuous, discrete)))

    def _as_matrix(self, continuous: Array, discrete: Array) -> bytes:
        rows, row_size = bytearray(self._blank_row * len(continuous)), len(self._blank_row)
        if continuous.size:
            np.ndarray(continuous.shape, "<f4", rows, self._continuous_at, (row_size, 4))[:] = continuous
        if discrete.size:
            np.ndarray(discrete.shape, np.uint8, rows, self._discrete_at, (row_size, 1))[:] = discrete
        return bytes(rows)

    def _one_by_one(self, continuous: Array, discrete: Array) -> bytes:
        actions = ActionList()
        for values, choices in zip(continuous.tolist(), discrete.tolist(), strict=True):
            if self._legacy:
                actions.actions.add(legacy=values + choices)
            else:
                actions.actions.add(continuous=values, discrete=choices)
        return actions.SerializeToString()


def _field(number: int, payload: bytes) -> bytes:
    """A length-delimited field, whose number is under 16."""
    head, length = [number << 3 | 2], len(payload)
    while length > 0x7F:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    head.append(length)
    return bytes(head) + payload
