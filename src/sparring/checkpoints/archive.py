"""Writing a run's checkpoints and models, and how many of them are kept."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml

from sparring.checkpoints.checkpoint import (
    Checkpoint,
    ImportedCheckpoint,
    UnstorableState,
    find_checkpoints,
    read_checkpoint,
    save_replay,
)
from sparring.checkpoints.folder import NEWEST_CHECKPOINT, SPARE_CHECKPOINT, RunFolder
from sparring.config.document import differences
from sparring.config.load import settings_yaml
from sparring.config.settings import RunSettings
from sparring.config.starcraft import StarCraftSettings
from sparring.errors import CheckpointError, ConfigError, ExportError
from sparring.experience.replay import Replay
from sparring.files import current, explain, remove, saving, write_atomically
from sparring.metrics.run_logs import TrainingStatus
from sparring.nets.policy import Policy

logger = logging.getLogger(__name__)

_GAME_SECTIONS = "env_settings", "engine_settings", "environment_parameters"
_BEST_JUDGED = "judged.pt"
_SUFFIXES = ".onnx", ".gd"
_MUCH_MIXING = 0.1  # the chance that two draws differ


def try_export(name: str, policy: Policy) -> bytes | None:
    """The policy as an ONNX model. A failure is a warning: it must never end a run."""
    from sparring.export.model import export_policy

    if policy.spec.screen is not None:
        logger.info("%s reads feature layers, so it is saved as checkpoints only, with no ONNX model.", name)
        return None
    try:
        return export_policy(policy)
    except ExportError as error:
        logger.warning(
            "%s cannot be exported to ONNX: %s Checkpoints are still saved; `sparring export` can try them later.",
            name,
            error,
        )
        return None


def warn_if_mixed(checkpoint: Checkpoint) -> None:
    """Warn of deterministic inference, if self-play has left the policy choosing at random among its actions."""
    if (mixing := checkpoint.self_play.get("mixing", 0)) > _MUCH_MIXING:
        logger.warning(
            "%s mixes its actions: two draws differ in %.0f%% of its decisions. If the game hides information or the "
            "sides act at once, that is its defence, so leave Deterministic Inference off. "
            "`sparring tournament MODEL --exploit --deterministic` shows what it would cost.",
            checkpoint.behavior,
            100 * mixing,
        )


def export_checkpoints(
    source: Path, output: Path | None, *, import_encoders: bool = False, suffix: str = ".onnx"
) -> list[Path]:
    """Write the model of a checkpoint, or of each behavior in a run's folder. Returns the files.

    `suffix` is `.onnx`, or `.gd` for GDScript. `output` is such a file or a folder. By default a model goes where
    training would have put it.
    """
    from sparring.export.gdscript import policy_script
    from sparring.export.model import export_policy

    paths = find_checkpoints(source)
    one_file = output is not None and output.suffix.lower() in _SUFFIXES
    if output is not None and one_file and output.suffix.lower() != suffix:
        raise ConfigError(f"{output} does not suit that format. End it with {suffix}, or name a folder.")
    if one_file and len(paths) > 1:
        raise ConfigError(
            f"{source} has {len(paths)} behaviors, so the output must be a folder, not {output}."
        )
    written = []
    for path in paths:
        checkpoint = read_checkpoint(path)
        policy = checkpoint.build_policy(import_encoders=import_encoders)
        model = (
            policy_script(policy, checkpoint.behavior).encode() if suffix == ".gd" else export_policy(policy)
        )
        if output is not None:
            target = output if one_file else RunFolder(output).model(checkpoint.behavior)
        elif isinstance(checkpoint, ImportedCheckpoint):  # The usual places hold ML-Agents' own models.
            target = path.with_suffix(".sparring.onnx")
        else:
            target = _usual_place(path, checkpoint.behavior)
        target = target if one_file else target.with_suffix(suffix)
        try:
            write_atomically(target, model)
        except OSError as error:
            raise ExportError(f"Cannot write {target}: {error}. Choose another --output.") from error
        written.append(target)
        warn_if_mixed(checkpoint)
    return written


def _usual_place(checkpoint: Path, behavior: str) -> Path:
    run = RunFolder(checkpoint.absolute().parent.parent)
    in_its_run = (
        checkpoint.name == NEWEST_CHECKPOINT and run.behavior(behavior) == checkpoint.absolute().parent
    )
    return run.model(behavior) if in_its_run else checkpoint.with_suffix(".onnx")


def judged_checkpoint(folder: RunFolder, name: str) -> Path:
    """Where the best judged weights are while the last ones have their place."""
    return folder.best.behavior(name) / _BEST_JUDGED


class Archive:
    """Writes into a run's folder. One file's failure never keeps another from being written."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder, self._files = folder, _KeptFiles()
        self._names: list[str] = []
        self._renewed: dict[str, bytes] = {}
        self._numbered: dict[str, int] = {}  # the step of each behavior's last
        self._replays: dict[str, Replay] = {}
        self._status = TrainingStatus(folder.logs / "training_status.json")

    def adopt(self, names: Iterable[str]) -> None:
        """Look after what an earlier start saved for these behaviors, which this one may never save again."""
        folder = self._folder
        paths = [folder.configuration, folder.untuned, folder.logs / "wandb_id.txt"]
        for name in names:
            paths += [judged_checkpoint(folder, name)]
            paths += [
                path
                for run in (folder, folder.best)
                for path in (run.newest_checkpoint(name), run.model(name))
            ]
        for path in paths:
            self._files.adopt(path)

    def admit(self, name: str, max_steps: int) -> None:
        """Refuse a behavior whose files could not be saved, before it has learned anything."""
        folder = self._folder.behavior(name)
        longest = self._folder.numbered(name, 2 * max_steps, ".onnx"), self._folder.replay(name)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            for path in longest:
                (trial := path.with_name(f"{path.name}.partial")).touch()
                trial.unlink()
        except (OSError, UnicodeError) as error:
            with suppress(OSError, UnicodeError):  # Left there, it would pass for a run.
                folder.rmdir()
            why = explain(error) if isinstance(error, OSError) else "This system cannot spell that name."
            raise CheckpointError(f"The behavior {name!r} cannot be saved in {folder}: {why}") from error
        for other in self._names:
            if self._folder.behavior(other).exists() and folder.samefile(self._folder.behavior(other)):
                raise ConfigError(
                    f"The behaviors {other!r} and {name!r} would overwrite each other's files, since this "
                    "file system does not tell their names apart. Rename one of them."
                )
        self._names.append(name)

    def save_configuration(self, settings: RunSettings, untuned: bytes | None = None) -> None:
        """Also says how the game's settings differ from those that it replaces."""
        path, text = self._folder.configuration, settings_yaml(settings)
        with suppress(OSError, yaml.YAMLError, AttributeError, LookupError, TypeError):  # None, or damaged.
            files = yaml.safe_load(current(path).read_bytes()), yaml.safe_load(text)
            then, now = ({key: file.get(key) for key in _GAME_SECTIONS} for file in files)
            if then["env_settings"]["seed"] == -1:  # It does not say which was drawn.
                then["env_settings"]["seed"] = now["env_settings"]["seed"]
            if view := then["env_settings"].get("starcraft"):  # An older file lacks the newer keys.
                then["env_settings"]["starcraft"] = StarCraftSettings().model_dump(mode="json") | view
            if changes := differences(then, now):
                logger.info("The game's settings have changed: %s.", "; ".join(changes))
        try:
            self._files.write(path, text.encode())
            if untuned is not None:
                self._files.write(path := self._folder.untuned, untuned)
        except OSError as error:
            raise CheckpointError(f"Cannot write {path}: {explain(error)}") from error

    def drop_replay(self, name: str) -> None:
        """Delete a behavior's saved replay, which its new settings could not load."""
        self._replays.pop(name, None)
        with suppress(OSError):  # A resume then says which file to move away.
            self._folder.replay(name).unlink(missing_ok=True)

    def save(
        self,
        checkpoint: Checkpoint,
        policy: Policy,
        notes: dict[str, Any],
        *,
        reward: float | None = None,
        replay: Replay | None = None,
    ) -> None:
        """Write the checkpoint, the policy's model, and `notes` for the status file. Only then are old ones removed."""
        name, step, folder = checkpoint.behavior, checkpoint.step, self._folder
        path = folder.numbered(name, step, ".pt")
        with _encoded(checkpoint) as data, self._failures() as failures:
            self._write(folder.newest_checkpoint(name), data, failures)
            self._write(path, data, failures)
            model = self._export(name, step, policy)
            if replay is not None and checkpoint.settings.saves_replay:
                save_replay(replay, folder.replay(name))
                self._replays[name] = replay
            if self._numbered.get(name, step) != step:
                for suffix in (".pt", ".onnx"):
                    self._files.forget(folder.numbered(name, self._numbered[name], suffix))
            self._numbered[name] = step
            if path not in failures:
                self._status.note(name, notes)
                for parameter, lesson in checkpoint.lessons.items():
                    self._status.note(parameter, {"lesson_num": lesson})
                self._status.add_checkpoint(name, step=step, model=model, checkpoint=path, reward=reward)
                if model is not None:
                    self._status.set_final(name, current(folder.model(name)))
        self._prune(name, step, checkpoint.settings.keep_checkpoints)

    def renew(self, checkpoint: Checkpoint) -> None:
        """Replace the newest checkpoint, with no numbered copy. The one from the last call stays, to fall back on."""
        name = checkpoint.behavior
        with _encoded(checkpoint) as data, self._failures() as failures:
            if name in self._renewed:
                self._write(self._folder.behavior(name) / SPARE_CHECKPOINT, self._renewed[name], failures)
            self._write(self._folder.newest_checkpoint(name), data, failures)
        self._renewed[name] = data

    def save_best(self, checkpoint: Checkpoint, judged: Checkpoint | None = None) -> None:
        """Replace the behavior's best checkpoint and its model. `judged` is kept beside it."""
        name, best = checkpoint.behavior, self._folder.best
        aside = judged_checkpoint(self._folder, name)
        with self._failures() as failures:
            if judged is not None:
                self._write(aside, judged.to_bytes(), failures)
            self._write(best.newest_checkpoint(name), checkpoint.to_bytes(), failures)
            exported = checkpoint.spec.screen is None and try_export(name, checkpoint.build_policy())
            # With none, an earlier one must not pass for this.
            self._write(best.model(name), exported or None, failures)
        if judged is None:
            with suppress(OSError):  # The checkpoint says that it no longer counts.
                self._files.remove(aside)

    def mend(self) -> None:
        """Write again what has been deleted."""
        if not (missing := self._files.missing()):
            return
        logger.warning("Files of %s have been deleted. The latest are written again.", self._folder.path)
        with self._failures() as failures:
            for path, data in missing.items():
                self._write(path, data, failures)
            for name, replay in self._replays.items():
                if not current(self._folder.replay(name)).exists():
                    save_replay(replay, self._folder.replay(name))
            for name in self._names:
                self._status.keep_checkpoints(name, self._folder.numbered_steps(name))

    @contextmanager
    def _failures(self) -> Iterator[dict[Path, OSError]]:
        """Gathers them, and raises one error for all."""
        failures: dict[Path, OSError] = {}
        yield failures
        if failures:
            first = next(iter(failures.values()))
            paths = " and ".join(map(str, failures))
            raise CheckpointError(
                f"Cannot save {paths}: {explain(first)} Earlier checkpoints are intact."
            ) from first

    def _write(self, path: Path, data: bytes | None, failures: dict[Path, OSError]) -> None:
        """None removes the file."""
        try:
            if data is None:
                self._files.remove(path)
            else:
                self._files.write(path, data)
        except OSError as error:
            failures[path] = error

    def _export(self, name: str, step: int, policy: Policy) -> Path | None:
        if policy.spec.screen is not None or (model := try_export(name, policy)) is None:
            return None
        numbered, latest = self._folder.numbered(name, step, ".onnx"), self._folder.model(name)
        failures: dict[Path, OSError] = {}
        for path in (numbered, latest):
            self._write(path, model, failures)
        for path, error in failures.items():
            logger.warning("Cannot write %s: %s `sparring export` can write it later.", path, explain(error))
        if failures:
            return None
        logger.info("Exported %s", numbered)
        logger.info("Copied %s to %s.", numbered, current(latest))
        return numbered

    def _prune(self, name: str, newest: int, keep: int) -> None:
        # Later ones exist if the user went back to an older checkpoint. They are not ours to remove.
        steps = [step for step in self._folder.numbered_steps(name) if step <= newest]
        if 0 < keep < len(steps):
            for step in steps[:-keep]:
                try:
                    for suffix in (".onnx", ".pt"):  # While the second is left, the next save tries again.
                        self._files.remove(self._folder.numbered(name, step, suffix))
                except OSError as error:
                    logger.warning("Cannot delete the old %s: %s", error.filename, explain(error))
            self._status.keep_checkpoints(name, steps[-keep:])


