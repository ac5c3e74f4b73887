"""Where summaries go: metrics.jsonl, TensorBoard, the writers of ML-Agents' plugins, and Weights & Biases."""

import io
import json
import logging
import os
import secrets
import textwrap
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from enum import Enum
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml
from tensorboard.compat.proto import event_pb2, summary_pb2, types_pb2
from tensorboard.summary.writer.record_writer import RecordWriter

from sparring.config.behavior import BehaviorSettings
from sparring.config.settings import RunSettings
from sparring.errors import ConfigError
from sparring.files import write_atomically
from sparring.metrics.logfiles import finite_or_none
from sparring.metrics.summary import BUCKET_LIMITS, Histogram, Summary
from sparring.steps import Aggregation

logger = logging.getLogger(__name__)

METRICS_FILE = "metrics.jsonl"
_JSON_VERSION = 1
_PLUGIN_GROUP = "mlagents.stats_writer"


def summary_json(summary: Summary) -> bytes:
    """Encode a summary as a line of metrics.jsonl."""
    row = {
        "version": _JSON_VERSION,
        "behavior": summary.behavior,
        "step": int(summary.step),
        "wall_time": summary.wall_time,
        "steps_per_second": float(summary.steps_per_second),
        "training": bool(summary.training),
        "episodes": summary.episodes,
        "tags": {tag: finite_or_none(metric.value) for tag, metric in summary.metrics.items()},
    }
    return f"{json.dumps(row, allow_nan=False)}\n".encode()


def event_file_name() -> str:
    """Name a new event file by the time, since TensorBoard reads a folder's files in the order of their names."""
    return f"events.out.tfevents.{time.time():.6f}.sparring"


def summary_event(summary: Summary) -> bytes:
    """Encode a summary as one event, with a scalar for each tag and any histograms."""
    event = event_pb2.Event(wall_time=summary.wall_time, step=summary.step)
    for tag, metric in summary.metrics.items():
        event.summary.value.add(tag=tag, simple_value=metric.value)
        if metric.histogram is not None and metric.histogram.statistics.count:
            event.summary.value.add(tag=f"{tag}_hist", histo=_histogram_proto(metric.histogram))
    return _records([event])


def first_events(step: int, settings: BehaviorSettings) -> bytes:
    """Encode the start of an event file, which continues its folder's curves from `step`."""
    now = time.time()
    version = event_pb2.Event(wall_time=now, file_version="brain.Event:2")

    # A START makes TensorBoard forget what earlier files said from that step on. It ignores the first
    # START in a folder, and ML-Agents' files have none, so there are two.
    start = event_pb2.Event(wall_time=now, step=step + 1 if step else 0)
    start.session_log.status = event_pb2.SessionLog.START

    described = event_pb2.Event(wall_time=now, step=step)
    text = described.summary.value.add(tag="Hyperparameters/text_summary")
    text.metadata.plugin_data.plugin_name = "text"
    text.tensor.dtype = types_pb2.DT_STRING
    text.tensor.tensor_shape.dim.add(size=1)
    settings_text = yaml.safe_dump(settings.model_dump(mode="json"), sort_keys=False, allow_unicode=True)
    # TensorBoard renders Markdown, in which indented lines stay as they are.
    text.tensor.string_val.append(textwrap.indent(settings_text, "    ").encode(errors="backslashreplace"))
    return _records([version, start, start, described])


def _histogram_proto(histogram: Histogram) -> summary_pb2.HistogramProto:
    # A bucket starts where the previous one ends, so each gap needs only its last empty bucket.
    filled = np.flatnonzero(histogram.counts)
    kept = np.union1d(filled, np.maximum(filled - 1, 0))
    statistics = histogram.statistics
    return summary_pb2.HistogramProto(
        min=statistics.low,
        max=statistics.high,
        num=statistics.count,
        sum=statistics.total,
        sum_squares=statistics.squared_deviation + statistics.total * statistics.mean,
        bucket_limit=BUCKET_LIMITS[kept].tolist(),
        bucket=histogram.counts[kept].tolist(),
    )


def _records(events: list[event_pb2.Event]) -> bytes:
    """Frame events as in a file. TensorBoard's own file writer would not survive a deleted folder."""
    buffer = io.BytesIO()
    writer = RecordWriter(buffer)
    for event in events:
        writer.write(event.SerializeToString())
    return buffer.getvalue()


class PropertyType(Enum):
    """What `add_property` is about. Names and values are those of ML-Agents."""

    HYPERPARAMETERS = "hyperparameters"
    SELF_PLAY = "selfplay"


class TagSummary(NamedTuple):
    """One tag's values in a period, with the members of ML-Agents' `StatsSummary`."""

    full_dist: list[float]
    aggregation_method: Aggregation

    @property
    def mean(self) -> float:
        return float(np.mean(self.full_dist))

    @property
    def std(self) -> float:
        return float(np.std(self.full_dist))

    @property
    def sum(self) -> float:
        return float(np.sum(self.full_dist))

    @property
    def num(self) -> int:
        return len(self.full_dist)

    @property
    def aggregated_value(self) -> float:
        return self.sum if self.aggregation_method is Aggregation.SUM else self.mean


