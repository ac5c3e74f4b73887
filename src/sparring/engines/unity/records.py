"""A list of agent records, live or from a demonstration, turned into columns.

Python touches a record only for the fields that some records of the list have and others lack. The
rest is gathered by protobuf's parser: see MergedRecordList in `protocol.proto`.
"""

import io
import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from operator import attrgetter
from typing import Any

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngImageFile

from sparring.engines.unity.messages import (
    ImageOrder,
    MergedRecordList,
    Message,
    RecordList,
    ScalarRecordList,
    WireSensor,
    read_sensor,
    read_spec,
)
from sparring.errors import GameError
from sparring.steps import Array, Steps

_MAX_PLANES = 4096
_MAX_PLANES_PER_CHANNEL = 12  # Unity's own sensors send at most 3.
_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_CHUNK_HEAD = struct.Struct(">I4s")  # length, type
_CHUNK_OVERHEAD = _CHUNK_HEAD.size + 4  # and a checksum
_HEADER = struct.Struct(">I4sII5B")  # the first chunk: its length and type, width, height, and the five below
_PLAIN_RGB = 8, 2, 0, 0, 0  # bits, colour type, compression, filter, interlace


class RecordDecoder:
    """Decodes the records of one behavior and team, which must all be laid out like the first.

    Records come as the bytes of a RecordList. Bytes that are not one raise protobuf's DecodeError.
    """

    def __init__(
        self,
        behavior: str,
        brain: Message,
        sample: bytes,
        order: ImageOrder,
        team: int = 0,
        id_base: int = 0,
        package: str = "",
    ) -> None:
        """The first record of `sample` sets the layout. `id_base` is added to agent ids and group ids."""
        first = RecordList(records=RecordList.FromString(sample).records[:1])
        observations = first.records[0].observations if first.records else ()
        self.behavior = behavior
        self._team, self._id_base = team, id_base
        self._sensors = [read_sensor(behavior, observation, order) for observation in observations]
        self.spec = replace(read_spec(behavior, brain, self._sensors), unity_package=package)
        self._mask_size = sum(self.spec.branches)

        # What each record must add to the merged lists.
        merged = MergedRecordList.FromString(first.SerializeToString()).merged.observations
        self._shapes, self._mappings = merged.shape[:], merged.channel_mapping[:]
        floats = [0 if wire.compressed else wire.size for wire in self._sensors]
        self._chunk_sizes = [4 * count for count in floats if count]
        # Where each sensor ends among a record's floats, and among its PNGs.
        self._float_ends = list(accumulate(floats))
        self._png_ends = list(accumulate(int(wire.compressed) for wire in self._sensors))

    def decode(self, record_list: bytes) -> Steps:
        """One row a record, in order."""
        records = ScalarRecordList.FromString(record_list).records[:]
        merged = MergedRecordList.FromString(record_list).merged
        count = len(records)
        ending = _column(records, merged, "done", np.int8)
        if merged.interrupted:
            ending += ending * _column(records, merged, "interrupted", np.int8)  # TERMINATED to TRUNCATED
        agent, group = _column(records, merged, "id", np.int64), _column(records, merged, "group", np.int64)
        if self._id_base:
            agent += self._id_base
            if merged.group:
                group[group != 0] += self._id_base
        return Steps(
            agent=agent,
            observations=self._observations(merged.observations, count) or self._repack(record_list),
            reward=_column(records, merged, "reward", np.float32),
            ending=ending,
            masks=self._masks(records, merged, ending),
            team=np.full(count, self._team, np.int32) if self._team else np.zeros(count, np.int32),
            group=group,
            group_reward=_column(records, merged, "group_reward", np.float32),
        )

    def _observations(self, merged: Message, count: int) -> list[Array] | None:
        """None unless the merged lists are those of `count` records like the first, with packed fields."""
        chunks, pngs_each = merged.floats.values[:], self._png_ends[-1]
        pngs = merged.png[:] if pngs_each else []
        if (
            merged.shape[:] != self._shapes * count
            or list(map(len, chunks)) != self._chunk_sizes * count
            or len(pngs) != pngs_each * count
            or (pngs and merged.channel_mapping[:] != self._mappings * count)
        ):
            return None
        floats = np.ndarray((count, self._float_ends[-1]), "<f4", bytearray().join(chunks))
        return [
            self._images(wire, pngs[png_end - 1 :: pngs_each])
            if wire.compressed
            else _arrange(wire, floats[:, float_end - wire.size : float_end])
            for wire, float_end, png_end in zip(self._sensors, self._float_ends, self._png_ends, strict=True)
        ]

    def _repack(self, record_list: bytes) -> list[Array]:
        """The slow way. Parsing the records in full and writing them out packs any unpacked field."""
        parsed = RecordList.FromString(record_list)
        merged = MergedRecordList.FromString(parsed.SerializeToString()).merged
        if observations := self._observations(merged.observations, len(parsed.records)):
            return observations
        raise GameError(
            f"Behavior {self.behavior!r}: {self._find_misfit(parsed.records)}. "
            "All agents of a behavior need the same sensors, with the same settings, for the whole run."
        )

    def _images(self, wire: WireSensor, pngs: list[bytes]) -> Array:
        try:
            images = [decode_png(png, wire.sensor.shape, wire.channel_mapping) for png in pngs]
        except ValueError as error:
            raise GameError(
                f"Behavior {self.behavior!r}: sensor {wire.sensor.name!r} sent an unusable image: {error}. "
                "Make its compressed observation match its declared shape, or set its compression to None."
            ) from error
        return np.array(images, order="C")

    def _masks(self, records: list[Message], merged: Message, ending: Array) -> Array:
        size = self._mask_size
        if not size:
            return np.empty((len(records), 0), bool)
        if not merged.forbidden:
            return np.ones((len(records), size), bool)
        if len(merged.forbidden) == len(records) * size:
            forbidden = bytes(merged.forbidden[:])
        else:  # An agent sends no mask until it first forbids something.
            forbidden = b"".join(map(self._forbidden, records))
        allowed = np.ndarray((len(records), size), np.uint8, forbidden) == 0
        if merged.done:
            allowed[ending != 0] = True  # An ending repeats the mask of the decision before it.
        return allowed

    def _forbidden(self, record: Message) -> bytes:
        if record.done or not record.forbidden:
            return bytes(self._mask_size)
        if len(record.forbidden) != self._mask_size:
            raise GameError(
                f"Behavior {self.behavior!r}: agent {record.id} sent a mask of {len(record.forbidden)} "
                f"actions for branches {list(self.spec.branches)}. Give all its agents the same branches."
            )
        return bytes(record.forbidden[:])

    def _find_misfit(self, records: list[Message]) -> str:
        for record in records:
            if len(record.observations) != len(self._sensors):
                sent = [observation.name for observation in record.observations]
                known = [sensor.name for sensor in self.spec.sensors]
                return f"agent {record.id} has sensors {sent}, but the first agent had {known}"
            for wire, observation in zip(self._sensors, record.observations, strict=True):
                if problem := _misfit(wire, observation):
                    return f"sensor {wire.sensor.name!r} of agent {record.id} {problem}"
        return "its channel mappings changed"


