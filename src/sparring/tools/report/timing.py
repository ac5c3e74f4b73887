"""Where a run's time went, from the timers.json of Sparring or of ML-Agents."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import BaseModel, Field, FiniteFloat

STAGES = ("game", "acting", "learning", "workers", "saving", "startup", "other")

# By timer, the stage of the time in it and below it. Sparring's timers are named after their stages.
_STAGE_OF = {stage: stage for stage in STAGES} | {
    "env_step": "game",
    "SubprocessEnvManager._take_step": "acting",
    "trainer_advance": "learning",
    "RLTrainer._checkpoint": "saving",
    "TrainerController._save_models": "saving",
    "TrainerController._reset_env": "startup",
    "run_training.setup": "startup",
}


class _Timer(BaseModel):
    own: FiniteFloat = Field(alias="self")  # seconds that none of its children took
    is_parallel: bool = False  # in another process or thread, whose time overlaps the main thread's
    children: dict[str, Self] = {}


@dataclass(frozen=True)
class Timing:
    seconds: dict[str, float]  # by stage, in the order of `STAGES`
    threaded: bool  # whether learning went on meanwhile, and so is missing


def read_timing(file: Path) -> Timing:
    """Raises OSError or ValueError."""
    root, seconds = _Timer.model_validate_json(file.read_bytes()), defaultdict[str, float](float)
    _credit(root, "other", seconds)
    threads = root.children.get("TrainerController.start_learning", root).children.get("trainer_threads")
    threaded = threads is not None and bool(threads.children)
    return Timing({stage: seconds[stage] for stage in STAGES if seconds[stage] > 0}, threaded)


def _credit(timer: _Timer, stage: str, seconds: dict[str, float]) -> None:
    seconds[stage] += timer.own
    for name, child in timer.children.items():
        if not child.is_parallel:
            # Below ML-Agents' env_step, `workers` only gathers the timers of the games' processes.
            inherits = name == "workers" and stage == "game"
            _credit(child, stage if inherits else _STAGE_OF.get(name, stage), seconds)