def load_writers(settings: RunSettings) -> list[Any]:
    """The statistics writers that installed packages register for ML-Agents."""
    writers: list[Any] = []
    for plugin in entry_points(group=_PLUGIN_GROUP):
        # ML-Agents registers its own writers, which would repeat ours and delete the event files.
        if plugin.value.startswith("mlagents."):
            continue
        try:
            writers += list(plugin.load()(settings))
        except (Exception, SystemExit) as error:  # A plugin may raise anything.
            _warn_of_failure(f"plugin {plugin.name!r} ({plugin.value})", error)
        else:
            logger.info("Statistics also go to the plugin %r.", plugin.name)
    return writers


class WriterFeed:
    """Passes one behavior's values to statistics writers, calling them as ML-Agents does.

    A writer that fails is removed from `writers`, which all feeds share.
    """

    def __init__(self, behavior: str, settings: BehaviorSettings, writers: list[Any]) -> None:
        self._behavior, self._writers = behavior, writers
        self._period: dict[str, TagSummary] = {}
        self._call("add_property", PropertyType.HYPERPARAMETERS, settings.model_dump(mode="json"))
        if settings.self_play is not None:
            self._call("add_property", PropertyType.SELF_PLAY, True)

    def write(self, summary: Summary) -> None:
        """Hand over all values since the last summary."""
        self.add("Is Training", Aggregation.AVERAGE, [float(summary.training)])
        self.add("Step", Aggregation.AVERAGE, [float(summary.step)])
        period, self._period = self._period, {}
        self._call("write_stats", period, summary.step)

    def add(self, tag: str, aggregation: Aggregation, values: list[float]) -> None:
        """Pass values on as they come, and keep them for `write`."""
        for value in values if self._writers else ():
            if tag not in self._period or aggregation is Aggregation.MOST_RECENT:
                self._period[tag] = TagSummary([], aggregation)
            self._period[tag].full_dist.append(value)
            self._call("on_add_stat", tag, value, aggregation)

    def _call(self, method: str, *arguments: Any) -> None:
        for writer in tuple(self._writers):
            try:
                if method == "write_stats" or hasattr(writer, method):  # The others are optional.
                    getattr(writer, method)(self._behavior, *arguments)
            except (Exception, SystemExit) as error:
                self._writers.remove(writer)
                _warn_of_failure(f"writer {type(writer).__name__}, in {method},", error)


def _warn_of_failure(what: str, error: BaseException) -> None:
    cause = f"{type(error).__name__}: {error}"
    logger.warning("The statistics %s failed, and the run goes on without it: %s", what, cause)
    logger.debug("Its traceback:", exc_info=error)


class WandbWriter:
    """A statistics writer for Weights & Biases. Each behavior's curves go under its name, along its own steps."""

    def __init__(self, run: Any) -> None:
        self._run = run
        self._defined: set[str] = set()

    def write_stats(self, behavior: str, values: Mapping[str, TagSummary], step: int) -> None:
        axis = f"{behavior}/Step"
        row = {f"{behavior}/{tag}": each.aggregated_value for tag, each in values.items()}
        for key in sorted(row.keys() - self._defined - {axis}):
            self._run.define_metric(key, step_metric=axis)
            self._defined.add(key)
        self._run.log(row | {axis: step})


def require_wandb(settings: RunSettings) -> None:
    """Refuse a `wandb_project` if the package is missing."""
    if settings.wandb_project is not None and find_spec("wandb") is None:
        raise ConfigError(
            'wandb_project needs Weights & Biases. Install it with: pip install "sparring[wandb]"'
        )


@contextmanager
def wandb_writers(settings: RunSettings, logs: Path) -> Iterator[list[WandbWriter]]:
    """One writer, or none if it is not wanted or cannot start."""
    run = None
    if settings.wandb_project is not None and not settings.checkpoint_settings.inference:
        with _warning_on_failure("start, and the run goes on without it"):
            run = _start_wandb(settings, logs)
    status = 1
    try:
        yield [] if run is None else [WandbWriter(run)]
        status = 0
    finally:
        if run is not None:
            with _warning_on_failure("finish"):
                run.finish(exit_code=status)


def _start_wandb(settings: RunSettings, logs: Path) -> Any:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # The user asked for curves, not for telemetry.
    import wandb

    kept = logs / "wandb_id.txt"  # So that a resumed run continues the same curves.
    if not kept.exists():
        write_atomically(kept, secrets.token_hex(8).encode())
    return wandb.init(
        project=settings.wandb_project,
        name=settings.checkpoint_settings.run_id,
        id=kept.read_text(encoding="utf-8").strip(),
        resume="allow",
        dir=str(logs),
        config=settings.model_dump(mode="json"),
        # It would take over standard output, which the live view needs.
        settings=wandb.Settings(console="off", quiet=True),
    )


@contextmanager
def _warning_on_failure(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The network, the login or the service may fail in any way.
        logger.warning("Weights & Biases could not %s: %s: %s", what, type(error).__name__, error)
