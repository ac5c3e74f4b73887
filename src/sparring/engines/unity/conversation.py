"""The protocol with one game, from its first message on: bytes in, bytes out, and no waiting."""

from collections.abc import Iterable
from enum import Enum, auto
from typing import Literal, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from sparring.engines.unity.messages import (
    CARRY_ON,
    CLOSING,
    PROTOCOL_VERSION,
    ActionList,
    Capabilities,
    Envelope,
    ImageOrder,
    Message,
    parse_version,
    split_key,
)
from sparring.engines.unity.records import RecordDecoder
from sparring.errors import GameError
from sparring.spec import BehaviorSpec
from sparring.steps import GAME_SHIFT, Array, Steps

GOODBYE: bytes = Envelope(header={"status": CLOSING}).SerializeToString()

_HEADER: bytes = Envelope(header={"status": CARRY_ON}).SerializeToString()
_RESET = 1  # Orders.command

_TEAM_SHIFT = 32  # Above the game's own 32-bit ids.


def _welcome(seed: int, num_areas: int) -> bytes:
    """The answer to a game's first message."""
    content = {
        "seed": seed % 2**31,
        "protocol_version": PROTOCOL_VERSION,
        "package_version": "sparring",  # No number: Unity's package 1.0.8 refuses any above 0.25.
        "capabilities": {field.name: True for field in Capabilities.DESCRIPTOR.fields},
        "num_areas": num_areas,
    }
    return Envelope(header={"status": CARRY_ON}, to_game={"welcome": content}).SerializeToString()


def _reset_reply(side_channel: bytes) -> bytes:
    orders = {"command": _RESET, "side_channel": side_channel}
    return Envelope(header={"status": CARRY_ON}, to_game={"orders": orders}).SerializeToString()


def _step_reply(entries: Iterable[bytes], side_channel: bytes) -> bytes:
    """`entries` come from `ActionEncoder.encode`."""
    orders = b"".join(entries)
    if side_channel:
        orders += _field(5, side_channel)
    return _HEADER + _field(3, _field(1, orders))


class ActionEncoder:
    """Writes the entry of one behavior and team in Orders.actions.

    All its actions have the same length, so they are the rows of one byte matrix, where protobuf would need a
    Python object for each. Field numbers are `protocol.proto`'s.
    """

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


class Stage(Enum):
    """What the game has sent so far."""

    NOTHING = auto()
    VERSIONS = auto()
    READY = auto()  # The handshake is over.
    RECORDS = auto()
    GOODBYE = auto()


class RecordBatch(NamedTuple):
    """The records of one behavior and team in one message, and the means to answer them."""

    key: str
    behavior: str
    spec: BehaviorSpec
    steps: Steps
    encoder: ActionEncoder


class Received(NamedTuple):
    """What one message held. If it has a `reply`, send that. If not, it waits for `step` or `reset`."""

    batches: list[RecordBatch]
    side_channel: bytes = b""
    reply: bytes | None = None


class Conversation:
    """Remembers what a game says only once: its versions, and each behavior's spec."""

    def __init__(
        self, game: int, *, seed: int, num_areas: int, float_image_order: Literal["auto", "chw", "hwc"]
    ) -> None:
        self.stage = Stage.NOTHING
        self.package_version = self.protocol_version = ""
        self._game = game
        self._welcome = _welcome(seed + game, num_areas)
        self._float_image_order = float_image_order
        self._outbox = b""
        self._brains: dict[str, Message] = {}
        self._codecs: dict[str, tuple[RecordDecoder, ActionEncoder]] = {}
        self._team_numbers: dict[int, int] = {}

    def post(self, frames: bytes) -> None:
        """Add side-channel frames to the next reset or step."""
        self._outbox += frames

    def reset(self) -> bytes:
        return _reset_reply(self._take_outbox())

    def step(self, entries: Iterable[bytes]) -> bytes:
        return _step_reply(entries, self._take_outbox())

    def receive(self, request: bytes) -> Received:
        try:
            return self._read(Envelope.FromString(request))
        except (DecodeError, UnicodeDecodeError) as error:
            raise _not_ml_agents("a message that cannot be parsed") from error

    def _read(self, envelope: Message) -> Received:
        status, content = envelope.header.status, envelope.from_game
        if status == CLOSING:
            self.stage = Stage.GOODBYE
            return Received([], reply=GOODBYE)
        if status != CARRY_ON:
            raise _not_ml_agents(f"a message with status {status}")
        if self.stage is Stage.NOTHING:
            self._check_versions(content.introduction)
            self.stage = Stage.VERSIONS
            return Received([], reply=self._welcome)
        if content.HasField("introduction"):
            self._add_brains(content.introduction)
        if self.stage is Stage.VERSIONS:
            self.stage = Stage.READY
            return Received([], reply=self.reset())
        return self._read_tick(content.tick)

    def _check_versions(self, introduction: Message) -> None:
        self.package_version, self.protocol_version = (
            introduction.package_version,
            introduction.protocol_version,
        )
        if not self.protocol_version:
            raise _not_ml_agents("a first message that is no handshake")
        if parse_version(self.protocol_version)[:1] != parse_version(PROTOCOL_VERSION)[:1]:
            raise GameError(
                f"The game speaks protocol {self.protocol_version!r} (package {self.package_version!r}), "
                f"but the trainer speaks {PROTOCOL_VERSION}. "
                "Build the game with a com.unity.ml-agents package from 1.0 to 4.x."
            )

    def _add_brains(self, introduction: Message) -> None:
        if introduction.protocol_version:
            raise GameError(
                "A second game connected to a port that is in use, or the game started again. "
                "Run one game on each port, and start the trainer again."
            )
        self._brains.update((brain.key, brain) for brain in introduction.brains)

    def _read_tick(self, tick: Message) -> Received:
        batches = []
        for entry in tick.entries[:]:
            if record_list := entry.record_list:
                key = entry.key
                decoder, encoder = self._codecs.get(key) or self._add_codec(key, record_list)
                steps = decoder.decode(record_list)
                batches.append(RecordBatch(key, decoder.behavior, decoder.spec, steps, encoder))
                self.stage = Stage.RECORDS
        return Received(batches, tick.side_channel)

    def _add_codec(self, key: str, record_list: bytes) -> tuple[RecordDecoder, ActionEncoder]:
        if key not in self._brains:
            raise _not_ml_agents(f"agents of behavior {key!r} without their action spec")
        behavior, team = split_key(key)
        team_number = self._team_numbers.setdefault(team, len(self._team_numbers))
        id_base = self._game << GAME_SHIFT | team_number << _TEAM_SHIFT
        order = ImageOrder.of_package(self.package_version, self._float_image_order)
        brain = self._brains.pop(key)
        decoder = RecordDecoder(behavior, brain, record_list, order, team, id_base, self.package_version)
        legacy = parse_version(self.protocol_version) < (1, 3, 0)
        self._codecs[key] = decoder, ActionEncoder(key, decoder.spec, legacy)
        return self._codecs[key]

    def _take_outbox(self) -> bytes:
        frames, self._outbox = self._outbox, b""
        return frames


def _not_ml_agents(what: str) -> GameError:
    return GameError(
        f"The game sent {what}. Check that it uses an unmodified com.unity.ml-agents package, "
        "and that no other program connects to the trainer's port."
    )
