"""The loop that carries values between the game, the collectors, the learners and the reports."""

import logging
from contextlib import ExitStack

from sparring.envs.protocol import Env
from sparring.errors import CheckpointError
from sparring.run.advice import Advisor
from sparring.run.archive import Archive
from sparring.run.curriculum import Lessons, Standing
from sparring.run.enrol import enrol
from sparring.run.folder import RunFolder
from sparring.run.interrupts import Interrupts
from sparring.run.reporting.console import win_rate_table
from sparring.run.reporting.reporter import Reporter
from sparring.run.reporting.timers import Timers
from sparring.run.restore import shared_progress
from sparring.run.start import Run
from sparring.run.trainee import Trainee
from sparring.steps import Actions, Report

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_NOTES = 0.25


class Loop:
    """Call `play`, and then `finish` however that ended."""

    def __init__(self, run: Run, env: Env, reporter: Reporter, reports: RunFolder, timers: Timers) -> None:
        self._run, self._env, self._timers = run, env, timers
        self._reporter, self._reports = reporter, reports
        self._inference = run.settings.checkpoint_settings.inference
        self._archive = Archive(run.folder)
        lesson_numbers, self._league = shared_progress(run.folder.newest_checkpoints())
        self._lessons = Lessons(run.settings.environment_parameters, run.seed, lesson_numbers)
        self._advisor = Advisor(run.settings, self._lessons)
        self._next_notes = 0.0
        self.trainees: dict[str, Trainee] = {}

    def play(self, interrupts: Interrupts) -> None:
        self._send_parameters()
        report = self._env.reset()
        while True:
            self._timers.lap("game" if self.trainees else "startup")
            for name in report.steps:
                if name not in self.trainees:
                    self._enrol(name)
            interrupts.hold()
            actions = self._act(report)
            for name in report.steps:
                self._learn(self.trainees[name])
            finished = [name for name, trainee in self.trainees.items() if not trainee.training]
            if finished and len(finished) == len(self.trainees) and not self._inference and self._over():
                return
            reset = not self._inference and (
                self._advance_lessons() | self._league.change_team_if_due(finished)
            )
            if reset:
                self._forget(None)
            interrupts.release()
            report = self._env.reset() if reset else self._env.step(actions)

    def finish(self) -> None:
        with ExitStack() as saves:  # One behavior's failure must not keep the others from being saved.
            for trainee in reversed(self.trainees.values()):
                saves.callback(self._save, trainee)
        self._timers.lap("saving")
        self._advisor.conclude()
        for name, opponents in self._league.behaviors.items():
            logger.info("%s", win_rate_table(name, opponents.pool.win_rates()))

    def _over(self) -> bool:
        """Asked when nobody is training. Frozen behaviors alone wait, up to their `max_steps`, for one that will."""
        trainees = self.trainees.values()
        return any(not each.settings.frozen or each.step > each.settings.max_steps for each in trainees)

    def _enrol(self, name: str) -> None:
        behaviors = self._env.behaviors
        trainee = enrol(name, behaviors[name], self._run, self._league, alone=len(behaviors) == 1)
        if trainee.training and not any(other.training for other in self.trainees.values()):
            self._archive.save_configuration(self._run.settings)
        self._reporter.add_behavior(name, self._reports.behavior(name), trainee.settings, step=trainee.step)
        self.trainees[name] = trainee
        self._timers.lap("startup")

    def _act(self, report: Report) -> dict[str, Actions]:
        for game in report.restarted:
            self._forget(game)
        self._advisor.watch(report)
        self._reporter.add_stats(report.stats)
        self._lessons.add_stats(report.stats)
        actions = {}
        for name, steps in report.steps.items():
            chosen, episodes = self.trainees[name].act(steps, self._league, self._reporter)
            if chosen is not None:
                actions[name] = chosen
            if episodes is not None:
                self._lessons.add_episodes(name, episodes)
                if any(episodes.group_returns.tolist()):
                    self._advisor.notice_group_reward(name)
        self._timers.lap("acting")
        return actions

    def _learn(self, trainee: Trainee) -> None:
        if trainee.learn(self._reporter):
            self._timers.lap("learning")
        self._reporter.advance(trainee.name, trainee.step, training=trainee.training)
        if trainee.reach_milestone():
            try:
                self._save(trainee)
            except CheckpointError as error:  # The disk may have room again by the next save.
                logger.warning("%s", error)
            self._timers.lap("saving")

    def _save(self, trainee: Trainee) -> None:
        if trainee.unsaved:
            checkpoint = trainee.checkpoint(self._run.seed, self._lessons.numbers, self._league)
            opponents = self._league.behaviors.get(trainee.name)
            notes = {} if opponents is None else opponents.pool.standing()
            reward, learner = self._reporter.recent_reward(trainee.name), trainee.learner
            self._archive.save(checkpoint, learner.policy, notes, reward=reward, replay=learner.replay)
            trainee.unsaved = False

    def _advance_lessons(self) -> bool:
        """Returns whether a lesson that has just ended asks for a reset."""
        if not self._lessons.remain:
            return False
        standings = {
            name: Standing(trainee.step / trainee.settings.max_steps, self._league.rating(name))
            for name, trainee in self.trainees.items()
        }
        if passed := self._lessons.advance(standings):
            self._send_parameters()
        if passed or self._timers.elapsed >= self._next_notes:
            self._next_notes = self._timers.elapsed + _SECONDS_BETWEEN_NOTES
            self._reporter.notes = self._lessons.describe()
        return any(criteria.require_reset for criteria in passed)

    def _send_parameters(self) -> None:
        self._env.set_parameters(self._lessons.samplers())
        self._reporter.levels = {
            f"Environment/Lesson Number/{name}": n for name, n in self._lessons.numbers.items()
        }

    def _forget(self, game: int | None) -> None:
        self._league.forget(game)
        for trainee in self.trainees.values():
            trainee.collector.roster.forget(game)
