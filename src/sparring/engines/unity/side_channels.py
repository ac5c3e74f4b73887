"""Messages that ride along with the steps: engine settings, parameters, statistics and users' own."""

import struct
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol
from uuid import UUID

from sparring.config.parameters import (
    ConstantSampler,
    GaussianSampler,
    MultiRangeUniformSampler,
    Sampler,
    UniformSampler,
)
from sparring.config.settings import EngineSettings
from sparring.engines.checks import failure, shown
from sparring.errors import ConfigError, GameError
from sparring.steps import Aggregation, Stat

ENGINE = UUID("e951342c-4f7e-11ea-b238-784f4387d1f7")
PARAMETERS = UUID("534c891e-810f-11ea-a9d0-822485860400")
STATS = UUID("a1d8f7b7-cec8-50f9-b78b-d3e165a78520")

_FRAME_HEAD = struct.Struct("<16si")  # channel, payload length
_FIXED, _SAMPLED = 0, 1  # kinds of parameter
_UNIFORM, _GAUSSIAN, _MULTI_RANGE = 0, 1, 2


class SideChannel(Protocol):
    """The trainer's end of a channel that a game registers with its SideChannelManager."""

    @property
    def uuid(self) -> UUID:
        """The channel's ChannelId in the game."""

    def receive(self, payload: bytes) -> None:
        """Take one message from a game. Called during `reset` and `step`, on the caller's thread."""

    def outgoing(self) -> Iterable[bytes]:
        """Hand over the messages that are waiting, and forget them. Each goes to every game."""


class _MLAgentsChannel:
    """A subclass of ML-Agents' `SideChannel`, as one of ours."""

    def __init__(self, channel: Any, incoming_message: type) -> None:
        self.uuid: UUID = channel.channel_id
        self._channel, self._incoming_message = channel, incoming_message

    def receive(self, payload: bytes) -> None:
        self._channel.on_message_received(self._incoming_message(payload))

    def outgoing(self) -> list[bytes]:
        waiting, self._channel.message_queue = self._channel.message_queue, []
        return waiting


class UserChannels:
    """The user's side channels, which may be ours or ML-Agents'."""

    def __init__(self, channels: Sequence[Any]) -> None:
        if not isinstance(channels, Sequence):
            raise ConfigError(f"side_channels is {shown(channels)}. Give a list of channels.")
        self._channels: dict[UUID, SideChannel] = {}
        for channel in map(_as_channel, channels):
            if self._channels.setdefault(channel.uuid, channel) is not channel:
                raise ConfigError(f"Two of the side_channels have the id {channel.uuid}. Give each its own.")

    def deliver(self, uuid: UUID, payload: bytes) -> None:
        """Hand a message to its channel, if the user has one with that id."""
        if uuid in self._channels:
            try:
                self._channels[uuid].receive(payload)
            except Exception as error:
                raise failure(f"The side channel {uuid}", "receiving", error, native=True) from error

    def take_frames(self) -> bytes:
        """All messages that are waiting to go to the games."""
        frames = []
        for uuid, channel in self._channels.items():
            try:
                frames += [frame(uuid, payload) for payload in channel.outgoing()]
            except Exception as error:
                raise failure(f"The side channel {uuid}", "sending bytes", error, native=True) from error
        return b"".join(frames)


def _as_channel(given: Any) -> SideChannel:
    # ML-Agents is no dependency. If the channel is one of its, the user has imported it.
    ml_agents = sys.modules.get("mlagents_envs.side_channel.side_channel")
    if ml_agents and isinstance(given, ml_agents.SideChannel) and hasattr(given, "message_queue"):
        given = _MLAgentsChannel(given, ml_agents.IncomingMessage)
    has_methods = all(callable(getattr(given, name, None)) for name in ("receive", "outgoing"))
    if isinstance(given, type) or not (has_methods and isinstance(getattr(given, "uuid", None), UUID)):
        raise ConfigError(
            f"{shown(given)} is no side channel. Give an object with a UUID as `uuid`, `receive(payload)` and "
            "`outgoing()`; or an ML-Agents SideChannel whose constructor calls super().__init__(channel_id)."
        )
    return given


def frame(channel: UUID, payload: bytes) -> bytes:
    return _FRAME_HEAD.pack(channel.bytes_le, len(payload)) + payload


def read_frames(data: bytes) -> Iterator[tuple[UUID, bytes]]:
    """Each channel and payload in the side-channel bytes of one exchange."""
    end = 0
    while end < len(data):
        start = end + _FRAME_HEAD.size
        channel, length = _FRAME_HEAD.unpack_from(data, end) if start <= len(data) else (b"", -1)
        if not 0 <= length <= len(data) - start:
            raise GameError(
                f"The game's side-channel data is damaged at byte {end} of {len(data)}. "
                "Check that it uses an unmodified com.unity.ml-agents package."
            )
        end = start + length
        yield UUID(bytes_le=channel), data[start:end]


def read_stat(payload: bytes) -> Stat:
    key_length = int.from_bytes(payload[:4], "little")
    try:
        key, value, aggregation = struct.unpack_from(f"<4x{key_length}sfi", payload)
        return Stat(key.decode(errors="replace"), value, Aggregation(aggregation))
    except (struct.error, ValueError) as error:
        raise GameError(
            f"The game sent a damaged statistic ({error}). Write to that channel only through StatsRecorder."
        ) from error


def engine_frames(engine: EngineSettings) -> bytes:
    payloads = (
        struct.pack("<iii", 0, engine.width, engine.height),
        struct.pack("<ii", 1, engine.quality_level),
        struct.pack("<i", 2) + _floats("time_scale", engine.time_scale),
        struct.pack("<ii", 3, engine.target_frame_rate),
        struct.pack("<ii", 4, engine.capture_frame_rate),
    )
    return b"".join(frame(ENGINE, payload) for payload in payloads)


def parameter_frames(parameters: Mapping[str, Sampler]) -> bytes:
    return b"".join(
        frame(PARAMETERS, _string(key) + _sampler(key, value)) for key, value in parameters.items()
    )


def _string(text: str) -> bytes:
    encoded = text.encode()
    return struct.pack("<i", len(encoded)) + encoded


def _floats(setting: str, *values: float) -> bytes:
    try:
        return struct.pack(f"<{len(values)}f", *values)
    except OverflowError as error:
        raise ConfigError(f"{setting} is too large for Unity's floats. Keep it within 3.4e38.") from error


def _sampler(key: str, sampler: Sampler) -> bytes:
    match sampler:
        case ConstantSampler():
            return struct.pack("<i", _FIXED) + _floats(key, sampler.value)
        case UniformSampler():
            arguments = struct.pack("<i", _UNIFORM) + _floats(key, sampler.min_value, sampler.max_value)
        case GaussianSampler():
            arguments = struct.pack("<i", _GAUSSIAN) + _floats(key, sampler.mean, sampler.st_dev)
        case MultiRangeUniformSampler():
            bounds = [bound for interval in sampler.intervals for bound in interval]
            arguments = struct.pack("<ii", _MULTI_RANGE, len(bounds)) + _floats(key, *bounds)
    return struct.pack("<iI", _SAMPLED, sampler.seed % 2**32) + arguments
