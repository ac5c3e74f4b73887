"""metrics.jsonl: the summaries, one JSON object a line."""

import json
import os
from pathlib import Path

from sparring.run.reporting.logfiles import append_whole, finite_or_none
from sparring.run.reporting.summary import REWARD, Summary

FORMAT_VERSION = 1


def append_summary(path: Path, summary: Summary) -> None:
    reward = summary.figures.get(REWARD)
    row = {
        "version": FORMAT_VERSION,
        "behavior": summary.behavior,
        "step": int(summary.step),
        "wall_time": summary.wall_time,
        "steps_per_second": float(summary.steps_per_second),
        "training": bool(summary.training),
        "episodes": reward.moments.count if reward else 0,
        "tags": {tag: finite_or_none(figure.value) for tag, figure in summary.figures.items()},
    }
    line = json.dumps(row, allow_nan=False) + "\n"
    append_whole(path, (b"\n" if _ends_mid_line(path) else b"") + line.encode())


def _ends_mid_line(path: Path) -> bool:
    """A power cut or an editor can leave the last line without its end."""
    if not path.exists() or path.stat().st_size == 0:
        return False
    with path.open("rb") as file:
        file.seek(-1, os.SEEK_END)
        return file.read(1) != b"\n"
