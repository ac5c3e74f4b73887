"""What a run's files are called, where they lie in its folder, and what happens to an earlier run that lies there."""

import glob
import hashlib
import logging
import os
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from sparring.config.settings import CheckpointSettings
from sparring.errors import CheckpointError, ConfigError
from sparring.files import entries, explain

logger = logging.getLogger(__name__)

NEWEST_CHECKPOINT = "checkpoint.pt"
SPARE_CHECKPOINT = "checkpoint-before.pt"
REPLAY = "last_replay_buffer.pt"
TENSORFLOW_FILES = "*.nn", "*/*.ckpt*"  # what ML-Agents saved before it used PyTorch
_SEED = re.compile(r"seed(\d+)")
_EVENTS = "*/events.out.tfevents*"

# What Windows forbids anywhere in a name or at its end, plus the escape character and a leading dot.
_UNSAFE = re.compile(r'[\x00-\x1f<>:"/\\|?*%]|[. ]\Z|\A\.')
_RESERVED = re.compile(
    r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?|run_logs|(metrics|findings)\.jsonl|configuration\.yaml", re.I
)
_SPARE = re.compile(r".*\.newer\d+", re.I)  # Its model would pass for one that waits to replace another's.
_TAKEN = re.compile(r"best|.*\.(onnx|partial|rest|newer\d+\.yaml)", re.I)  # by the run, or by another's model
_MOST_BYTES = 220  # of the 255 in a name; the rest is for a step and suffixes
_SHORTENED_BYTES = 48


@dataclass(frozen=True)
class RunFolder:
    """`<results_dir>/<run_id>`, laid out as ML-Agents does."""

    path: Path

    @property
    def logs(self) -> Path:
        return self.path / "run_logs"

    @property
    def configuration(self) -> Path:
        return self.path / "configuration.yaml"

    @property
    def untuned(self) -> Path:
        """The record of the hyperparameters that the preset replaced."""
        return self.logs / "untuned.json"

    @property
    def choices(self) -> Path:
        """What the auto preset chose, and why, as text."""
        return self.logs / "choices.txt"

    @property
    def lock(self) -> Path:
        """Beside the folder, which --force moves. Every link to the folder has the same."""
        real = Path(os.path.realpath(self.path))
        return real.with_name(f".{real.name}.lock")

    @property
    def best(self) -> "RunFolder":
        """Each behavior's best model. It is laid out as a run, so that whatever takes a run takes this."""
        return RunFolder(self.path / "best")

    def behavior(self, name: str) -> Path:
        """The folder of a behavior's checkpoints, numbered models and TensorBoard events."""
        return self.path / _behavior_names(self.path, name)[0]

    def model(self, name: str) -> Path:
        """A behavior's latest ONNX model."""
        return self.path / f"{_behavior_names(self.path, name)[1]}.onnx"

    def newest_checkpoint(self, name: str) -> Path:
        return self.behavior(name) / NEWEST_CHECKPOINT

    def replay(self, name: str) -> Path:
        return self.behavior(name) / REPLAY

    def numbered(self, name: str, step: int, suffix: str) -> Path:
        """The checkpoint (`.pt`) or the model (`.onnx`) of one step."""
        return self.behavior(name) / f"{_behavior_names(self.path, name)[1]}-{step}{suffix}"

    def numbered_steps(self, name: str) -> list[int]:
        """The steps of a behavior's numbered checkpoints, in order."""
        pattern = re.compile(rf"{re.escape(_behavior_names(self.path, name)[1])}-(\d+)\.pt")
        found = (pattern.fullmatch(path.name) for path in self.behavior(name).glob("*.pt"))
        return sorted(int(match[1]) for match in found if match)

    def newest_checkpoints(self) -> list[Path]:
        """Each behavior's newest checkpoint."""
        return sorted(self.path.glob(pattern)) if self.has(pattern := f"*/{NEWEST_CHECKPOINT}") else []

    def seeds(self) -> dict[int, "RunFolder"]:
        """The saved runs in a folder that `--seeds` wrote, by seed and in order. Any other folder has none."""
        found = () if self.holds_a_run() else map(_SEED.fullmatch, entries(self.path))
        runs = {int(name[1]): RunFolder(self.path / name[0]) for name in found if name}
        return {seed: runs[seed] for seed in sorted(runs) if runs[seed].newest_checkpoints()}

    def has(self, *patterns: str) -> bool:
        """Whether any pattern has a match. Unlike with `Path.glob`, no bad name raises an error."""
        return any(glob.glob(pattern, root_dir=self.path) for pattern in patterns)  # noqa: PTH207

    def is_occupied(self) -> bool:
        """A start that never reached the game leaves only logs, and those need no protecting."""
        return any(entry != self.logs and entry.suffix != ".partial" for entry in self.path.glob("[!.]*"))

    def holds_a_run(self) -> bool:
        """Whether a training has written here, as opposed to a sweep, runs further down, or the user."""
        began = self.has(self.logs.name) and self.has(self.configuration.name, _EVENTS)
        return began or self.has(f"*/{NEWEST_CHECKPOINT}")

    def was_never_saved(self) -> bool:
        """Whether it holds a training that was killed early, so that to begin it again overwrites no weights."""
        return self.holds_a_run() and not self.has("*/*.pt", "*.onnx", *TENSORFLOW_FILES)


