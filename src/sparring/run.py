"""A run from start to end: what is opened around the trainer, which driver plays, and how it stops."""

import importlib
import logging
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from sparring import ram
from sparring.checkpoints.exact_resume import log_new_episodes
from sparring.checkpoints.folder import RunFolder
from sparring.checkpoints.lineups import Lineup
from sparring.checkpoints.run import Run, begin_run
from sparring.config.games import engine_of
from sparring.config.settings import RunSettings
from sparring.distributed.a3c_workers import A3CDriver, worker_count
from sparring.distributed.driver import WorkerDriver
from sparring.distributed.learners import extra_learners
from sparring.distributed.ray_cluster import connected
from sparring.engines.base import Engine
from sparring.engines.catalog import open_env
from sparring.errors import GameClosed
from sparring.fast.hardware import modest_threads
from sparring.files import current
from sparring.metrics.reporter import Reporter
from sparring.metrics.run_logs import Timers
from sparring.metrics.writers import load_writers, require_wandb, wandb_writers
from sparring.play.quarantine import all_finite
from sparring.terminal import Interrupts
from sparring.training.callbacks import Callback, Callbacks
from sparring.training.fixed_opponents import check_opponents
from sparring.training.loop import LocalDriver
from sparring.training.memory import check_worker_memory
from sparring.training.prepare import check_device
from sparring.training.trainer import Trainer

logger = logging.getLogger(__name__)

Driver = LocalDriver | WorkerDriver[Any, Any]


@dataclass(frozen=True)
class TrainingResult:
    """What a run left behind. The mappings are by behavior name."""

    folder: Path
    steps: dict[str, int]
    rewards: dict[str, float | None]  # mean of the last 100 episodes; None if none ended
    models: dict[str, Path]  # the ONNX files
    interrupted: bool  # stopped by Ctrl-C, a signal or the game
    best_models: dict[str, Path] = field(default_factory=dict)  # ONNX files; none if too few episodes ended


def run_training(
    settings: RunSettings,
    *,
    live: bool,
    engine: Engine | None = None,
    callbacks: Iterable[Callback] | None = None,
    opponents: Mapping[str, Lineup] | None = None,
) -> TrainingResult:
    """Train until every behavior has passed its `max_steps`, or stops sooner. However the run ends, it is saved.

    Args:
        live: whether to draw the live view.
        engine: the game. None means the one that the settings name.
        opponents: the fixed opponents that the settings name, if they are loaded already. Workers load their own.
    """
    timers, engine = Timers(), engine or engine_of(settings.env_settings.env_path)
    a3c_workers = worker_count(settings)
    on_this_machine = settings.cluster_settings.ray_address in (None, "local")
    require_wandb(settings)
    check_worker_memory(settings, engine, a3c_workers or settings.workers * on_this_machine)
    check_device(settings)
    if opponents is None:
        check_opponents(settings, engine)
    with (
        Callbacks(callbacks) as calls,  # Outermost, so that nothing takes their exceptions for the run's.
        ram.explaining_shortage(),
        connected(settings),
        extra_learners(settings) as build_shared,
        begin_run(settings) as run,
        wandb_writers(settings, run.folder.logs) as wandb,  # Early, so that its upload comes after the rest.
        Interrupts() as interrupts,
        ExitStack() as games,
        Reporter(_logs_of(run), timers, live=live, writers=[*load_writers(settings), *wandb]) as reporter,
    ):
        trainer = Trainer(
            run,
            reporter,
            engine.advice,
            calls,
            workers=a3c_workers or settings.workers,
            build_shared=build_shared,
        )
        driver = games.enter_context(closing(_open_driver(trainer, engine, opponents or {})))
        _load_while_the_game_starts(interrupts)
        with modest_threads():
            interrupted = _play_and_save(driver, trainer, interrupts)
    behaviors = trainer.behaviors
    return TrainingResult(
        run.folder.path,
        steps={name: behavior.step for name, behavior in behaviors.items()},
        rewards={name: reporter.recent_reward(name) for name in behaviors},
        models=_models(run.folder, behaviors),
        # A sweep must also hear of Ctrl-C during the last save.
        interrupted=interrupted or calls.interrupted or interrupts.pending,
        best_models=_models(run.folder.best, behaviors),
    )


def _logs_of(run: Run) -> Path:
    """The folder of this start's logs. Inference has its own, so that it adds nothing to the training curves."""
    return run.folder.logs / "inference" if run.settings.checkpoint_settings.inference else run.folder.path


def _open_driver(trainer: Trainer, engine: Engine, opponents: Mapping[str, Lineup]) -> Driver:
    run, settings = trainer.run, trainer.run.settings
    a3c_workers = worker_count(settings)
    if (a3c_workers or settings.workers) and not settings.checkpoint_settings.inference:
        log_new_episodes(run, "workers play this run, and their games are not saved")
    if a3c_workers:
        return A3CDriver(trainer, engine)
    if settings.workers:
        from sparring.distributed.ray_workers import RayDriver  # It imports Ray.

        return RayDriver(trainer, engine)
    return LocalDriver(trainer, engine, open_env(settings, run.seed, run.folder.logs, engine), opponents)


def _load_while_the_game_starts(interrupts: Interrupts) -> None:
    """Import ONNX, and have numba set itself up by a first call of any kernel."""
    interrupts.hold()  # In mid-import, libraries swallow Ctrl-C or turn it into another exception.
    with ram.without_collections():
        importlib.import_module("sparring.export.model")
        all_finite(np.zeros(0, np.float32))


def _play_and_save(driver: Driver, trainer: Trainer, interrupts: Interrupts) -> bool:
    """Run the driver, and save however that ends. Returns whether the run was cut short."""
    try:
        interrupts.release()
        driver.run(interrupts)
        interrupts.raise_if_pending()
        return False
    except KeyboardInterrupt:
        logger.info("Interrupted.")
    except GameClosed as error:
        if not trainer.behaviors:
            raise
        logger.info("%s", error)
    finally:
        interrupts.hold()
        trainer.finish()
    return True


def _models(folder: RunFolder, names: Iterable[str]) -> dict[str, Path]:
    return {name: path for name in names if (path := current(folder.model(name))).exists()}
