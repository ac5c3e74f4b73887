"""Weights & Biases, as one more statistics writer. Nothing here runs unless `wandb_project` is set."""

import logging
import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from sparring.config.settings import RunSettings
from sparring.errors import ConfigError
from sparring.files import write_atomically
from sparring.metrics.plugins import TagSummary

logger = logging.getLogger(__name__)


class WandbWriter:
    """Each behavior's curves go under its name, along its own steps."""

    def __init__(self, run: Any) -> None:
        self._run = run
        self._defined: set[str] = set()

    def write_stats(self, behavior: str, values: Mapping[str, TagSummary], step: int) -> None:
        axis = f"{behavior}/Step"
        row = {f"{behavior}/{tag}": each.aggregated_value for tag, each in values.items()}
        for key in sorted(row.keys() - self._defined - {axis}):
            self._run.define_metric(key, step_metric=axis)
            self._defined.add(key)
        self._run.log(row | {axis: step})


def require_wandb(settings: RunSettings) -> None:
    if settings.wandb_project is not None and find_spec("wandb") is None:
        raise ConfigError(
            'wandb_project needs Weights & Biases. Install it with: pip install "sparring[wandb]"'
        )


@contextmanager
def wandb_writers(settings: RunSettings, logs: Path) -> Iterator[list[WandbWriter]]:
    """One writer, or none if it is not wanted or cannot start."""
    run = None
    if settings.wandb_project is not None and not settings.checkpoint_settings.inference:
        with _harmless("start, and the run goes on without it"):
            run = _start(settings, logs)
    status = 1
    try:
        yield [] if run is None else [WandbWriter(run)]
        status = 0
    finally:
        if run is not None:
            with _harmless("finish"):
                run.finish(exit_code=status)


def _start(settings: RunSettings, logs: Path) -> Any:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # The user asked for curves, not for telemetry.
    import wandb

    kept = logs / "wandb_id.txt"  # So that a resumed run continues the same curves.
    if not kept.exists():
        write_atomically(kept, secrets.token_hex(8).encode())
    return wandb.init(
        project=settings.wandb_project,
        name=settings.checkpoint_settings.run_id,
        id=kept.read_text(encoding="utf-8").strip(),
        resume="allow",
        dir=str(logs),
        config=settings.model_dump(mode="json"),
        # It would take over standard output, which the live view needs.
        settings=wandb.Settings(console="off", quiet=True),
    )


@contextmanager
def _harmless(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The network, the login or the service may fail in any way.
        logger.warning("Weights & Biases could not %s: %s: %s", what, type(error).__name__, error)
