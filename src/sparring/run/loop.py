"""The loop that carries values between the game, the collectors, the learners and the reports."""

import logging
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from sparring.config.load import settings_yaml
from sparring.config.parameters import lesson_samplers
from sparring.config.settings import RunSettings
from sparring.envs.catalog import Factory, open_env
from sparring.envs.protocol import Env
from sparring.errors import CheckpointError, GameClosed
from sparring.fast.choose import usable_device
from sparring.fast.threads import modest_threads
from sparring.run.archive import Archive
from sparring.run.enrol import Run, enrol
from sparring.run.files import write_atomically
from sparring.run.folder import RunFolder, claim_folder
from sparring.run.interrupts import Interrupts
from sparring.run.reporting.reporter import Reporter
from sparring.run.reporting.timers import Timers
from sparring.run.trainee import Trainee
from sparring.steps import Actions, Report

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingResult:
    """What a run left behind. The mappings are by behavior name."""

    folder: Path
    steps: dict[str, int]
    rewards: dict[str, float | None]  # mean of the last 100 episodes; None if none ended
    models: dict[str, Path]  # the ONNX files
    interrupted: bool  # stopped by Ctrl-C, a signal or the game, before max_steps


def run_training(settings: RunSettings, *, live: bool, factory: Factory | None = None) -> TrainingResult:
    """Train until every behavior has passed its `max_steps`. However the run ends, it is saved."""
    timers = Timers()
    if settings.torch_settings.device is not None:
        usable_device(settings.torch_settings.device)
    run = Run(settings, settings.env_settings.real_seed(), *claim_folder(settings.checkpoint_settings))
    logger.info("Results go to %s. The seed is %d.", run.folder.path, run.seed)
    # Watching a trained agent must not add to the curves of its training.
    inference = settings.checkpoint_settings.inference
    reports = RunFolder(run.folder.logs / "inference") if inference else run.folder
    with (
        Interrupts() as interrupts,
        closing(open_env(settings, run.seed, run.folder.logs, factory)) as env,
        modest_threads(),
        Reporter(reports.path, timers, live=live) as reporter,
    ):
        loop = _Loop(run, env, reporter, reports, timers)
        interrupted = True
        try:
            loop.play(interrupts)
            interrupted = False
        except KeyboardInterrupt:
            logger.info("Interrupted.")
        except GameClosed as error:
            if not loop.trainees:
                raise
            logger.info("%s", error)
        finally:
            interrupts.hold()
            loop.save_all()
    return loop.result(interrupted)


class _Loop:
    def __init__(self, run: Run, env: Env, reporter: Reporter, reports: RunFolder, timers: Timers) -> None:
        self._run, self._env, self._reporter, self._reports, self._timers = (
            run,
            env,
            reporter,
            reports,
            timers,
        )
        self._archive = Archive(run.folder)
        self.trainees: dict[str, Trainee] = {}

    def play(self, interrupts: Interrupts) -> None:
        settings = self._run.settings
        self._env.set_parameters(lesson_samplers(settings.environment_parameters, self._run.seed))
        report = self._env.reset()
        while True:
            self._timers.lap("game" if self.trainees else "startup")
            for name in report.steps:
                if name not in self.trainees:
                    self._enrol(name)
            interrupts.hold()
            actions = self._act(report)
            for name in report.steps:
                self._advance(self.trainees[name])
            if self._finished():
                return
            interrupts.release()
            report = self._env.step(actions)

    def save_all(self) -> None:
        with ExitStack() as saves:  # One behavior's failure must not keep the others from being saved.
            for trainee in reversed(self.trainees.values()):
                saves.callback(trainee.save, self._archive, self._reporter)
        self._timers.lap("saving")

    def result(self, interrupted: bool) -> TrainingResult:
        folder = self._run.folder
        return TrainingResult(
            folder.path,
            steps={name: trainee.step for name, trainee in self.trainees.items()},
            rewards={name: self._reporter.recent_reward(name) for name in self.trainees},
            models={name: folder.model(name) for name in self.trainees if folder.model(name).exists()},
            interrupted=interrupted,
        )

    def _enrol(self, name: str) -> None:
        trainee = enrol(name, self._env.behaviors[name], self._run)
        if not self.trainees and trainee.training:
            _save_configuration(self._run)
        trainee.introduce(self._reporter, self._reports)
        self.trainees[name] = trainee
        self._timers.lap("startup")

    def _act(self, report: Report) -> dict[str, Actions]:
        for game in report.restarted:
            for trainee in self.trainees.values():
                trainee.collector.roster.forget(game)
        self._reporter.add_stats(report.stats)
        actions = {}
        for name, steps in report.steps.items():
            if (chosen := self.trainees[name].act(steps, self._reporter)) is not None:
                actions[name] = chosen
        self._timers.lap("acting")
        return actions

    def _advance(self, trainee: Trainee) -> None:
        if trainee.learn(self._reporter):
            self._timers.lap("learning")
        self._reporter.advance(trainee.name, trainee.step, training=trainee.training)
        if trainee.save_if_due(self._archive, self._reporter):
            self._timers.lap("saving")

    def _finished(self) -> bool:
        if self._run.settings.checkpoint_settings.inference or not self.trainees:
            return False
        return not any(trainee.training for trainee in self.trainees.values())


def _save_configuration(run: Run) -> None:
    try:
        write_atomically(run.folder.configuration, settings_yaml(run.settings).encode())
    except OSError as error:
        raise CheckpointError(
            f"Cannot write {run.folder.configuration}: {error}. Free some disk space, or choose another --results-dir."
        ) from error
