"""A run from start to end: what is opened around the loop, and how it stops."""

import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from sparring import ram
from sparring.checkpoints.folder import RunFolder
from sparring.checkpoints.restore import saved_progress
from sparring.config.settings import RunSettings
from sparring.distributed.a3c.coordinator import Coordinator, worker_count
from sparring.distributed.cluster.connect import connected
from sparring.distributed.followers import build_shared_learner, followers
from sparring.engines.catalog import Factory, open_env
from sparring.errors import GameClosed
from sparring.fast.threads import modest_threads
from sparring.files import current
from sparring.metrics.reporter import Reporter
from sparring.metrics.run_logs import Timers
from sparring.metrics.writers import load_writers, require_wandb, wandb_writers
from sparring.training.callbacks import Callback
from sparring.training.footprint import check_processes
from sparring.training.interrupts import Interrupts
from sparring.training.loop import LocalDriver
from sparring.training.start import Run, begin_run
from sparring.training.supervisor import GoOn, Supervisor
from sparring.training.trainer import Trainer

logger = logging.getLogger(__name__)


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
    factory: Factory | None = None,
    callbacks: Sequence[Callback] = (),
    go_on: GoOn | None = None,
) -> TrainingResult:
    """Train until every behavior has passed its `max_steps`, or stops sooner. However the run ends, it is saved."""
    timers = Timers()
    require_wandb(settings)
    check_processes(settings, worker_count(settings))
    with (
        ram.explaining_shortage(),
        connected(settings),
        followers(settings) as ranks,
        begin_run(settings) as run,
    ):
        return _train(replace(run, ranks=ranks), timers, live, factory, callbacks, go_on)


def _train(
    run: Run,
    timers: Timers,
    live: bool,
    factory: Factory | None,
    callbacks: Sequence[Callback],
    go_on: GoOn | None,
) -> TrainingResult:
    settings = run.settings
    # Watching a trained agent must not add to the curves of its training.
    reports = (
        RunFolder(run.folder.logs / "inference") if settings.checkpoint_settings.inference else run.folder
    )
    with (
        wandb_writers(settings, run.folder.logs) as wandb,  # First, so that its upload comes after all else.
        Interrupts() as interrupts,
        ExitStack() as games,
        Reporter(reports.path, timers, live=live, writers=[*load_writers(settings), *wandb]) as reporter,
    ):
        trainer: Any
        if worker_count(settings):
            trainer = Supervisor(run, reporter, reports, timers, go_on)
            driver: Callable[[Interrupts], None] = Coordinator(trainer, factory).play
        elif settings.workers:
            from sparring.distributed.cluster.hub import Hub  # It imports Ray.

            trainer = Supervisor(run, reporter, reports, timers, go_on)
            driver = games.enter_context(closing(Hub(trainer, factory))).play
        else:
            saved = saved_progress(run.folder.newest_checkpoints())
            if go_on is not None:  # MOVED
                callbacks = [lambda seen: go_on(reporter._records[seen.behavior].summary()) or seen.stop()]
            shared = run.ranks and partial(build_shared_learner, ranks=run.ranks)
            trainer = Trainer(run, saved, reporter, callbacks=callbacks, build_shared=shared)
            env = games.enter_context(closing(open_env(settings, run.seed, run.folder.logs, factory)))
            builtin = (settings.env_settings.env_path or "").startswith("builtin:")
            saves_game = builtin and not settings.checkpoint_settings.inference
            driver = LocalDriver(trainer, env, saves_game=saves_game).run
        with modest_threads():
            interrupted = _play_and_save(driver, trainer, interrupts)
    behaviors = trainer.behaviors
    return TrainingResult(
        run.folder.path,
        steps={name: behavior.step for name, behavior in behaviors.items()},
        rewards={name: reporter.recent_reward(name) for name in behaviors},
        models=_models(run.folder, behaviors),
        interrupted=interrupted or interrupts.pending,  # A sweep must hear of Ctrl-C during the last save.
        best_models=_models(run.folder.best, behaviors),
    )


def _models(folder: RunFolder, names: Iterable[str]) -> dict[str, Path]:
    return {name: path for name in names if (path := current(folder.model(name))).exists()}


def _play_and_save(driver: Callable[[Interrupts], None], trainer: Trainer, interrupts: Interrupts) -> bool:
    """Returns whether the run was cut short."""
    try:
        driver(interrupts)
        if not interrupts.pending:
            return False
        logger.info("Interrupted.")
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