@contextmanager
def _encoded(checkpoint: Checkpoint) -> Iterator[bytes]:
    """Its file's content. If a part of the algorithm's state cannot be stored, the rest is, and then the run ends."""
    try:
        data = checkpoint.to_bytes()
    except UnstorableState as error:
        yield checkpoint.without_unstorable_parts().to_bytes()
        raise UnstorableState(f"{error} All else has been saved.") from error
    yield data


class _KeptFiles:
    """A run's latest files, held in memory too, so that they come back if its folder is deleted."""

    def __init__(self) -> None:
        self._contents: dict[Path, bytes] = {}

    def adopt(self, path: Path) -> None:
        """Keep a file that an earlier start wrote, if there is one."""
        with suppress(OSError):
            self._contents[path] = current(path).read_bytes()

    def write(self, path: Path, data: bytes) -> None:
        try:
            _save(path, data)
        except FileNotFoundError:  # The folder was deleted under the write, which may be the run's last.
            _save(path, data)
        self._contents[path] = data

    def remove(self, path: Path) -> None:
        self.forget(path)
        remove(path)

    def forget(self, path: Path) -> None:
        self._contents.pop(path, None)

    def missing(self) -> dict[Path, bytes]:
        return {path: data for path, data in self._contents.items() if not current(path).exists()}


def _save(path: Path, data: bytes) -> None:
    with saving(path) as file:
        file.write(data)
