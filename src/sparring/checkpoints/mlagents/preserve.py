"""Keeping a run of ML-Agents as it was, before a resumed run writes into its folder."""

import filecmp
import logging
import shutil
from pathlib import Path

import torch

from sparring.checkpoints.folder import REPLAY, RunFolder
from sparring.checkpoints.mlagents.convert import is_theirs
from sparring.errors import CheckpointError
from sparring.files import explain

logger = logging.getLogger(__name__)


def preserve_their_run(folder: RunFolder) -> None:
    """Copy the folder to `<run-id>.mlagents`, if it holds checkpoints of ML-Agents that no such copy has."""
    theirs = [path for path in folder.path.glob("*/*.pt") if path.name != REPLAY and _written_by_them(path)]
    if not theirs:
        return
    copy = folder.path.with_name(f"{folder.path.name}.mlagents")
    while copy.exists():
        if all(_same(path, copy / path.relative_to(folder.path)) for path in theirs):
            return
        copy = copy.with_name(f"{copy.name}+")
    partial = copy.with_name(f"{copy.name}.partial")  # A copy that was cut short must not pass for whole.
    try:
        shutil.copytree(folder.path, partial, dirs_exist_ok=True)
        partial.rename(copy)
    except OSError as error:
        raise CheckpointError(
            f"{folder.path} was written by ML-Agents, and cannot be copied to {copy} for safety: {explain(error)} "
            "Nothing in it was changed. --initialize-from with a new --run-id needs no copy."
        ) from error
    logger.info("%s was written by ML-Agents. Its files are kept, unchanged, in %s.", folder.path, copy)


def _written_by_them(path: Path) -> bool:
    try:
        return is_theirs(torch.load(path, map_location="cpu", weights_only=True, mmap=True))
    except Exception:  # A damaged archive or pickle can fail in any way. Reading it for real reports that.
        return False


def _same(path: Path, other: Path) -> bool:
    return other.is_file() and filecmp.cmp(path, other)
