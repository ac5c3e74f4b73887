"""The protocol with one game, from its first message on: bytes in, bytes out, and no waiting."""

from collections.abc import Iterable
from dataclasses import replace
from enum import Enum, auto
from typing import Literal, NamedTuple

from google.protobuf.message import DecodeError

from sparring.engines.unity import replies
from sparring.engines.unity.layout import ImageOrder, parse_version, split_key
from sparring.engines.unity.messages import CARRY_ON, CLOSING, Envelope, Message
from sparring.engines.unity.records import RecordDecoder
from sparring.errors import GameError
from sparring.spec import BehaviorSpec
from sparring.steps import GAME_SHIFT, Steps

_TEAM_SHIFT = 32  # Above the game's own 32-bit ids.


class Stage(Enum):
    """What the game has sent so far."""

    NOTHING = auto()
    VERSIONS = auto()
    READY = auto()  # The handshake is over.
    RECORDS = auto()
    GOODBYE = auto()


class Batch(NamedTuple):
    """The records of one behavior and team in one message, and the means to answer them."""

    key: str
    behavior: str
    spec: BehaviorSpec
    steps: Steps
    encoder: replies.ActionEncoder


class Heard(NamedTuple):
    """What one message held. If it has a `reply`, send that. If not, it waits for `step` or `reset`."""

    batches: list[Batch]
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
        self._welcome = replies.welcome(seed + game, num_areas)
        self._float_image_order = float_image_order
        self._outbox = b""
        self._brains: dict[str, Message] = {}
        self._codecs: dict[str, tuple[RecordDecoder, replies.ActionEncoder]] = {}
        self._team_numbers: dict[int, int] = {}

    def post(self, frames: bytes) -> None:
        """Add side-channel frames to the next reset or step."""
        self._outbox += frames

    def reset(self) -> bytes:
        return replies.reset(self._take_outbox())

    def step(self, entries: Iterable[bytes]) -> bytes:
        return replies.step(entries, self._take_outbox())

    def hear(self, request: bytes) -> Heard:
        try:
            return self._read(Envelope.FromString(request))
        except (DecodeError, UnicodeDecodeError) as error:
            raise _not_ml_agents("a message that cannot be parsed") from error

    def _read(self, envelope: Message) -> Heard:
        status, content = envelope.header.status, envelope.from_game
        if status == CLOSING:
            self.stage = Stage.GOODBYE
            return Heard([], reply=replies.GOODBYE)
        if status != CARRY_ON:
            raise _not_ml_agents(f"a message with status {status}")
        if self.stage is Stage.NOTHING:
            self._check_versions(content.introduction)
            self.stage = Stage.VERSIONS
            return Heard([], reply=self._welcome)
        if content.HasField("introduction"):
            self._meet(content.introduction)
        if self.stage is Stage.VERSIONS:
            self.stage = Stage.READY
            return Heard([], reply=self.reset())
        return self._read_tick(content.tick)

    def _check_versions(self, introduction: Message) -> None:
        self.package_version, self.protocol_version = (
            introduction.package_version,
            introduction.protocol_version,
        )
        if not self.protocol_version:
            raise _not_ml_agents("a first message that is no handshake")
        if parse_version(self.protocol_version)[:1] != parse_version(replies.PROTOCOL_VERSION)[:1]:
            raise GameError(
                f"The game speaks protocol {self.protocol_version!r} (package {self.package_version!r}), "
                f"but the trainer speaks {replies.PROTOCOL_VERSION}. "
                "Build the game with a com.unity.ml-agents package from 1.0 to 4.x."
            )

    def _meet(self, introduction: Message) -> None:
        if introduction.protocol_version:
            raise GameError(
                "A second game connected to a port that is in use, or the game started again. "
                "Run one game on each port, and start the trainer again."
            )
        self._brains.update((brain.key, brain) for brain in introduction.brains)

    def _read_tick(self, tick: Message) -> Heard:
        batches = []
        for entry in tick.entries[:]:
            if record_list := entry.record_list:
                key = entry.key
                decoder, encoder = self._codecs.get(key) or self._add_codec(key, record_list)
                steps = decoder.decode(record_list)
                batches.append(Batch(key, decoder.behavior, decoder.spec, steps, encoder))
                self.stage = Stage.RECORDS
        return Heard(batches, tick.side_channel)

    def _add_codec(self, key: str, record_list: bytes) -> tuple[RecordDecoder, replies.ActionEncoder]:
        if key not in self._brains:
            raise _not_ml_agents(f"agents of behavior {key!r} without their action spec")
        behavior, team = split_key(key)
        team_number = self._team_numbers.setdefault(team, len(self._team_numbers))
        id_base = self._game << GAME_SHIFT | team_number << _TEAM_SHIFT
        order = ImageOrder.of_package(self.package_version, self._float_image_order)
        decoder = RecordDecoder(behavior, self._brains.pop(key), record_list, order, team, id_base)
        decoder.spec = replace(decoder.spec, unity_package=self.package_version)
        legacy = parse_version(self.protocol_version) < (1, 3, 0)
        self._codecs[key] = decoder, replies.ActionEncoder(key, decoder.spec, legacy)
        return self._codecs[key]

    def _take_outbox(self) -> bytes:
        frames, self._outbox = self._outbox, b""
        return frames


def _not_ml_agents(what: str) -> GameError:
    return GameError(
        f"The game sent {what}. Check that it uses an unmodified com.unity.ml-agents package, "
        "and that no other program connects to the trainer's port."
    )
