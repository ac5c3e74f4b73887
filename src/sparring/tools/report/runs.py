"""A run's folder, Sparring's or ML-Agents', read as far as it can be. No code that it names is imported."""

import json
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, Field, FiniteFloat

from sparring.checkpoints.folder import RunFolder
from sparring.config.yaml_file import read_yaml
from sparring.errors import CheckpointError, ConfigError
from sparring.files import current
from sparring.health.findings import Finding, read_findings
from sparring.metrics.writers import METRICS_FILE
from sparring.tools.report.history import EVENT_FILES, Curve, read_histories
from sparring.tools.standings import TOURNAMENT_FILE, Tournament

MAX_RUNS = 100
SPARRING = "Sparring"

SettingPath = tuple[str, ...]  # the path to a setting
_SEED = "env_settings", "seed"

STAGES = ("game", "acting", "learning", "workers", "callbacks", "saving", "startup", "other")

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


@dataclass(frozen=True)
class Timing:
    """Where a run's time went."""

    seconds: dict[str, float]  # by stage, in the order of `STAGES`
    threaded: bool  # whether learning went on meanwhile, and so is missing


@dataclass(frozen=True)
class BehaviorCurves:
    """What one behavior of a run has logged."""

    curves: dict[str, Curve]  # by tag
    step: int  # of its last summary
    seconds: float
    resumes: int


@dataclass(frozen=True)
class StoredRun:
    """All that the report knows of a run."""

    name: str
    trainer: str  # with its version, if that is known
    behaviors: dict[str, BehaviorCurves]
    settings: dict[SettingPath, str]
    timing: Timing | None
    findings: list[Finding]
    problems: list[str]  # with its files
    tournament: Tournament | None = None


def read_runs(paths: Sequence[Path]) -> list[StoredRun]:
    """Read the runs at `paths`. Each is a run, or a folder with runs in it or one level further down."""
    folders = list(dict.fromkeys(folder.resolve() for path in paths for folder in _find_runs(path)))
    if len(folders) > MAX_RUNS:
        raise ConfigError(
            f"That is {len(folders):,} runs, and a report holds at most {MAX_RUNS}. Name fewer."
        )
    return [_read_run(folder, _short_name(folder, folders)) for folder in folders]


def _find_runs(path: Path) -> list[Path]:
    if _is_run(path):
        return [path]
    # What --force moved aside, and what lies inside a run, is read only when it is named.
    outer = [each for each in sorted(path.glob("*")) if ".replaced-" not in each.name]
    candidates = [run for each in outer for run in ([each] if _is_run(each) else sorted(each.glob("*")))]
    found = list(filter(_is_run, candidates))
    if not found:
        what = "holds no run" if path.exists() else "does not exist"
        raise ConfigError(f"{path} {what}. Name a run's folder, such as results/ppo, or a folder of runs.")
    return found


def _is_run(path: Path) -> bool:
    files = RunFolder(path).configuration, path / METRICS_FILE
    return any(map(Path.is_file, files)) or any(path.glob(EVENT_FILES))


def _short_name(folder: Path, everyone: list[Path]) -> str:
    """The end of its path that no other has."""
    for length in range(1, len(folder.parts)):
        if sum(other.parts[-length:] == folder.parts[-length:] for other in everyone) == 1:
            return "/".join(folder.parts[-length:])
    return os.fspath(folder)


def _read_run(folder: Path, name: str) -> StoredRun:
    problems: list[str] = []
    behaviors = {
        behavior: BehaviorCurves(
            history.curves(), history.rows[-1].step, history.rows[-1].seconds, history.resumes
        )
        for behavior, history in read_histories(folder, problems).items()
    }
    if not behaviors:
        problems.append("It has written no summary, so it has no curves.")
    settings, timing = _read_settings(folder, list(behaviors), problems), None
    try:
        timing = read_timing(current(RunFolder(folder).logs / "timers.json"))
    except FileNotFoundError:
        pass  # It is written at the end.
    except (OSError, ValueError):
        problems.append("run_logs/timers.json cannot be read.")
    try:
        tournament = Tournament.read(file) if (file := folder / TOURNAMENT_FILE).is_file() else None
    except CheckpointError as error:
        tournament = None
        problems.append(str(error))
    findings = read_findings(folder)
    return StoredRun(name, _trainer(folder), behaviors, settings, timing, findings, problems, tournament)


