"""metrics.jsonl: the summaries, one JSON object a line."""

import json

from sparring.metrics.logfiles import finite_or_none
from sparring.metrics.summary import REWARD, Summary

FORMAT_VERSION = 1


def summary_json(summary: Summary) -> str:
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
    return json.dumps(row, allow_nan=False)