def _column(records: list[Message], merged: Message, field: str, dtype: type[Any]) -> Array:
    """[N] the values of one scalar field."""
    nonzero = getattr(merged, field)
    if not nonzero:
        return np.zeros(len(records), dtype)
    values = nonzero[:] if len(nonzero) == len(records) else map(attrgetter(field), records)
    return np.fromiter(values, dtype, len(records))


def _arrange(wire: WireSensor, floats: Array) -> Array:
    """[N, size] as sent to a contiguous [N, *sensor.shape]."""
    if wire.channels_last:
        channels, height, width = wire.sensor.shape
        floats = floats.reshape(-1, height, width, channels).transpose(0, 3, 1, 2)
    return np.ascontiguousarray(floats).reshape(len(floats), *wire.sensor.shape)


def _misfit(wire: WireSensor, observation: Message) -> str | None:
    if tuple(observation.shape) != wire.declared_shape:
        return f"changed shape from {list(wire.declared_shape)} to {list(observation.shape)}"
    if observation.HasField("png") != wire.compressed:
        return "sent no PNG, though it is compressed" if wire.compressed else "sent a PNG in place of floats"
    if wire.compressed and tuple(observation.channel_mapping) != wire.channel_mapping:
        return f"changed its channel mapping to {list(observation.channel_mapping)}"
    if not wire.compressed and len(observation.floats.values) != wire.size:
        return f"sent {len(observation.floats.values)} values for shape {list(wire.declared_shape)}"
    return None


