"""One `.demo` file as columns, and then as rows of a linked table. `T` counts its records.

Over the years, Unity has changed both which action answers which observation and where episodes part.
"""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from sparring.config.rewards import DemoPairing, FloatOrder
from sparring.demos.framing import DemoError, DemoFile, check_decoded_size, decoded_row_bytes
from sparring.engines.unity.messages import DemoStep, ImageOrder, read_sensor, split_key
from sparring.engines.unity.records import RecordDecoder
from sparring.errors import GameError
from sparring.spec import BehaviorSpec, SensorKind
from sparring.steps import DECIDING, Array, Steps

_BATCH_BYTES = 16 << 20  # decoded at a time
_SAMPLE_RECORDS = 8

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Recording:
    """What a file stores. Which observation an action answers is for `arrange` to say."""

    path: Path
    key: str  # the behavior's name, with "?team=<number>" unless the file is very old
    spec: BehaviorSpec
    steps: Steps  # [T]; `agent` is signed, as in Unity
    continuous: Array  # [T, A] float32
    discrete: Array  # [T, B] int64
    has_action: Array  # [T] bool; the action is zeros where false
    legacy_actions: bool  # all in one field, as before package 1.7
    cut_short: bool

    @property
    def name(self) -> str:
        return split_key(self.key)[0]


def open_decoder(
    file: DemoFile, live: BehaviorSpec | None = None, floats: FloatOrder = "auto"
) -> RecordDecoder:
    """A decoder for the file's records. A file does not say which package wrote it, so some layout is inferred."""
    try:
        # Only packages before 3.0 leave their axes unlabelled, unless a custom sensor does.
        decoder = _decoder(file, ImageOrder(shape_channels_first=False, floats_channels_first=False))
        as_declared = _decoder(file, ImageOrder(shape_channels_first=True, floats_channels_first=False))
        channels_first = live is not None and not fits(decoder.spec, live) and fits(as_declared.spec, live)
        check_decoded_size(file.path, decoder.spec, len(file.steps))
        order = ImageOrder(channels_first, _floats_channels_first(file, channels_first, floats))
        return _decoder(file, order)
    except (DecodeError, GameError) as error:
        raise _unusable(file, error) from error


def fits(recorded: BehaviorSpec, live: BehaviorSpec) -> bool:
    """Like `BehaviorSpec.fits`, but the empty vectors of old recordings do not count."""
    recorded, live = _without_empty_sensors(recorded), _without_empty_sensors(live)
    return recorded.fits(live) and not recorded.moved_sensors(live)


def decode_file(file: DemoFile, decoder: RecordDecoder) -> Recording:
    try:
        actions, has_action, legacy = _decode_actions(file, decoder.spec)
        steps = _decode_records(file, decoder)
    except (DecodeError, GameError) as error:
        raise _unusable(file, error) from error
    spec = decoder.spec
    continuous, discrete = np.hsplit(actions, [spec.continuous])
    _check_values(file.path, spec, steps, continuous, discrete)
    columns = continuous, discrete.astype(np.int64), has_action
    return Recording(file.path, file.brain.key, spec, steps, *columns, legacy, file.cut_short)


def _without_empty_sensors(spec: BehaviorSpec) -> BehaviorSpec:
    return replace(spec, sensors=tuple(sensor for sensor in spec.sensors if all(sensor.shape)))


def _decoder(file: DemoFile, order: ImageOrder) -> RecordDecoder:
    return RecordDecoder(split_key(file.brain.key)[0], file.brain, file.steps[0], order)


def _unusable(file: DemoFile, error: Exception) -> DemoError:
    problem = str(error) if isinstance(error, GameError) else "One of its records is damaged."
    return DemoError(f"{file.path} cannot be used. {problem} Restore the file, or record it again.")


