"""What is settled before a run begins."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sparring.checkpoints.checkpoint import ImportedCheckpoint, read_checkpoint
from sparring.checkpoints.folder import TENSORFLOW_FILES, RunFolder, claim_folder, sole_use
from sparring.checkpoints.mlagents.convert import TOO_OLD
from sparring.checkpoints.mlagents.preserve import preserve_their_run
from sparring.config.settings import RunSettings
from sparring.errors import CheckpointError
from sparring.fast.choose import usable_device
from sparring.fast.ranks import Ranks
from sparring.training.behavior import seed_behavior as seed_behavior  # MOVED

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    settings: RunSettings
    seed: int
    folder: RunFolder
    source: RunFolder | None  # the run that `initialize_from` names
    ranks: Ranks | None = None  # with several learners


@contextmanager
def begin_run(settings: RunSettings) -> Iterator[Run]:
    """Check the device, claim the folder for as long as this lasts, and settle the seed."""
    if settings.torch_settings.device is not None:
        usable_device(settings.torch_settings.device)
    with sole_use(settings.checkpoint_settings):
        folder, source = claim_folder(settings.checkpoint_settings)
        for each in filter(None, [folder, source]):
            if each.has(*TENSORFLOW_FILES) and not each.has("*/*.pt"):
                raise CheckpointError(f"{each.path} was trained with TensorFlow. {TOO_OLD}")
        preserve_their_run(folder)
        seed = _seed(settings, folder)
        logger.info("Results go to %s. The seed is %d.", folder.path, seed)
        yield Run(settings, seed, folder, source)


def _seed(settings: RunSettings, folder: RunFolder) -> int:
    """A run that drew its seed keeps it when resumed. ML-Agents does not record one."""
    if settings.env_settings.seed == -1 and not settings.checkpoint_settings.inference:
        for checkpoint in map(read_checkpoint, folder.newest_checkpoints()):
            if not isinstance(checkpoint, ImportedCheckpoint):
                return checkpoint.seed
    return settings.env_settings.real_seed()