def decode_png(data: bytes, shape: tuple[int, ...], mapping: Sequence[int]) -> Array:
    """Return the [C, H, W] uint8 image, or raise ValueError with what is wrong.

    `data` is one or more RGB PNG files back to back, whose planes map to channels.

    Args:
        shape: (C, H, W) as the sensor declares it.
        mapping: for each plane its channel, or -1 to drop it. Empty if the sensor sends none.
    """
    channels, height, width = shape
    # The padding and the checks below allocate by the mapping's length and by the declared channels.
    if mapping and not channels <= len(mapping) <= min(_MAX_PLANES, _MAX_PLANES_PER_CHANNEL * channels):
        raise ValueError(f"its channel mapping has {len(mapping):,} planes for {channels:,} channels")
    most_planes = len(mapping) or channels + 2
    files = list(_split(data))
    if not files or 3 * len(files) > most_planes or (not mapping and 3 * len(files) < channels):
        raise ValueError(f"it holds {len(files)} PNG files of 3 planes each for {channels} channels")
    parts = [_planes(*file, height, width) for file in files]
    if (missing := len(mapping) - 3 * len(files)) > 0:
        # Before package 4.1.0, a stacked sensor sends too few black planes for the frames not yet seen.
        parts.insert(0, np.zeros((missing, height, width), np.uint8))
    planes = parts[0] if len(parts) == 1 else np.concatenate(parts)
    if not mapping:
        return _average(planes)[None] if channels == 1 else planes[:channels]
    if list(mapping) == list(range(channels)):
        return planes
    if {channel for channel in mapping if channel != -1} != set(range(channels)):
        raise ValueError(f"its channel mapping {list(mapping)} does not give {channels} channels")
    return np.stack([_average(planes[np.equal(mapping, channel)]) for channel in range(channels)])


def _split(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each file, and its compressed pixels. It walks the chunks: an end marker can also occur inside those."""
    start = 0
    while start < len(data):
        if not data.startswith(_SIGNATURE, start):
            raise ValueError("it is not a PNG file")
        end, kind, pixels = start + len(_SIGNATURE), b"", []
        while kind != b"IEND":
            if end + _CHUNK_OVERHEAD > len(data):
                raise ValueError("its PNG file is cut short")
            length, kind = _CHUNK_HEAD.unpack_from(data, end)
            if kind == b"IDAT":
                pixels.append(data[end + _CHUNK_HEAD.size : end + _CHUNK_HEAD.size + length])
            end += _CHUNK_OVERHEAD + length
        yield data[start:end], b"".join(pixels)
        start = end


def _planes(file: bytes, pixels: bytes, height: int, width: int) -> Array:
    """[3, H, W]. The size is checked before the pixels are read: a small file can unpack to gigabytes."""
    try:
        if file.startswith(_HEADER.pack(13, b"IHDR", width, height, *_PLAIN_RGB), len(_SIGNATURE)):
            # Opening a small file takes Pillow nearly as long as unpacking it.
            image = Image.frombytes("RGB", (width, height), pixels, "zip", "RGB")
        else:
            image = PngImageFile(io.BytesIO(file))
        if image.size == (width, height):
            return np.asarray(image if image.mode == "RGB" else image.convert("RGB")).transpose(2, 0, 1)
    except (OSError, SyntaxError, ValueError, IndexError, struct.error) as error:
        raise ValueError(f"its PNG file is damaged ({error})") from error
    raise ValueError(f"its PNG is {image.width} x {image.height}, not the declared {width} x {height}")


def _average(planes: Array) -> Array:
    """[P, H, W] to [H, W], rounded to the nearest byte."""
    count = len(planes)
    return ((planes.sum(axis=0, dtype=np.uint32) + count // 2) // count).astype(np.uint8)
