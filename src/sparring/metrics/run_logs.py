"""The files in run_logs/ that have ML-Agents' formats: timers.json and training_status.json."""

import json
import logging
import sys
import time
from collections import defaultdict
from collections.abc import Collection
from importlib.metadata import version
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from sparring.engines.unity.messages import PROTOCOL_VERSION
from sparring.files import current, saving
from sparring.metrics.logfiles import WRITER_VERSION, WriteGuard, finite_or_none
from sparring.metrics.summary import Summary

logger = logging.getLogger(__name__)


class Timers:
    """A stopwatch whose laps are credited to named stages, so that the stages never overlap."""

    def __init__(self) -> None:
        self._started = self._last_lap = perf_counter()
        self.seconds: defaultdict[str, float] = defaultdict(float)  # by stage, in order of first appearance
        self.counts: defaultdict[str, int] = defaultdict(int)  # laps by stage

    def lap(self, name: str) -> None:
        """Credit the time since the previous lap, or since creation, to `name`."""
        now = perf_counter()
        self.seconds[name] += now - self._last_lap
        self.counts[name] += 1
        self._last_lap = now

    @property
    def elapsed(self) -> float:
        """Seconds since creation, the lap under way included."""
        return perf_counter() - self._started


class Gauges:
    """The last, lowest and highest summary of every tag, by its name in timers.json."""

    def __init__(self) -> None:
        self.readings: dict[str, dict[str, Any]] = {}

    def add(self, summary: Summary) -> None:
        """Take in the mean and the sum of each of the summary's tags."""
        figures = {tag: (f.statistics.mean, f.statistics.total) for tag, f in summary.metrics.items()}
        figures["Step"] = (summary.step, summary.step)
        figures["Is Training"] = (summary.training, summary.training)
        for tag, (mean, total) in figures.items():
            name = f"{summary.behavior}.{tag}".replace("/", ".").replace(" ", "")
            self._read(f"{name}.mean", finite_or_none(mean))
            self._read(f"{name}.sum", finite_or_none(total))

    def _read(self, name: str, value: float | None) -> None:
        old = self.readings.get(name, {"min": None, "max": None, "count": 0})
        finite = [each for each in (value, old["min"], old["max"]) if each is not None]
        low, high = min(finite, default=None), max(finite, default=None)
        self.readings[name] = {"value": value, "min": low, "max": high, "count": old["count"] + 1}


def write_timers(path: Path, timers: Timers, gauges: Gauges) -> None:
    """Replace timers.json."""
    seconds, counts, total = timers.seconds, timers.counts, timers.elapsed
    root = {
        "name": "root",
        "gauges": gauges.readings,
        "metadata": _metadata(total),
        "total": total,
        "count": 1,
        "self": max(total - sum(seconds.values()), 0.0),
        "children": {
            stage: {"total": spent, "count": counts[stage], "self": spent} for stage, spent in seconds.items()
        },
    }
    with saving(path) as file:
        file.write(json.dumps(root, indent=4, allow_nan=False).encode())


def _metadata(elapsed: float) -> dict[str, str]:
    now = time.time()
    return {
        "timer_format_version": "0.1.0",
        "start_time_seconds": str(int(now - elapsed)),
        "python_version": sys.version,
        "command_line_arguments": " ".join(sys.argv),
        "mlagents_version": WRITER_VERSION,
        "mlagents_envs_version": WRITER_VERSION,
        "communication_protocol_version": PROTOCOL_VERSION,
        "pytorch_version": version("torch"),
        "numpy_version": np.__version__,
        "end_time_seconds": str(int(now)),
    }


JsonObject = dict[str, Any]


class TrainingStatus:
    """Keeps training_status.json, and rewrites it at each change. What else it holds, such as lessons, stays."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._guard = WriteGuard()
        self._sections = _load(current(path))
        self._section("metadata").update(
            stats_format_version="0.3.0", mlagents_version=WRITER_VERSION, torch_version=version("torch")
        )

    def note(self, section: str, values: JsonObject) -> None:
        """Set keys under a behavior or a parameter. They are written with the next change."""
        self._section(section).update(values)

    def add_checkpoint(
        self, behavior: str, *, step: int, model: Path | None, checkpoint: Path, reward: float | None
    ) -> None:
        """List a checkpoint, in place of any at that step or later. `model` is None if the export failed."""
        entry = {
            "steps": int(step),
            "file_path": None if model is None else str(model),
            "reward": finite_or_none(reward),
            "creation_time": time.time(),
            "auxillary_file_paths": [str(checkpoint)],  # ML-Agents' spelling
        }
        earlier = [old for old in self._checkpoints(behavior) if old["steps"] < step]
        self._set(behavior, "checkpoints", [*earlier, entry])

    def keep_checkpoints(self, behavior: str, steps: Collection[int]) -> None:
        """Drop the entries of all other steps. Their files are the caller's to delete."""
        self._set(behavior, "checkpoints", [c for c in self._checkpoints(behavior) if c["steps"] in steps])

    def set_final(self, behavior: str, model: Path) -> None:
        """Record `model` as the copy of the newest listed export."""
        checkpoints = self._checkpoints(behavior)
        candidates = [entry for entry in checkpoints if entry.get("file_path")] or checkpoints or [{}]
        self._set(behavior, "final_checkpoint", {**candidates[-1], "file_path": str(model)})

    def _section(self, name: str) -> JsonObject:
        return self._sections.setdefault(name, {})

    def _checkpoints(self, behavior: str) -> list[JsonObject]:
        return self._section(behavior).get("checkpoints", [])

    def _set(self, behavior: str, key: str, value: object) -> None:
        self._section(behavior)[key] = value
        with self._guard.writing(self._path), saving(self._path, remind=False) as file:
            file.write(json.dumps(self._sections, indent=4).encode())


def _load(path: Path) -> dict[str, JsonObject]:
    try:
        # ML-Agents can write NaN, which is not JSON.
        sections = json.loads(path.read_bytes(), parse_constant=lambda _: None)
        if not (isinstance(sections, dict) and all(map(_is_section, sections.values()))):
            raise ValueError("it is not laid out as a training status")
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, RecursionError) as error:
        logger.warning("Cannot read %s: %s. Its list of checkpoints starts afresh.", path, error)
        return {}
    return sections


def _is_section(section: object) -> bool:
    if not isinstance(section, dict):
        return False
    checkpoints = section.get("checkpoints", [])
    return isinstance(checkpoints, list) and all(
        isinstance(entry, dict) and isinstance(entry.get("steps"), int) for entry in checkpoints
    )