def _floats_channels_first(file: DemoFile, shape_channels_first: bool, floats: FloatOrder) -> bool:
    """Packages 3.0.0 to 4.0.0 declare [C, H, W] but write channels last. Only the pixels can tell."""
    if file.brain.floats_channels_first:
        return True
    orders = [ImageOrder(shape_channels_first, first) for first in (True, False)]
    observations = DemoStep.FromString(file.steps[0]).record.observations
    doubtful = [
        index
        for index, wire in enumerate(read_sensor(file.brain.key, each, orders[0]) for each in observations)
        if wire.sensor.kind is SensorKind.IMAGE and not wire.compressed
        if wire.sensor.shape == wire.declared_shape and wire.sensor.shape[0] > 1
    ]
    if not doubtful or floats != "auto":
        return bool(doubtful) and floats == "chw"
    sample = b"".join(file.steps[:: -(-len(file.steps) // _SAMPLE_RECORDS)])
    readings = [_decoder(file, order).decode(sample).observations for order in orders]
    first, last = (sum(_roughness(reading[index]) for index in doubtful) for reading in readings)
    logger.warning(
        f"{file.path} does not say how its uncompressed images are laid out. Reading them as "
        f"{'chw' if first <= last else 'hwc'}, which gives the smoother pictures. "
        "To choose, set demo_image_order, or pass --float-image-order to `sparring imitate`."
    )
    return first <= last


def _roughness(images: Array) -> float:
    """How much neighbouring pixels of [N, C, H, W] images differ."""
    with np.errstate(all="ignore"):  # NaN is reported later, with its record.
        return sum(float(np.abs(np.diff(images, axis=axis)).sum()) for axis in (2, 3))


def _decode_actions(file: DemoFile, spec: BehaviorSpec) -> tuple[Array, Array, bool]:
    """[T, C] continuous then discrete values, [T] where there are any, and whether all are in the old field."""
    actions = np.zeros((len(file.steps), spec.components), np.float32)
    has_action, legacy = np.zeros(len(file.steps), bool), True
    for index, step in enumerate(file.steps):
        action = DemoStep.FromString(step).action
        continuous, discrete = action.continuous[:], action.discrete[:]
        if continuous or discrete:
            legacy = False
        else:
            continuous, discrete = action.legacy[: spec.continuous], action.legacy[spec.continuous :]
        if not continuous and not discrete:
            continue
        if (len(continuous), len(discrete)) != (spec.continuous, len(spec.branches)):
            raise GameError(
                f"Record {index} has {len(continuous)} continuous and {len(discrete)} discrete action values, "
                f"but the file declares {spec.continuous} and {len(spec.branches)}."
            )
        actions[index], has_action[index] = continuous + discrete, True
    return actions, has_action, legacy


def _decode_records(file: DemoFile, decoder: RecordDecoder) -> Steps:
    """In batches, because decoding holds several copies of what it works on."""
    count, size = len(file.steps), max(1, _BATCH_BYTES // decoded_row_bytes(decoder.spec))
    observations = [np.empty((count, *sensor.shape), sensor.dtype) for sensor in decoder.spec.sensors]
    parts = []
    for start in range(0, count, size):
        batch = file.steps[start : start + size]
        part = decoder.decode(b"".join(batch))
        if len(part) != len(batch):
            raise DecodeError("a step does not hold exactly one record")
        for column, values in zip(observations, part.observations, strict=True):
            column[start : start + size] = values
        part.observations = []
        parts.append(part)
    steps = Steps.join(parts)
    steps.observations, steps.agent = observations, steps.agent.astype(np.int32).astype(np.int64)
    return steps


def _check_values(path: Path, spec: BehaviorSpec, steps: Steps, continuous: Array, discrete: Array) -> None:
    """One NaN would otherwise spread through the weights without a word."""
    floats = {"a reward": steps.reward, "a group reward": steps.group_reward, "an action": continuous}
    for index, values in enumerate(steps.observations):
        if values.dtype == np.float32:
            floats[f"a value of sensor {spec.sensors[index].name or index!r}"] = values
    checks = {f"{what} that is NaN or infinite": np.isfinite(values) for what, values in floats.items()}
    with np.errstate(invalid="ignore"):
        in_range = (discrete >= 0) & (discrete < spec.branches)
    checks[f"an action outside the branches {list(spec.branches)}"] = in_range
    for problem, good in checks.items():
        if not good.all():
            record = np.unravel_index(good.argmin(), good.shape)[0]
            raise DemoError(
                f"{path}: record {record} has {problem}. Mend that in the game, and record again."
            )


class LinkedRows(NamedTuple):
    """A recording as R rows of a linked table. A linked row's successor is the row after it."""

    record: Array  # [R] the record that holds the row's observation and reward
    answer: Array  # [R] the record that holds its action; -1 for an ending, or where the action is unknown
    ending: Array  # [R]
    episode: Array  # [R] counted from 0
    age: Array  # [R]


def detect_pairing(recording: Recording) -> Literal["next", "same"]:
    """Unity writes a record before it decides, so the answer is in the next. Only converted files are shifted.

    Those have negative ids, but so have old files that were never converted, such as ExpertHallway.demo.
    The shift shows at the ends: it leaves the last record without an action, and gives the first one.
    """
    first_acts = recording.continuous[0].any() or recording.discrete[0].any()
    shifted = first_acts if recording.cut_short else not recording.has_action[-1]
    return "same" if shifted and recording.steps.agent[0] < 0 else "next"


def arrange(recording: Recording, pairing: DemoPairing = "auto") -> LinkedRows:
    shifted = (detect_pairing(recording) if pairing == "auto" else pairing) == "same"
    record, ending = _split_endings(recording)
    ends, index = ending != DECIDING, np.arange(len(record))
    births = np.append(True, ends[:-1])
    age = index - np.maximum.accumulate(index * births)

    # The last row has no outcome, so it is never linked.
    answer = record[:-1] + (not shifted)
    known = recording.has_action if shifted else recording.has_action & ~_lost_actions(recording)
    linked = ~ends[:-1] & np.append(known, False)[answer]
    answer = np.append(np.where(linked, answer, -1), -1)

    kept = ~ends | np.append(False, linked)  # An ending that no action leads to is of no use.
    episode = np.cumsum(births & ~ends) - 1
    return LinkedRows(record[kept], answer[kept], ending[kept], episode[kept], age[kept])


def _predates_teams(recording: Recording) -> bool:
    return recording.legacy_actions and recording.key == recording.name


def _split_endings(recording: Recording) -> tuple[Array, Array]:
    """Each row's record and ending. In the oldest files an ending is also the next episode's first decision."""
    ending = recording.steps.ending
    record = np.repeat(np.arange(len(ending)), 1 + (ending != DECIDING) * _predates_teams(recording))
    is_copy = np.diff(record, prepend=-1) == 0
    return record, np.where(is_copy, DECIDING, ending[record]).astype(np.int8)


def _lost_actions(recording: Recording) -> Array:
    """[T] the endings that repeat the action of the record before them, instead of holding their own.

    Some packages before 1.4 do that at every ending, and others only after an episode's first decision.
    """
    ends = recording.steps.ending != DECIDING
    if not recording.legacy_actions or _predates_teams(recording):
        return np.zeros_like(ends)
    actions = np.hstack([recording.continuous, recording.discrete])
    repeats = np.append(True, (actions[1:] == actions[:-1]).all(axis=1))
    after_first_decision = np.append([False, False], ends)[:-2]
    return ends & repeats & (after_first_decision | repeats[ends].all())
