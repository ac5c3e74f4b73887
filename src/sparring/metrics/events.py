"""TensorBoard event files."""

import io
import textwrap
import time
from pathlib import Path

import numpy as np
from tensorboard.compat.proto import event_pb2, summary_pb2, types_pb2
from tensorboard.summary.writer.record_writer import RecordWriter

from sparring.metrics.logfiles import LogFile, WriteGuard
from sparring.metrics.summary import Summary
from sparring.metrics.tally import BUCKET_LIMITS, Histogram


class EventFile:
    """A new event file in a behavior's folder, which continues that folder's curves from `step`."""

    def __init__(self, folder: Path, guard: WriteGuard, *, step: int, settings_text: str) -> None:
        now = time.time()
        # TensorBoard reads a folder's files in the order of their names.
        self.log = LogFile(folder / f"events.out.tfevents.{now:.6f}.sparring", guard)
        self.log.append(_records(_header(now, step, settings_text)))

    def write(self, summary: Summary) -> None:
        event = event_pb2.Event(wall_time=summary.wall_time, step=summary.step)
        for tag, figure in summary.figures.items():
            event.summary.value.add(tag=tag, simple_value=figure.value)
            if figure.histogram is not None and figure.histogram.moments.count:
                event.summary.value.add(tag=f"{tag}_hist", histo=_histogram_proto(figure.histogram))
        self.log.append(_records([event]))


def _header(now: float, step: int, settings_text: str) -> list[event_pb2.Event]:
    version = event_pb2.Event(wall_time=now, file_version="brain.Event:2")

    # A START makes TensorBoard forget what earlier files said from that step on. It ignores the first
    # START in a folder, and ML-Agents' files have none, so there are two.
    start = event_pb2.Event(wall_time=now, step=step + 1 if step else 0)
    start.session_log.status = event_pb2.SessionLog.START

    settings = event_pb2.Event(wall_time=now, step=step)
    text = settings.summary.value.add(tag="Hyperparameters/text_summary")
    text.metadata.plugin_data.plugin_name = "text"
    text.tensor.dtype = types_pb2.DT_STRING
    text.tensor.tensor_shape.dim.add(size=1)
    # TensorBoard renders Markdown, in which indented lines stay as they are.
    text.tensor.string_val.append(textwrap.indent(settings_text, "    ").encode(errors="backslashreplace"))
    return [version, start, start, settings]


def _histogram_proto(histogram: Histogram) -> summary_pb2.HistogramProto:
    # A bucket starts where the previous one ends, so each gap needs only its last empty bucket.
    filled = np.flatnonzero(histogram.counts)
    kept = np.union1d(filled, np.maximum(filled - 1, 0))
    moments = histogram.moments
    return summary_pb2.HistogramProto(
        min=moments.low,
        max=moments.high,
        num=moments.count,
        sum=moments.total,
        sum_squares=moments.squared_deviation + moments.total * moments.mean,
        bucket_limit=BUCKET_LIMITS[kept].tolist(),
        bucket=histogram.counts[kept].tolist(),
    )


def _records(events: list[event_pb2.Event]) -> bytes:
    buffer = io.BytesIO()
    writer = RecordWriter(buffer)
    for event in events:
        writer.write(event.SerializeToString())
    return buffer.getvalue()
