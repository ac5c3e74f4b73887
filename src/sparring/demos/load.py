"""Recordings as a linked table, with each observation beside the action that was taken after it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sparring.config.rewards import DemoPairing, DemoSettings, FloatOrder
from sparring.demos.framing import (
    DemoError,
    check_decoded_size,
    check_file_size,
    decoded_row_bytes,
    find_demos,
    is_json,
    read_file,
)
from sparring.demos.godot import demonstrated_table
from sparring.demos.recording import LinkedRows, Recording, arrange, decode_file, fits, open_decoder
from sparring.experience.table import Experience
from sparring.spec import BehaviorSpec
from sparring.steps import Array

_COPY_BYTES = 16 << 20  # converted at a time


@dataclass(frozen=True)
class Demonstrations:
    """The episodes of one behavior.

    In `table`, an episode's rows are consecutive and share an `agent`, counted from 0. Only rows with a
    successor hold an action, and there is at least one. `continuous` is in the game's scale.
    """

    name: str  # of the behavior, without its team
    spec: BehaviorSpec
    table: Experience


def load_demonstrations(
    path: Path,
    *,
    live: BehaviorSpec | None = None,
    pairing: DemoPairing = "auto",
    float_image_order: FloatOrder = "auto",
) -> Demonstrations:
    """Read a `.demo` file or one of Godot's, or all those in a folder.

    Args:
        live: the game's behavior. The recordings must fit it, and are converted to its types.
        pairing: whether the answer to an observation is in the "next" record or in the "same" one.
        float_image_order: the layout of uncompressed [C, H, W] images, where the file does not settle it.
    """
    if is_json((paths := find_demos(path))[0]):
        if live is None:
            raise DemoError(
                f"{path} does not say what its numbers stand for. Name its game: --env godot:PATH."
            )
        return Demonstrations(paths[0].stem, live, demonstrated_table(paths, live))
    recordings = _read_all(path, live, float_image_order)
    spec = live or recordings[0].spec
    arranged = [arrange(recording, pairing) for recording in recordings]
    if all((rows.answer < 0).all() for rows in arranged):
        raise DemoError(f"{path} holds no observation with the action taken after it. Record for longer.")
    table = Experience.blank(spec, 0, sum(len(rows.record) for rows in arranged))
    start = 0
    for recording, rows in zip(recordings, arranged, strict=True):
        _fill(table, start, recording, rows)
        start += len(rows.record)
    _allow_recorded_actions(table, spec)
    return Demonstrations(recordings[0].name, spec, table)


def configured_demonstrations(settings: DemoSettings, live: BehaviorSpec) -> Experience:
    """The table of the recordings that a config names."""
    path, pairing, order = Path(settings.demo_path), settings.demo_pairing, settings.demo_image_order
    return load_demonstrations(path, live=live, pairing=pairing, float_image_order=order).table


def _read_all(path: Path, live: BehaviorSpec | None, floats: FloatOrder) -> list[Recording]:
    paths = find_demos(path)
    check_file_size(path, [each.stat().st_size for each in paths])
    recordings: list[Recording] = []
    wanted, records = live, 0
    for file in map(read_file, paths):
        decoder = open_decoder(file, wanted, floats)
        wanted = wanted or decoder.spec
        if not fits(decoder.spec, wanted):
            raise _misfit(file.path, decoder.spec, wanted, None if live else paths[0])
        records += len(file.steps)
        check_decoded_size(path, max(wanted, decoder.spec, key=decoded_row_bytes), records)
        recordings.append(decode_file(file, decoder))
    return recordings


def _misfit(path: Path, recorded: BehaviorSpec, wanted: BehaviorSpec, first_file: Path | None) -> DemoError:
    if first_file:
        other = first_file.name
        remedy = "Keep the recordings of each behavior in a folder of their own."
    else:
        other = "the game"
        remedy = "Record it again, or restore the sensors and actions that it was made with."
    return DemoError(
        f"{path} does not fit {other}.\n  The recording has: {recorded.describe()}\n"
        f"  But {other} has: {wanted.describe()}\n{remedy}"
    )


def _fill(table: Experience, start: int, recording: Recording, rows: LinkedRows) -> None:
    """Write a recording's rows into the table, from `start` on."""
    index, steps = start + np.arange(len(rows.record)), recording.steps
    table.agent[index] = rows.episode + (table.agent[start - 1] + 1 if start else 0)
    table.exchange[index], table.age[index], table.ending[index] = index, rows.age, rows.ending
    table.masks[index] = steps.masks[rows.record]
    earned = rows.age > 0  # A reward that comes before any action belongs to none.
    table.reward[index[earned]] = steps.reward[rows.record[earned]]
    table.group_reward[index[earned]] = steps.group_reward[rows.record[earned]]

    linked, answers = index[rows.answer >= 0], rows.answer[rows.answer >= 0]
    table.successor[linked] = linked + 1
    table.continuous[linked] = recording.continuous[answers]
    table.discrete[linked] = recording.discrete[answers]

    targets = [column for column in table.observations if column.size]
    for target, source in zip(targets, (each for each in steps.observations if each.size), strict=True):
        size = max(1, _COPY_BYTES // source[0].nbytes)
        for at in range(0, len(index), size):
            target[index[at : at + size]] = _as_type(source[rows.record[at : at + size]], target.dtype)


def _as_type(values: Array, dtype: np.dtype[np.generic]) -> Array:
    """Images are bytes if they were compressed, and floats from 0 to 1 if not."""
    if values.dtype == dtype:
        return values
    return (values.clip(0, 1) * 255).round() if dtype == np.uint8 else values / np.float32(255)


def _allow_recorded_actions(table: Experience, spec: BehaviorSpec) -> None:
    """A heuristic may ignore the mask. Its action would then have probability zero, and an infinite loss."""
    rows = table.transitions()
    starts = np.cumsum([0, *spec.branches])[:-1]
    table.masks[rows[:, None], starts + table.discrete[rows]] = True