@contextmanager
def sole_use(settings: CheckpointSettings) -> Iterator[None]:
    """Keep other trainers out of the run's folder. The system lifts the lock however this process ends."""
    folder = RunFolder(Path(settings.write_path))
    with ExitStack() as held:
        try:
            # Only watching is harmless.
            if not settings.inference or (settings.force and not settings.resume):
                _refuse_part_of_a_run(folder)
                folder.lock.parent.mkdir(parents=True, exist_ok=True)
                held.enter_context(FileLock(folder.lock, timeout=0))
        except Timeout as error:
            raise _in_use(folder.path) from error
        except OSError as error:
            raise _unusable(folder.path, error) from error
        yield


def claim_folder(
    settings: CheckpointSettings, ledger: str | None = None
) -> tuple[RunFolder, RunFolder | None]:
    """Make the folder ready. Returns it, and the run that `initialize_from` names, if any.

    A sweep gives its `ledger`: the file without which it has nothing to resume.
    """
    results = Path(settings.results_dir)
    folder = RunFolder(results / settings.run_id)
    source = None if settings.initialize_from is None else RunFolder(results / settings.initialize_from)
    try:
        if source is not None and not (source.holds_a_run() or source.has("*/*.pt")):
            raise ConfigError(
                f"Cannot initialize from {source.path}: there is no such run.{_choices(results, source)}"
            )
        own = folder.has(ledger) if ledger else folder.holds_a_run()
        if settings.resume and not own:
            raise ConfigError(
                f"Cannot resume {folder.path}: there is no such {'sweep' if ledger else 'run'}. "
                f"Check --run-id, or leave out --resume.{_choices(results, folder)}"
            )
        if not settings.resume and folder.is_occupied():
            if settings.force:
                moved = _move_aside(folder)
                source = moved if source == folder else source
            elif not (settings.auto_resume and own and folder.was_never_saved()):
                raise _occupied(folder, resumable=own and not settings.auto_resume)
        folder.logs.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise _unusable(folder.path, error) from error
    return folder, source


def _refuse_part_of_a_run(folder: RunFolder) -> None:
    """A run may lie inside another's folder, but not where that one keeps its own files."""
    path = Path(os.path.realpath(folder.path))
    for part in [path, *path.parents][:-1]:
        outer, files = RunFolder(part.parent), RunFolder(part)
        reserved = part.name.lower() in (outer.best.path.name, outer.logs.name)
        if outer.has(outer.logs.name) and (reserved or files.has(NEWEST_CHECKPOINT, Path(_EVENTS).name)):
            raise ConfigError(
                f"{folder.path} is a part of the run {outer.path}. Choose another --run-id. "
                "--initialize-from can start that from this run's weights, or from its best."
            )


