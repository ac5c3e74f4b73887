"""The checkpoint format: one file a behavior, holding only tensors and plain values."""

import io
import logging
import sys
import zipfile
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import torch

from sparring.checkpoints.folder import NEWEST_CHECKPOINT, REPLAY, RunFolder
from sparring.checkpoints.mlagents.convert import checkpoint_fields, is_theirs
from sparring.config.behavior import BehaviorSettings
from sparring.errors import CheckpointError
from sparring.files import explain, newest
from sparring.nets.policy import Policy
from sparring.spec import BehaviorSpec

logger = logging.getLogger(__name__)

FORMAT = "sparring-checkpoint"
VERSION = 1


@dataclass(frozen=True)
class Checkpoint:
    """A behavior's training, at one step."""

    behavior: str
    spec: BehaviorSpec
    settings: BehaviorSettings
    step: int
    seed: int  # the one really used, also when it was drawn
    policy: dict[str, Any]  # the policy's state_dict
    learner: dict[str, Any]  # critics and optimisers
    lessons: dict[str, int]  # each environment parameter's, for the whole run
    self_play: dict[str, Any]  # whose turn it is, snapshots, opponents and ratings; empty without self-play
    random: dict[str, Any] = field(default_factory=dict)  # the states of NumPy's and PyTorch's generators
    moment: dict[str, Any] = field(default_factory=dict)  # of a built-in game; see `moment.py`
    verdict: dict[str, Any] = field(default_factory=dict)  # of a best model; see `best.py`

    def to_bytes(self) -> bytes:
        described = {"spec": asdict(self.spec), "settings": self.settings.model_dump(mode="json")}
        file = io.BytesIO()
        torch.save(_on_cpu({"format": FORMAT, "version": VERSION, **vars(self), **described}), file)
        return file.getvalue()

    def build_policy(self, *, import_encoders: bool = False) -> Policy:
        """The saved policy, on the CPU. A file must not decide what code runs, hence `import_encoders`."""
        for encoder in self.settings.network_settings.encoders.values():
            if not import_encoders and encoder.module.partition(":")[0] not in sys.modules:
                raise CheckpointError(
                    f"The checkpoint of {self.behavior!r} uses the custom encoder {encoder.module}. If you trust "
                    "that code, pass --import-encoders, or in Python import its module first."
                )
        # Weights that are about to be replaced should not use up a seed.
        with torch.random.fork_rng(devices=[]):
            policy = Policy(
                self.spec, self.settings.network_settings, squashed=self.settings.trainer_type == "sac"
            )
        try:
            policy.load_state_dict(self.policy)
        except RuntimeError as error:
            raise CheckpointError(
                f"The weights of {self.behavior!r} do not fit the network that its checkpoint describes. "
                f"If a custom encoder has changed since training, restore it. {error}"
            ) from error
        return policy


class ImportedCheckpoint(Checkpoint):
    """One that ML-Agents wrote. Its spec has no sensors if neither the weights nor a model gave their shapes."""

    def build_policy(self, *, import_encoders: bool = False) -> Policy:
        if not self.spec.sensors:
            raise CheckpointError(
                f"ML-Agents' checkpoint of {self.behavior!r} does not hold the shapes of its sensors. Put the "
                ".onnx file that was written with it beside it, or train from it, which asks the game."
            )
        return super().build_policy()


class DamagedCheckpoint(CheckpointError):
    def __init__(self, path: Path) -> None:
        super().__init__(
            f"{path} is damaged, or is not a checkpoint. Use an earlier one, or restore it from a copy."
        )


def read_checkpoint(path: Path) -> Checkpoint:
    """Load a checkpoint, ours or ML-Agents'. Nothing in the file is executed.

    If a behavior's newest is damaged, the latest sound one beside it stands in.
    """
    try:
        return _read(newest(path))
    except DamagedCheckpoint:
        others = {path, *path.parent.glob("*-*.pt")} if path.name == NEWEST_CHECKPOINT else ()
        sound = []
        for other in others:
            with suppress(CheckpointError):
                sound.append((_read(other).step, other))
        if not sound:
            raise
    stand_in = max(sound)[1]
    _warn_of_damage(newest(path).absolute(), stand_in.name)
    return _read(stand_in)


@cache  # A run reads its checkpoints several times as it starts.
def _warn_of_damage(path: Path, stand_in: str) -> None:
    logger.warning("%s is damaged, so %s is used instead.", path, stand_in)


def _read(path: Path) -> Checkpoint:
    if not path.is_file():
        raise CheckpointError(f"There is no checkpoint at {path}. Check the path.")
    if path.suffix.lower() == ".onnx" or path.name == REPLAY:
        raise CheckpointError(
            f"{path} is not a checkpoint. Name the run's folder, or a {NEWEST_CHECKPOINT} in it."
        )
    try:
        check_sums(path)
        saved = torch.load(path, map_location="cpu", weights_only=True)
    except PermissionError as error:  # It is not damaged, and no older one may stand in.
        raise CheckpointError(f"Cannot read {path}: {explain(error)}") from error
    except Exception as error:  # A damaged archive or pickle can fail in any way.
        raise DamagedCheckpoint(path) from error
    if is_theirs(saved):
        return ImportedCheckpoint(**checkpoint_fields(saved, path))
    if not isinstance(saved, dict) or saved.pop("format", None) != FORMAT:
        raise DamagedCheckpoint(path)
    if (version := saved.pop("version", None)) != VERSION:
        raise CheckpointError(
            f"{path} has format version {version}; this Sparring reads {VERSION}. Upgrade it."
        )
    try:
        saved["spec"] = BehaviorSpec.from_dict(saved["spec"])
        saved["settings"] = BehaviorSettings.model_validate(saved["settings"])
        return Checkpoint(**saved)
    except (KeyError, TypeError, ValueError) as error:
        raise DamagedCheckpoint(path) from error


def find_checkpoints(path: Path) -> list[Path]:
    """The file itself, or the newest checkpoint of a behavior's folder, or of each behavior in a run's."""
    if not path.is_dir():
        return [path]
    found = list(path.glob(NEWEST_CHECKPOINT)) or RunFolder(path).newest_checkpoints()
    if not found:
        raise CheckpointError(
            f"{path} holds no {NEWEST_CHECKPOINT}. Name a run's folder, such as results/ppo."
        )
    return found


def check_sums(path: Path) -> None:
    """PyTorch writes checksums, but would load changed bytes without a word. Its oldest files are no archives."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if (entry := archive.testzip()) is not None:
                raise zipfile.BadZipFile(f"{entry} fails its checksum")


def _on_cpu(value: Any) -> Any:
    """Copies, because saving a view would save the whole buffer behind it."""
    if isinstance(value, dict):
        return {key: _on_cpu(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_on_cpu(item) for item in value]
    return value.detach().to("cpu", copy=True) if isinstance(value, torch.Tensor) else value
