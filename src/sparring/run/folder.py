"""Where things lie in a run's folder, and what happens to an earlier run that lies there."""

import logging
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from sparring.config.settings import CheckpointSettings
from sparring.errors import CheckpointError, ConfigError
from sparring.run.files import file_name

logger = logging.getLogger(__name__)

NEWEST_CHECKPOINT = "checkpoint.pt"
SPARE_CHECKPOINT = "checkpoint-before.pt"
REPLAY = "last_replay_buffer.pt"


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
    def best(self) -> "RunFolder":
        """Each behavior's best model. It is laid out as a run, so that whatever takes a run takes this."""
        return RunFolder(self.path / "best")

    def behavior(self, name: str) -> Path:
        return self.path / file_name(name)

    def model(self, name: str) -> Path:
        return self.path / f"{file_name(name)}.onnx"

    def newest_checkpoint(self, name: str) -> Path:
        return self.behavior(name) / NEWEST_CHECKPOINT

    def replay(self, name: str) -> Path:
        return self.behavior(name) / REPLAY

    def numbered(self, name: str, step: int, suffix: str) -> Path:
        return self.behavior(name) / f"{file_name(name)}-{step}{suffix}"

    def numbered_steps(self, name: str) -> list[int]:
        """The steps of a behavior's numbered checkpoints, in order."""
        pattern = re.compile(rf"{re.escape(file_name(name))}-(\d+)\.pt")
        found = (pattern.fullmatch(path.name) for path in self.behavior(name).glob("*.pt"))
        return sorted(int(match[1]) for match in found if match)

    def newest_checkpoints(self) -> list[Path]:
        """Each behavior's newest checkpoint."""
        return sorted(self.path.glob(f"*/{NEWEST_CHECKPOINT}"))

    def holds_a_run(self) -> bool:
        """A start that never reached the game leaves only logs, and those need no protecting."""
        return any(entry != self.logs and entry.suffix != ".partial" for entry in self.path.glob("[!.]*"))


@contextmanager
def sole_use(settings: CheckpointSettings) -> Iterator[None]:
    """Keep other trainers out of the run's folder. The system lifts the lock however this process ends."""
    path = Path(settings.results_dir, settings.run_id)
    with ExitStack() as held:
        try:
            # Only watching is harmless.
            if not settings.inference or (settings.force and not settings.resume):
                # Beside the folder, which --force moves.
                held.enter_context(FileLock(path.with_name(f".{path.name}.lock"), timeout=0))
        except Timeout as error:
            raise ConfigError(
                f"Another trainer is using {path}. Stop it, or choose another --run-id."
            ) from error
        except OSError as error:
            raise _unusable(path, error) from error
        yield


def claim_folder(settings: CheckpointSettings) -> tuple[RunFolder, RunFolder | None]:
    """Make the run's folder ready. Returns it, and the run that `initialize_from` names, if any."""
    results = Path(settings.results_dir)
    folder = RunFolder(results / settings.run_id)
    source = None if settings.initialize_from is None else RunFolder(results / settings.initialize_from)
    try:
        if source is not None and not source.holds_a_run():
            raise ConfigError(
                f"Cannot initialize from {source.path}: there is no such run.{_choices(results)}"
            )
        if settings.resume and not folder.holds_a_run():
            raise ConfigError(
                f"Cannot resume {folder.path}: there is no such run. Check --run-id, or leave out --resume."
                + _choices(results)
            )
        if folder.holds_a_run() and not settings.resume:
            if not settings.force:
                raise ConfigError(
                    f"{folder.path} already holds a run. Choose another --run-id, continue it with --resume, "
                    "or start afresh with --force."
                )
            moved = _move_aside(folder)
            source = moved if source == folder else source
        folder.logs.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise _unusable(folder.path, error) from error
    return folder, source


def _unusable(path: Path, error: OSError) -> CheckpointError:
    return CheckpointError(
        f"Cannot use {path} for results: {error}. Close what has it open, or choose another --results-dir."
    )


def _move_aside(folder: RunFolder) -> RunFolder:
    target = folder.path.with_name(f"{folder.path.name}.replaced-{time.strftime('%Y%m%d-%H%M%S')}")
    while target.exists():
        target = target.with_name(f"{target.name}+")
    folder.path.rename(target)
    logger.info("Moved the earlier run to %s.", target)
    return RunFolder(target)


def _choices(results: Path) -> str:
    runs = sorted(path.name for path in results.glob("*") if RunFolder(path).newest_checkpoints())
    return f" Runs in {results}: {', '.join(runs)}." if runs else ""
