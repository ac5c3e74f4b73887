"""What a process that plays games of its own starts with, be it A3C's or a Ray actor."""

import logging
from pathlib import Path
from typing import NamedTuple

from sparring.config.settings import RunSettings
from sparring.engines.catalog import Factory, located
from sparring.training.start import Run

logger = logging.getLogger(__name__)


class Assignment(NamedTuple):
    settings: RunSettings
    factory: Factory | None
    seed: int
    log_folder: Path
    log_level: int


def assign(run: Run, factory: Factory | None, number: int, launch: int) -> Assignment:
    """Each worker's `number` has ports of its own, and each `launch` seeds of its own."""
    return Assignment(
        located(run.settings, number),
        factory,
        seed=(run.seed + launch * run.settings.env_settings.num_envs) % 2**31,
        log_folder=run.folder.logs.absolute() / f"worker-{number}",
        log_level=logger.getEffectiveLevel(),
    )
