"""run_logs/training_status.json, in ML-Agents' format: the list of each behavior's checkpoints."""

import json
import logging
import time
from collections.abc import Collection
from importlib.metadata import version
from pathlib import Path
from typing import Any

from sparring.files import current, saving
from sparring.metrics.logfiles import WRITER_VERSION, WriteGuard, finite_or_none

logger = logging.getLogger(__name__)

JsonObject = dict[str, Any]


class TrainingStatus:
    """Every change rewrites the file. What else an existing file holds, such as lessons, is kept."""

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
