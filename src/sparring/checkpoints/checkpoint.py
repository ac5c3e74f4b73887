"""The stored formats: a behavior's checkpoint, and its replay. They hold only tensors and plain values."""

import io
import logging
import re
import sys
import zipfile
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sparring.algorithms.base import Algorithm, guard_for, untrained_policy
from sparring.checkpoints.folder import NEWEST_CHECKPOINT, REPLAY, RunFolder
from sparring.checkpoints.migrate import from_version_1
from sparring.checkpoints.mlagents_run import checkpoint_fields, is_theirs
from sparring.config.behavior import BehaviorSettings
from sparring.errors import CheckpointError, ConfigError
from sparring.experience.replay import Replay
from sparring.files import explain, newest, saving
from sparring.nets.policy import Policy
from sparring.spec import BehaviorSpec

logger = logging.getLogger(__name__)

FORMAT = "sparring-checkpoint"
VERSION = 2
_REPLAY_FORMAT = "sparring-replay"
_REPLAY_VERSION = 1


@dataclass(frozen=True)
class Checkpoint:
    """A behavior's training, at one step."""

    behavior: str
    spec: BehaviorSpec
    settings: BehaviorSettings
    step: int
    seed: int  # the one really used, also when it was drawn
    policy: dict[str, Any]  # the policy's state_dict
    learner: dict[str, Any]  # the algorithm's state_dict: critics and optimisers
    lessons: dict[str, int]  # each environment parameter's, for the whole run
    self_play: dict[str, Any]  # whose turn it is, snapshots, opponents and ratings; empty without self-play
    random: dict[str, Any] = field(default_factory=dict)  # the states of NumPy's and PyTorch's generators
    rollout: dict[str, Any] = field(default_factory=dict)  # the episodes under way; see `exact_resume.py`
    verdict: dict[str, Any] = field(default_factory=dict)  # a best model's figures

    def to_bytes(self) -> bytes:
        """The content of its file."""
        values = {"format": FORMAT, "version": VERSION, **vars(self)}
        values |= {"spec": asdict(self.spec), "settings": self.settings.model_dump(mode="json")}
        names = {"learner": _algorithm_state(self.behavior)}
        file = io.BytesIO()
        torch.save({key: pack(value, names.get(key, key)) for key, value in values.items()}, file)
        return file.getvalue()

    def without_unstorable_parts(self) -> "Checkpoint":
        """The checkpoint with only those parts of the algorithm's state that `pack` takes."""
        parts: dict[str, Any] = {}
        for key, part in self.learner.items():
            with suppress(UnstorableState):
                parts |= pack({key: part}, key)
        return replace(self, learner=parts)

    def build_policy(self, *, import_encoders: bool = False) -> Policy:
        """The saved policy, on the CPU. A file must not decide what code runs, hence `import_encoders`."""
        settings = self.settings.trusted(import_encoders)
        # Weights that are about to be replaced should not use up a seed.
        with torch.random.fork_rng(devices=[]):
            policy = untrained_policy(self.spec, settings)
        try:
            policy.load_state_dict(self.policy)
        except RuntimeError as error:
            raise CheckpointError(
                f"The weights of {self.behavior!r} do not fit the network that its checkpoint describes. "
                f"If a class of your own has changed since training, restore it. {error}"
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


class UnstorableState(ConfigError):
    """A state holds an object that only unpickling could bring back."""


class DamagedCheckpoint(CheckpointError):
    """A file cannot be read as a checkpoint, so an earlier one may stand in."""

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
        _check_sums(path)
        saved = torch.load(path, map_location="cpu", weights_only=True)
    except PermissionError as error:  # It is not damaged, and no older one may stand in.
        raise CheckpointError(f"Cannot read {path}: {explain(error)}") from error
    except Exception as error:  # A damaged archive or pickle can fail in any way.
        raise DamagedCheckpoint(path) from error
    if is_theirs(saved):
        return ImportedCheckpoint(**checkpoint_fields(saved, path))
    if not isinstance(saved, dict) or saved.pop("format", None) != FORMAT:
        raise DamagedCheckpoint(path)
    if (version := saved.pop("version", None)) not in (1, VERSION):
        raise CheckpointError(
            f"{path} has format version {version}; this Sparring reads up to {VERSION}. Upgrade it."
        )
    try:
        saved = from_version_1(saved) if version == 1 else unpack(saved)
        saved["spec"] = BehaviorSpec.from_dict(saved["spec"])
        saved["settings"] = BehaviorSettings.stored(saved["settings"])
        return Checkpoint(**saved)
    except (AttributeError, EOFError, KeyError, TypeError, ValueError) as error:
        raise DamagedCheckpoint(path) from error


def find_checkpoints(path: Path) -> list[Path]:
    """The file itself, or the newest checkpoint of a behavior's folder, or of each behavior in a run's."""
    if not path.is_dir():
        return [path]
    found = list(path.glob(NEWEST_CHECKPOINT)) or RunFolder(path).newest_checkpoints()
    # Or a student's, one for each behavior. A numbered checkpoint is only one of its behavior's.
    found = found or [each for each in sorted(path.glob("*.pt")) if _is_students(each)]
    if not found and (seeds := RunFolder(path).seeds()):
        raise CheckpointError(
            f"{path} holds a run for each seed. Name one, such as {seeds[min(seeds)].path}. Only `report` and "
            "`eval` take the whole folder, and `eval` compares it only with others of its kind."
        )
    if not found:
        raise CheckpointError(
            f"{path} holds no {NEWEST_CHECKPOINT}. Name a run's folder, such as results/ppo."
        )
    return found


def _is_students(path: Path) -> bool:
    return path.with_suffix(".onnx").is_file() and not re.search(r"-\d+$", path.stem)


def save_replay(replay: Replay, path: Path) -> None:
    """Write a replay to its own file. A failure is a warning: the checkpoint is whole without it."""
    state = replay.state_dict()
    columns = {name: torch.from_numpy(column) for name, column in state["columns"].items()}
    try:
        with saving(path) as file:
            torch.save(
                {
                    "format": _REPLAY_FORMAT,
                    "version": _REPLAY_VERSION,
                    "added": state["added"],
                    "columns": columns,
                },
                file,
            )
    except (OSError, RuntimeError) as error:  # PyTorch reports a full disk as either.
        cause = error if isinstance(error, OSError) else error.__context__
        why = explain(cause) if isinstance(cause, OSError) else error
        logger.warning("Cannot save the replay buffer to %s: %s", path, why)


def load_replay(replay: Replay, path: Path) -> None:
    """Fill a replay from its file, which is mapped and not read at once, since it can be most of the memory."""
    if not (path := newest(path)).exists():
        logger.warning("There is no %s, so the replay buffer starts empty.", path)
        return
    try:
        _check_sums(path)
        saved = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        if (saved["format"], saved["version"]) != (_REPLAY_FORMAT, _REPLAY_VERSION):
            raise ValueError(
                f"it has format version {saved['version']}, and this Sparring reads {_REPLAY_VERSION}"
            )
        columns = {name: column.numpy() for name, column in saved["columns"].items()}
        replay.load_state_dict({"added": saved["added"], "columns": columns})
    except PermissionError as error:
        raise CheckpointError(f"Cannot read the replay buffer {path}: {explain(error)}") from error
    except zipfile.BadZipFile as error:
        raise CheckpointError(
            f"The replay buffer {path} is damaged. "
            "Restore it from a copy, or move it away to resume with an empty buffer."
        ) from error
    except Exception as error:  # A damaged archive or pickle can fail in any way.
        raise CheckpointError(
            f"Cannot load the replay buffer {path}: {str(error).partition('.')[0]}. "
            "Move the file away to resume with an empty buffer."
        ) from error
    logger.info("Loaded %d steps of replay from %s.", len(replay), path)


def _check_sums(path: Path) -> None:
    """PyTorch writes checksums, but would load changed bytes without a word. Its oldest files are no archives."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if (entry := archive.testzip()) is not None:
                raise zipfile.BadZipFile(f"{entry} fails its checksum")


def check_storable(behavior: str, algorithm: Algorithm) -> None:
    """Refuse an algorithm whose state could not be saved, before it has learned anything."""
    with guard_for(type(algorithm)):
        pack(algorithm.policy.state_dict(), "The policy's state_dict()")
        pack(algorithm.state_dict(), _algorithm_state(behavior))


def _algorithm_state(behavior: str) -> str:
    return f"In the algorithm of {behavior}, state_dict()"


def pack(value: Any, where: str) -> Any:
    """A copy of a state that `torch.load` reads back with `weights_only`. `where` names the state in an error.

    What that would refuse becomes a dictionary with one key of `_UNPACKERS`.
    """
    kind = type(value)
    if value is None or kind in (bool, int, float):
        return value
    if kind is str:  # Pickling notes which strings are one object, and equal states should give equal bytes.
        return sys.intern(value)
    if isinstance(value, torch.Tensor):  # Saving a view would save the whole buffer behind it.
        return value.detach().to("cpu", copy=True)
    if isinstance(value, dict):
        return {_pack_key(key, where): pack(item, f"{where}[{key!r}]") for key, item in value.items()}
    if kind in (list, tuple, torch.Size):
        return kind(pack(item, f"{where}[{index}]") for index, item in enumerate(value))
    if kind is set:
        return {"__set__": pack(sorted(value, key=repr), where)}
    if kind is deque:
        return {"__deque__": [pack(list(value), where), value.maxlen]}
    if kind is bytes:
        return {"__bytes__": pack(np.frombuffer(value, np.uint8), where)}
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        np.save(file := io.BytesIO(), value, allow_pickle=False)
        tag = "__array__" if isinstance(value, np.ndarray) else "__scalar__"
        return {tag: torch.frombuffer(bytearray(file.getbuffer()), dtype=torch.uint8)}
    raise UnstorableState(
        f"{where} is of the type {kind.__name__}, which a checkpoint cannot hold. Give tensors, NumPy arrays, "
        "numbers and text, in plain dictionaries, lists and tuples. Of a network or an optimiser give its "
        "state_dict(), and of a generator its bit_generator.state."
    )


def _pack_key(key: Any, where: str) -> Any:
    if type(key) is tuple:
        return tuple(_pack_key(part, where) for part in key)
    packed = pack(key.item() if isinstance(key, np.generic) else key, f"{where} has a key that")
    if isinstance(packed, dict):
        raise UnstorableState(f"{where} has the key {key!r}. Use numbers and text as keys.")
    return packed


def unpack(value: Any) -> Any:
    """The state that `pack` was given."""
    if type(value) in (list, tuple):
        return type(value)(map(unpack, value))
    if not isinstance(value, dict):
        return value
    if len(value) == 1 and (tag := next(iter(value))) in _UNPACKERS:
        return _UNPACKERS[tag](unpack(value[tag]))
    return {key: unpack(item) for key, item in value.items()}


def _array(content: torch.Tensor) -> Any:
    return np.load(io.BytesIO(content.numpy().tobytes()), allow_pickle=False)


_UNPACKERS: dict[str, Callable[[Any], Any]] = {
    "__set__": set,
    "__deque__": lambda parts: deque(*parts),
    "__bytes__": bytes,
    "__array__": _array,
    "__scalar__": lambda content: _array(content)[()],
}
