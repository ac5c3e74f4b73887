"""What is settled before a run begins."""

import logging
import zlib
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from sparring.config.settings import RunSettings
from sparring.fast.choose import usable_device
from sparring.run.folder import RunFolder, claim_folder
from sparring.run.mlagents.preserve import preserve_their_run

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    settings: RunSettings
    seed: int
    folder: RunFolder
    source: RunFolder | None  # the run that `initialize_from` names

    @classmethod
    def begin(cls, settings: RunSettings) -> Self:
        """Check the device, draw the seed and claim the folder."""
        if settings.torch_settings.device is not None:
            usable_device(settings.torch_settings.device)
        run = cls(settings, settings.env_settings.real_seed(), *claim_folder(settings.checkpoint_settings))
        preserve_their_run(run.folder)
        logger.info("Results go to %s. The seed is %d.", run.folder.path, run.seed)
        return run


def seed_behavior(name: str, seed: int) -> np.random.Generator:
    """Seed PyTorch and a new generator by name, so that a behavior does not depend on which others came first."""
    rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
    torch.manual_seed(int(rng.integers(2**63)))
    return rng
