"""run_logs/timers.json, in ML-Agents' format."""

import json
import sys
import time
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np

from sparring.engines.unity.replies import PROTOCOL_VERSION
from sparring.files import saving
from sparring.metrics.logfiles import WRITER_VERSION, finite_or_none
from sparring.metrics.summary import Summary
from sparring.metrics.timers import Timers


@dataclass(slots=True)
class _Gauge:
    value: float
    low: float
    high: float
    count: int = 1

    def update(self, value: float) -> None:
        self.value = value
        # Unlike min and max, these pass over a NaN.
        self.low = float(np.fmin(self.low, value))
        self.high = float(np.fmax(self.high, value))
        self.count += 1

    def as_json(self) -> dict[str, float | None]:
        figures = {"value": self.value, "min": self.low, "max": self.high}
        return {key: finite_or_none(figure) for key, figure in figures.items()} | {"count": self.count}


class TimersFile:
    """The stages' times, and gauges: the last, lowest and highest summary of every tag."""

    def __init__(self, timers: Timers) -> None:
        self._timers = timers
        self._gauges: dict[str, _Gauge] = {}

    def add(self, summary: Summary) -> None:
        readings = {tag: (f.moments.mean, f.moments.total) for tag, f in summary.figures.items()}
        readings["Step"] = (summary.step, summary.step)
        readings["Is Training"] = (summary.training, summary.training)
        for tag, (mean, total) in readings.items():
            name = f"{summary.behavior}.{tag}".replace("/", ".").replace(" ", "")
            self._read(f"{name}.mean", float(mean))
            self._read(f"{name}.sum", float(total))

    def write(self, path: Path) -> None:
        seconds, counts, total = self._timers.seconds, self._timers.counts, self._timers.elapsed
        root = {
            "name": "root",
            "gauges": {name: gauge.as_json() for name, gauge in self._gauges.items()},
            "metadata": _metadata(total),
            "total": total,
            "count": 1,
            "self": max(total - sum(seconds.values()), 0.0),
            "children": {
                stage: {"total": spent, "count": counts[stage], "self": spent}
                for stage, spent in seconds.items()
            },
        }
        with saving(path) as file:
            file.write(json.dumps(root, indent=4, allow_nan=False).encode())

    def _read(self, name: str, value: float) -> None:
        if name in self._gauges:
            self._gauges[name].update(value)
        else:
            self._gauges[name] = _Gauge(value, value, value)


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
