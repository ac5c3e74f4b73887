"""What a behavior logged, from TensorBoard's event files or from metrics.jsonl."""

import math
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np
from google.protobuf.message import DecodeError
from pydantic import BaseModel, ValidationError
from tensorboard.compat.proto import event_pb2
from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import masked_crc32c

from sparring.metrics.writers import METRICS_FILE
from sparring.steps import Array

EVENT_FILES = "*/events.out.tfevents.*"

# A record of an event file is its data's length, that length's checksum, the data, and the data's checksum.
_HEADER, _FOOTER = struct.Struct("<QI"), struct.Struct("<I")


class Curve(NamedTuple):
    """The P finite values of one tag, in order."""

    steps: Array  # [P]
    seconds: Array  # [P] of training, without the pauses before a resume
    values: Array  # [P]


class _LoggedSummary(NamedTuple):
    step: int
    seconds: float
    values: dict[str, float]  # by tag


@dataclass
class History:
    """One behavior's summaries."""

    rows: list[_LoggedSummary] = field(default_factory=list)
    resumes: int = 0

    def rewind(self, step: int) -> float:
        """Forget what was logged from `step` on, which a resumed run does again. Returns the seconds before that."""
        while self.rows and self.rows[-1].step >= step:
            self.rows.pop()
        return self.rows[-1].seconds if self.rows else 0.0

    def curves(self) -> dict[str, Curve]:
        """Each tag's finite values."""
        points: dict[str, list[tuple[int, float, float]]] = {}
        for step, seconds, values in self.rows:
            for tag, value in values.items():
                if math.isfinite(value):
                    points.setdefault(tag, []).append((step, seconds, value))
        return {tag: Curve(*np.array(own).T) for tag, own in points.items()}


def read_histories(folder: Path, problems: list[str]) -> dict[str, History]:
    """Read the history of each behavior of a run. What had to be skipped is added to `problems`."""
    histories: dict[str, History] = {}
    for file in sorted(folder.glob(EVENT_FILES)):  # Their names hold the time.
        _add_session(histories.setdefault(unquote(file.parent.name), History()), _events(file, problems))
    histories = {name: history for name, history in histories.items() if history.rows}
    # Only the event files hold what ML-Agents trained, so they come first.
    return histories or _read_metrics(folder / METRICS_FILE, problems)


def _events(file: Path, problems: list[str]) -> Iterator[event_pb2.Event]:
    name = f"{file.parent.name}/{file.name}"
    try:
        records, lost = _intact_records(file.read_bytes())
    except OSError as error:
        problems.append(f"Cannot read {name}: {error.strerror}.")
        return
    if lost:
        problems.append(f"{lost:,} bytes of {name} are damaged or unfinished, and were skipped.")
    for record in records:
        with suppress(DecodeError):
            yield event_pb2.Event.FromString(record)


def _intact_records(content: bytes) -> tuple[list[bytes], int]:
    """The data of the undamaged records, and how many bytes belong to none.

    TensorBoard's own reader gives up at the first damage, and would lose all that follows.
    """
    records, at, lost = [], 0, len(content)
    while (start := at + _HEADER.size) + _FOOTER.size <= len(content):
        length, checksum = _HEADER.unpack_from(content, at)
        end = start + length
        if not start < end <= len(content) - _FOOTER.size or masked_crc32c(content[at : at + 8]) != checksum:
            at += 1
            continue
        if (masked_crc32c(data := content[start:end]),) == _FOOTER.unpack_from(content, end):
            records.append(data)
            lost -= _HEADER.size + length + _FOOTER.size
        at = end + _FOOTER.size
    return records, lost


def _add_session(history: History, events: Iterator[event_pb2.Event]) -> None:
    """Add the events of one start of the trainer. ML-Agents writes an event for each tag, and Sparring one for all."""
    began, earlier = None, None  # the session's wall time, and the seconds of training before it
    for event in events:
        began = event.wall_time if began is None else began
        values = {
            each.tag: each.simple_value for each in event.summary.value if each.HasField("simple_value")
        }
        if not values:
            continue
        if earlier is None:
            earlier = history.rewind(event.step)
            history.resumes = history.resumes + 1 if history.rows else 0
        if history.rows and history.rows[-1].step == event.step:
            history.rows[-1].values.update(values)
        else:
            # The clock may have been set back.
            seconds = max(history.rewind(event.step), earlier + event.wall_time - began)
            history.rows.append(_LoggedSummary(event.step, seconds, values))


class _MetricsLine(BaseModel):
    behavior: str
    step: int
    steps_per_second: float
    tags: dict[str, float | None]


def _read_metrics(file: Path, problems: list[str]) -> dict[str, History]:
    histories: dict[str, History] = {}
    damaged = 0
    for text in file.read_bytes().splitlines() if file.is_file() else ():
        try:
            line = _MetricsLine.model_validate_json(text)
        except ValidationError:
            damaged += 1
            continue
        history = histories.setdefault(line.behavior, History())
        seconds = history.rewind(line.step)
        if line.steps_per_second > 0:
            seconds += (line.step - (history.rows[-1].step if history.rows else 0)) / line.steps_per_second
        values = {tag: value for tag, value in line.tags.items() if value is not None}
        history.rows.append(_LoggedSummary(line.step, seconds, values))
    if damaged:
        problems.append(f"Damaged lines of {file.name} were skipped: {damaged:,}.")
    return histories