def _refuse_to_move_what_is_in_use(folder: RunFolder) -> None:
    """The folder's own lock is held. Runs inside it, and a sweep around it, have others."""
    locks = {each: each.with_name(each.name[1 : -len(".lock")]) for each in folder.path.rglob(".?*.lock")}
    if not folder.has(folder.logs.name):  # It is no run of its own, such as a sweep's trial is.
        locks |= {RunFolder(each).lock: each for each in list(folder.path.resolve().parents)[:-1]}
    for lock, run in locks.items():
        if lock.is_file() and (run.is_dir() or not lock.stat().st_size):  # Locking would empty a user's file.
            try:
                with FileLock(lock, timeout=0):
                    pass
            except Timeout as error:
                raise _in_use(run) from error


def _in_use(path: Path) -> ConfigError:
    return ConfigError(f"Another trainer is using {path}. Stop it, or choose another --run-id.")


def _occupied(folder: RunFolder, *, resumable: bool) -> ConfigError:
    if resumable:
        return ConfigError(
            f"{folder.path} already holds a run. Choose another --run-id, continue it with --resume, "
            "or start afresh with --force."
        )
    names = sorted(entry.name for entry in folder.path.glob("[!.]*") if entry != folder.logs)
    return ConfigError(
        f"{folder.path} already holds {', '.join(names[:5])}{' and more' if names[5:] else ''}, and nothing that "
        "this command can resume. Choose another --run-id, or move all of it aside with --force."
    )


def _unusable(path: Path, error: OSError) -> CheckpointError:
    return CheckpointError(
        f"Cannot use {path} for results: {explain(error)} Or choose another --results-dir."
    )


def _move_aside(folder: RunFolder) -> RunFolder:
    _refuse_to_move_what_is_in_use(folder)
    target = folder.path.with_name(f"{folder.path.name}.replaced-{time.strftime('%Y%m%d-%H%M%S')}")
    while target.exists():
        target = target.with_name(f"{target.name}+")
    folder.path.rename(target)
    logger.info("Moved the earlier run to %s.", target)
    return RunFolder(target)


def _choices(results: Path, asked: RunFolder) -> str:
    found = [*results.glob("*"), *asked.path.glob("*")]
    runs = sorted(
        path.relative_to(results).as_posix() for path in found if RunFolder(path).newest_checkpoints()
    )
    return f" Runs in {results}: {', '.join(runs)}." if runs else ""


def file_name(text: str) -> str:
    """`text` as one path component that is valid everywhere: percent-escaped, and shortened if need be."""
    name = _escaped(text)
    if len(encoded := name.encode()) > _MOST_BYTES:
        start = encoded[:_SHORTENED_BYTES].decode(errors="ignore")
        return f"{start}%~{hashlib.sha256(encoded).hexdigest()[:12]}"
    return _with_last_dot_escaped(name) if _SPARE.fullmatch(name) else name


def _behavior_names(run: Path, behavior: str) -> tuple[str, str]:
    """The name of a behavior's folder in `run`, and the stem of its models and numbered checkpoints."""
    plain, stem = _escaped(behavior), file_name(behavior)
    folder = _with_last_dot_escaped(stem) if "." in stem else _with_first_escaped(stem)
    names = folder if _TAKEN.fullmatch(stem) else stem, stem
    # Version 0.1.0 and ML-Agents used such names as they are.
    if names != (plain, plain) and any(name.endswith(".pt") for name in entries(run / plain)):
        return plain, plain
    return names


def _escaped(text: str) -> str:
    name = _UNSAFE.sub(lambda unsafe: f"%{ord(unsafe[0]):02X}", text)
    return _with_first_escaped(name) if _RESERVED.fullmatch(name) else name or "%"


def _with_first_escaped(name: str) -> str:
    return f"%{ord(name[0]):02X}{name[1:]}"


def _with_last_dot_escaped(name: str) -> str:
    return "%2E".join(name.rsplit(".", 1))