def _trainer(folder: Path) -> str:
    version = ""
    with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        status = json.loads((RunFolder(folder).logs / "training_status.json").read_bytes())
        version = str(status["metadata"]["mlagents_version"])
    our_files = (folder / METRICS_FILE).exists() or any(folder.glob(f"{EVENT_FILES}.sparring"))
    return SPARRING if our_files or version.startswith("sparring") else f"ML-Agents {version}".strip()


def _read_settings(folder: Path, behaviors: list[str], problems: list[str]) -> dict[SettingPath, str]:
    """Read configuration.yaml as text.

    `load_settings` would refuse other versions' keys, fill in this version's defaults, and import a user's classes.
    """
    try:
        values = read_yaml(current(RunFolder(folder).configuration)).values
    except ConfigError:
        problems.append("configuration.yaml is missing or cannot be read, so its settings are unknown.")
        return {}
    defaults, listed = values.pop("default_settings", None), values.pop("behaviors", None)
    resolved = dict.fromkeys(behaviors, defaults) | (listed if isinstance(listed, dict) else {})
    settings = dict(_flatten({"behaviors": resolved, **values}, ()))
    unresolved = values.get("preset") == "tuned" or settings.get(_SEED) == "-1"
    if unresolved and _trainer(folder) == SPARRING:
        settings |= _from_checkpoints(folder, settings)
    return settings


def _from_checkpoints(folder: Path, written: dict[SettingPath, str]) -> dict[SettingPath, str]:
    """The seed and the preset's values, which the configuration.yaml of version 0.1.0 lacks."""
    from sparring.checkpoints.checkpoint import read_checkpoint  # Only here is PyTorch needed.

    found: dict[SettingPath, str] = {}
    for path in RunFolder(folder).newest_checkpoints():
        with suppress(CheckpointError):
            checkpoint = read_checkpoint(path)
            own = checkpoint.settings.hyperparameters.model_dump(mode="json")
            found |= dict(_flatten(own, ("behaviors", checkpoint.behavior, "hyperparameters")))
            found[_SEED] = str(checkpoint.seed)
    # The file leaves out Sparring's own switches while they are off.
    return {key: value for key, value in found.items() if key in written or value == "True"}


def _flatten(value: Any, key: SettingPath) -> Iterator[tuple[SettingPath, str]]:
    if isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flatten(item, (*key, str(name)))
        return
    text = "null" if value is None else str(value)
    with suppress(ValueError):  # so that 20 equals 20.0
        text = f"{float(text):.15g}"
    yield key, text


class _Timer(BaseModel):
    own: FiniteFloat = Field(alias="self")  # seconds that none of its children took
    is_parallel: bool = False  # in another process or thread, whose time overlaps the main thread's
    children: dict[str, Self] = {}


def read_timing(file: Path) -> Timing:
    """Where a run's time went, by the timers.json of Sparring or ML-Agents. Raises OSError or ValueError."""
    root, seconds = _Timer.model_validate_json(file.read_bytes()), defaultdict[str, float](float)
    _add_to_stages(root, "other", seconds)
    threads = root.children.get("TrainerController.start_learning", root).children.get("trainer_threads")
    threaded = threads is not None and bool(threads.children)
    return Timing({stage: seconds[stage] for stage in STAGES if seconds[stage] > 0}, threaded)


def _add_to_stages(timer: _Timer, stage: str, seconds: dict[str, float]) -> None:
    seconds[stage] += timer.own
    for name, child in timer.children.items():
        if not child.is_parallel:
            # Below ML-Agents' env_step, `workers` only gathers the timers of the games' processes.
            inherits = name == "workers" and stage == "game"
            _add_to_stages(child, stage if inherits else _STAGE_OF.get(name, stage), seconds)
