"""The file that `save_replay_buffer` writes. It is streamed both ways, since it can be most of the memory."""

import logging
import zipfile
from pathlib import Path

import torch

from sparring.checkpoints.checkpoint import check_sums
from sparring.errors import CheckpointError
from sparring.experience.replay import Replay
from sparring.files import explain, newest, saving

logger = logging.getLogger(__name__)

FORMAT = "sparring-replay"
VERSION = 1


def save_replay(replay: Replay, path: Path) -> None:
    """A failure is a warning: the checkpoint is whole without it."""
    state = replay.state_dict()
    columns = {name: torch.from_numpy(column) for name, column in state["columns"].items()}
    try:
        with saving(path) as file:
            torch.save(
                {"format": FORMAT, "version": VERSION, "added": state["added"], "columns": columns}, file
            )
    except (OSError, RuntimeError) as error:  # PyTorch reports a full disk as either.
        cause = error if isinstance(error, OSError) else error.__context__
        why = explain(cause) if isinstance(cause, OSError) else error
        logger.warning("Cannot save the replay buffer to %s: %s", path, why)


def load_replay(replay: Replay, path: Path) -> None:
    if not (path := newest(path)).exists():
        logger.warning("There is no %s, so the replay buffer starts empty.", path)
        return
    try:
        check_sums(path)
        saved = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        if (saved["format"], saved["version"]) != (FORMAT, VERSION):
            raise ValueError(f"it has format version {saved['version']}, and this Sparring reads {VERSION}")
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
