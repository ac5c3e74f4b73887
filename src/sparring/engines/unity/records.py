"""A list of agent records, live or from a demonstration, turned into columns.

Python touches a record only for the fields that some records of the list have and others lack. The
rest is gathered by protobuf's parser: see MergedRecordList in `protocol.proto`.
"""

from itertools import accumulate
from operator import attrgetter
from typing import Any

import numpy as np

from sparring.engines.unity.layout import ImageOrder, WireSensor, read_sensor, read_spec
from sparring.engines.unity.messages import MergedRecordList, Message, RecordList, ScalarRecordList
from sparring.engines.unity.png import decode_png
from sparring.errors import GameError
from sparring.steps import Array, Steps


class RecordDecoder:
    """Decodes the records of one behavior and team, which must all be laid out like the first.

    Records come as the bytes of a RecordList. Bytes that are not one raise protobuf's DecodeError.
    """

    def __init__(
        self, behavior: str, brain: Message, sample: bytes, order: ImageOrder, team: int = 0, id_base: int = 0
    ) -> None:
        """The first record of `sample` sets the layout. `id_base` is added to agent ids and group ids."""
        first = RecordList(records=RecordList.FromString(sample).records[:1])
        observations = first.records[0].observations if first.records else ()
        self.behavior = behavior
        self._team, self._id_base = team, id_base
        self._sensors = [read_sensor(behavior, observation, order) for observation in observations]
        self.spec = read_spec(behavior, brain, self._sensors)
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
