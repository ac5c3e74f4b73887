"""Saving a behavior: checkpoints, models, and how many of them are kept."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from sparring.config.document import differences
from sparring.config.load import settings_yaml
from sparring.config.settings import RunSettings
from sparring.errors import CheckpointError, ExportError
from sparring.experience.replay import Replay
from sparring.export.model import export_policy
from sparring.nets.policy import Policy
from sparring.run.checkpoint import Checkpoint
from sparring.run.files import write_atomically
from sparring.run.folder import SPARE_CHECKPOINT, RunFolder
from sparring.run.replay_file import save_replay
from sparring.run.reporting.status import TrainingStatus

logger = logging.getLogger(__name__)

_GAME_SECTIONS = "env_settings", "engine_settings", "environment_parameters"


def try_export(name: str, policy: Policy) -> bytes | None:
    """The policy as an ONNX model. A failure is a warning: it must never end a run."""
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


class Archive:
    """Writes into a run's folder."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._renewed: dict[str, bytes] = {}
        self._status = TrainingStatus(folder.logs / "training_status.json")

    def save_configuration(self, settings: RunSettings) -> None:
        """Also says how the game's settings differ from those that it replaces."""
        text = settings_yaml(settings)
        with suppress(OSError, yaml.YAMLError, AttributeError):  # There is none, or it is damaged.
            files = yaml.safe_load(self._folder.configuration.read_bytes()), yaml.safe_load(text)
            then, now = ({key: file.get(key) for key in _GAME_SECTIONS} for file in files)
            if changes := differences(then, now):
                logger.info("The game's settings have changed: %s.", "; ".join(changes))
        try:
            write_atomically(self._folder.configuration, text.encode())
        except OSError as error:
            raise CheckpointError(
                f"Cannot write {self._folder.configuration}: {error}. "
                "Free some disk space, or choose another --results-dir."
            ) from error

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
        name, step = checkpoint.behavior, checkpoint.step
        path, data = self._folder.numbered(name, step, ".pt"), checkpoint.to_bytes()
        try:
            write_atomically(self._folder.newest_checkpoint(name), data)
            write_atomically(path, data)
            model = self._export(name, step, policy)
            self._status.note(name, notes)
            for parameter, lesson in checkpoint.lessons.items():
                self._status.note(parameter, {"lesson_num": lesson})
            self._status.add_checkpoint(name, step=step, model=model, checkpoint=path, reward=reward)
            if model is not None:
                self._status.set_final(name, self._folder.model(name))
            self._prune(name, step, checkpoint.settings.keep_checkpoints)
        except OSError as error:
            raise self._unsaved(name, error) from error
        if replay is not None and checkpoint.settings.saves_replay:
            save_replay(replay, self._folder.replay(name))

    def renew(self, checkpoint: Checkpoint) -> None:
        """Replace the newest checkpoint, with no numbered copy. The one from the last call stays, to fall back on."""
        name, data = checkpoint.behavior, checkpoint.to_bytes()
        try:
            if name in self._renewed:
                write_atomically(self._folder.behavior(name) / SPARE_CHECKPOINT, self._renewed[name])
            write_atomically(self._folder.newest_checkpoint(name), data)
        except OSError as error:
            raise self._unsaved(name, error) from error
        self._renewed[name] = data

    def save_best(self, checkpoint: Checkpoint) -> None:
        """Replace the behavior's best checkpoint and its model."""
        name, best = checkpoint.behavior, self._folder.best
        try:
            write_atomically(best.newest_checkpoint(name), checkpoint.to_bytes())
            if checkpoint.spec.screen is None and (model := try_export(name, checkpoint.build_policy())):
                write_atomically(best.model(name), model)
            else:  # An earlier one must not pass for this.
                best.model(name).unlink(missing_ok=True)
        except OSError as error:
            raise self._unsaved(name, error) from error

    def _unsaved(self, name: str, error: OSError) -> CheckpointError:
        return CheckpointError(
            f"Cannot save {name!r} in {self._folder.path}: {error}. Earlier checkpoints are intact. "
            "Free some disk space, or check the folder's permissions."
        )

    def _export(self, name: str, step: int, policy: Policy) -> Path | None:
        if policy.spec.screen is not None or (model := try_export(name, policy)) is None:
            return None
        numbered, latest = self._folder.numbered(name, step, ".onnx"), self._folder.model(name)
        try:
            write_atomically(numbered, model)
            logger.info("Exported %s", numbered)
            write_atomically(latest, model)
            logger.info("Copied %s to %s.", numbered, latest)
        except OSError as error:
            logger.warning(
                "Cannot write the model of %s: %s. `sparring export` can write it later.", name, error
            )
            return None
        return numbered

    def _prune(self, name: str, newest: int, keep: int) -> None:
        # Later ones exist if the user went back to an older checkpoint. They are not ours to remove.
        steps = [step for step in self._folder.numbered_steps(name) if step <= newest]
        if 0 < keep < len(steps):
            for step in steps[:-keep]:
                for suffix in (".pt", ".onnx"):
                    self._folder.numbered(name, step, suffix).unlink(missing_ok=True)
            self._status.keep_checkpoints(name, steps[-keep:])
