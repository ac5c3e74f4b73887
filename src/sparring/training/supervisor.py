"""The books of a run: its behaviors, lessons, reports and saves, whoever does the playing."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from filelock import FileLock

from sparring.checkpoints.archive import Archive
from sparring.checkpoints.as_run import as_run, untuned_record
from sparring.checkpoints.folder import RunFolder
from sparring.checkpoints.restore import saved_progress
from sparring.config.settings import RunSettings
from sparring.engines.protocol import Env
from sparring.errors import CheckpointError, GameError
from sparring.experience.roster import Episodes
from sparring.files import explain
from sparring.metrics.console import win_rate_table
from sparring.metrics.reporter import Reporter
from sparring.metrics.run_logs import Timers
from sparring.metrics.summary import Summary
from sparring.spec import BehaviorSpec
from sparring.steps import Report
from sparring.training.best import Judge, policy_checkpoint
from sparring.training.curriculum import Lessons, Standing
from sparring.training.enrol import enrol
from sparring.training.moment import Moment, Turn
from sparring.training.monitor import Monitor
from sparring.training.start import Run
from sparring.training.stopping import reason_to_stop
from sparring.training.trainee import SECONDS_BETWEEN_SAVES, Trainee

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_NOTES = 0.25
_SECONDS_BETWEEN_LOOKS = 1.0  # at whether the run's folder is still there
_PATIENCE = 10_000  # exchanges for which a resumed run waits for a behavior that has training left

GoOn = Callable[[Summary], bool]  # Sees each summary, and answers whether the run should go on.


class Supervisor:
    """Tell it what happens, and call `finish` however the run ends."""

    def __init__(
        self, run: Run, reporter: Reporter, reports: RunFolder, timers: Timers, go_on: GoOn | None = None
    ) -> None:
        self.run, self.reporter, self.timers, self._reports = run, reporter, timers, reports
        self._archive = Archive(run.folder)
        saved = saved_progress(run.folder.newest_checkpoints())
        self._saved_lessons, self._saved_moments, self.league = saved.lessons, saved.moments, saved.league
        self._writes = not run.settings.checkpoint_settings.inference
        if self._writes:
            self._archive.adopt(saved.steps)
        self._next_look = 0.0
        self._locks = ExitStack()
        self._configured = False
        simulated = (run.settings.env_settings.env_path or "").startswith("builtin:")
        self.saves_game = simulated and self._writes
        self._turn: Turn | None = None
        draws = run.seed + sum(saved.steps.values())  # or a resumed run would repeat the draws of its start
        self.lessons = Lessons(run.settings.environment_parameters, draws, self._saved_lessons)
        self._awaited = _unfinished(saved.steps, run.settings)  # until they appear
        self._reports_noted = 0
        self._monitor = Monitor(run, reports.path, self.lessons, self.league)
        self._next_notes = 0.0
        self.trainees: dict[str, Trainee] = {}
        self.behaviors = self.trainees
        self._judges: dict[str, Judge] = {}
        self._go_on = go_on
        self._called_off = False  # by `max_minutes` or `go_on`
        self._show_lessons()

    @property
    def done(self) -> bool:
        """Whether nobody is training. Frozen behaviors alone wait, up to their `max_steps`, for one that will."""
        if self._called_off:
            return True
        trainees = self.trainees.values()
        if self.run.settings.checkpoint_settings.inference or any(each.training for each in trainees):
            return False
        if self._awaited and self._reports_noted < _PATIENCE:
            return False
        return any(not each.settings.frozen or each.step > each.settings.max_steps for each in trainees)

    def first_turn(self, env: Env) -> Turn:
        """A reset, unless the saved episodes of a built-in game can go on."""
        turn, moments, self._saved_moments = Turn(env, {}, reset=True), self._saved_moments, []
        if (
            self.saves_game
            and moments
            and all(moments)
            and set(moments[0]["when"]["behaviors"]) == set(env.behaviors)
        ):
            for name in moments[0]["when"]["behaviors"]:
                self.enrol(name, env.behaviors[name], alone=len(env.behaviors) == 1)
            if self._moment(turn).load_state_dict(moments[0]):
                logger.info("The episodes that were under way go on.")
        return turn

    @contextmanager
    def before(self, turn: Turn) -> Iterator[None]:
        """What is saved within this, or after an interruption of it, includes a built-in game."""
        self._turn = turn if self.saves_game else None
        yield
        self._turn = None

    def enrol(self, name: str, spec: BehaviorSpec, *, alone: bool) -> Trainee:
        trainee = enrol(name, spec, self.run, self.league, alone=alone, others=self.trainees.values())
        if self._writes:
            self._archive.admit(name, trainee.settings.max_steps)
        self._awaited.discard(name)
        if trainee.training:
            self._judges[name] = Judge(trainee, self.lessons, self.run.seed, self.run.folder)
            self._stop_if_due(trainee)  # It may have stopped before it was resumed.
            trainee.stop_if_finished()
        self._configured |= trainee.training  # A start that learns nothing leaves the record as it is.
        if self._configured:
            in_force = {key: each.settings for key, each in (self.trainees | {name: trainee}).items()}
            untuned = untuned_record(self.run.settings, in_force)
            self._archive.save_configuration(as_run(self.run, in_force), untuned)
        self.reporter.add_behavior(name, self._reports.behavior(name), trainee.settings, step=trainee.step)
        self.trainees[name] = trainee
        self._monitor.admit(trainee)
        self.timers.lap("startup")
        return trainee

    def meet(self, name: str, spec: BehaviorSpec, *, alone: bool) -> Trainee:
        """For a behavior that a worker has found, which may be known from another."""
        trainee = self.trainees.get(name) or self.enrol(name, spec, alone=alone)
        if not (known := trainee.policy.spec).fits(spec):
            raise GameError(
                f"Behavior {name!r} has {known.describe()} in one worker's game, and {spec.describe()} in "
                "another's. Give every copy of the game the same sensors and actions."
            )
        return trainee

    def check_clock(self) -> None:
        minutes = self.run.settings.max_minutes
        if minutes is not None and not self._called_off and self.timers.elapsed >= 60 * minutes:
            logger.info("The run stops: max_minutes (%g) have passed.", minutes)
            self._called_off = True

    def note_report(self, report: Report, *, exchanges: int = 1, in_lesson: bool = True) -> None:
        """A worker's report stands for several `exchanges`, and may have been played before this lesson."""
        self._reports_noted += exchanges
        self.check_clock()
        self._monitor.watch(report)
        self.reporter.add_stats(report.stats)
        if in_lesson:
            self.lessons.add_stats(report.stats)

    def note_episodes(self, name: str, episodes: Episodes, *, in_lesson: bool = True) -> None:
        trainee, elo = self.trainees[name], self.league.rating(name)
        trainee.report(episodes, elo, self.reporter)
        if not in_lesson:
            return
        if not trainee.finished and self._judges[name].add(episodes, elo):
            self._stop_if_due(trainee)
        self.lessons.add_episodes(name, episodes)
        self._monitor.note_episodes(name, episodes)

    def note_progress(self, trainee: Trainee) -> None:
        """Write the summary and the checkpoint that are due."""
        seen: list[Summary] = []
        self.reporter.advance(trainee.name, trainee.step, training=trainee.training, preview=seen.append)
        summary = seen[0] if seen else None
        self._monitor.follow(trainee)
        if summary is not None and self._go_on is not None and not self._go_on(summary):
            self._called_off = True
        if self._configured and self.timers.elapsed >= self._next_look:
            self._look_for_folder()
        # `finish` would come too late to save a built-in game's episodes.
        milestone = trainee.reach_milestone() or (self._called_off and self._turn is not None)
        if milestone or trainee.overdue:
            try:
                self._save(trainee, milestone)
            except CheckpointError as error:  # The disk may have room again by the next save.
                logger.warning("%s", error)
            trainee.stop_if_finished()
            self.timers.lap("saving")

    def steer(self) -> tuple[bool, bool]:
        """Move lessons and teams on. Returns whether the games need new parameters, and whether a reset."""
        new_lesson, reset = self._advance_lessons()
        if self.league.behaviors:
            finished = [name for name, trainee in self.trainees.items() if trainee.finished]
            if len(finished) < len(self.trainees):
                reset |= self.league.change_team_if_due(finished)
        return new_lesson, reset

    def finish(self) -> None:
        with ExitStack() as saves:  # One behavior's failure must not keep the others from being saved.
            saves.callback(self._locks.close)
            saves.callback(self._mend)
            for trainee in reversed(self.trainees.values()):
                saves.callback(self._save_best, trainee)  # Also if the last weights are not fit to be saved.
                saves.callback(self._save, trainee)
            for trainee in self.trainees.values():  # These come first.
                saves.callback(trainee.settle, self.reporter)
        self.timers.lap("saving")
        self._monitor.conclude()
        self._monitor.log.finish()
        for name in sorted(self._awaited) if self.trainees else ():
            logger.warning("%s has training left, but did not appear in the game.", name)
        for name, opponents in self.league.behaviors.items():
            logger.info("%s", win_rate_table(name, opponents.pool.win_rates()))
        for judge in self._judges.values():
            judge.conclude()

    def _look_for_folder(self) -> None:
        """Until the next save, a kill would otherwise lose everything, and another trainer could move in."""
        self._next_look = self.timers.elapsed + _SECONDS_BETWEEN_LOOKS
        if not self.run.folder.configuration.exists():
            try:
                self._mend()
            except CheckpointError as error:
                logger.warning("%s", error)
                self._next_look += SECONDS_BETWEEN_SAVES

    def _mend(self) -> None:
        """Bring back what has been deleted."""
        if not self._configured:
            return
        if not (lock := self.run.folder.lock).exists():
            try:
                lock.parent.mkdir(parents=True, exist_ok=True)
                self._locks.enter_context(FileLock(lock, timeout=0))
            except OSError as error:
                logger.warning("Cannot lock %s again: %s", self.run.folder.path, explain(error))
        self.reporter.flush()
        self._monitor.log.flush()
        self._archive.mend()

    def _advance_lessons(self) -> tuple[bool, bool]:
        if not self.lessons.remain or self.run.settings.checkpoint_settings.inference:
            return False, False
        standings = {
            name: Standing(trainee.step / trainee.settings.max_steps, self.league.rating(name))
            for name, trainee in self.trainees.items()
        }
        passed = self.lessons.advance(standings)
        for judge in self._judges.values() if passed else ():
            judge.start_lesson()
        if passed or self.timers.elapsed >= self._next_notes:
            self._show_lessons()
        return bool(passed), any(criteria.require_reset for criteria in passed)

    def _stop_if_due(self, trainee: Trainee) -> None:
        name, verdict = trainee.name, self._judges[trainee.name].verdict
        if reason := reason_to_stop(name, trainee.step, verdict, self.run.settings, self.lessons.numbers):
            logger.info("%s stops learning: %s. Raise that to go on.", name, reason)
            trainee.stopped = True

    def _save(self, trainee: Trainee, milestone: bool = True) -> None:
        """A save that is no milestone only renews the newest checkpoint."""
        for each in self.trainees.values():  # A moment holds every learner.
            each.settle(self.reporter)
        if not trainee.unsaved:
            return
        # A parameter that the config has dropped keeps its lesson, in case that was a slip.
        lessons = self._saved_lessons | self.lessons.numbers
        moment = {} if self._turn is None else self._moment(self._turn).state_dict()
        checkpoint = trainee.checkpoint(self.run.seed, lessons, self.league, moment)
        if (judge := self._judges.get(trainee.name)) is not None:
            judge.weigh_last(self.league.rating(trainee.name), rivals_learn=self._rivals_learn(trainee))
        with suppress(CheckpointError):  # The save itself will meet the same fault, and report it.
            self._mend()
        with ExitStack() as saves:  # The best is written, whether or not the checkpoint can be.
            saves.callback(self._save_best, trainee)
            if not milestone:
                self._archive.renew(checkpoint)
                return
            if trainee.settings.frozen:  # So that the best models' folder holds every player too.
                saves.callback(
                    self._archive.save_best, policy_checkpoint(trainee, self.run.seed, self.lessons)
                )
            opponents = self.league.behaviors.get(trainee.name)
            notes = {} if opponents is None else opponents.pool.standing()
            reward, learner = self.reporter.recent_reward(trainee.name), trainee.learner
            # A frozen behavior has not loaded its own.
            replay = None if trainee.settings.frozen else learner.replay
            self._archive.save(checkpoint, learner.policy, notes, reward=reward, replay=replay)
        trainee.unsaved = False

    def _rivals_learn(self, trainee: Trainee) -> bool:
        rivals = self.league.behaviors.keys() & self.trainees.keys() - {trainee.name}
        return any(not self.trainees[name].settings.frozen for name in rivals)

    def _save_best(self, trainee: Trainee) -> None:
        judge = self._judges.get(trainee.name)
        if judge is not None and judge.chosen is not None and judge.unsaved:
            self._archive.save_best(judge.chosen.checkpoint, judge.set_aside)
            judge.unsaved = False

    def _moment(self, turn: Turn) -> Moment:
        return Moment(self.run.settings, turn, self.trainees, self.lessons, self.league)

    def _show_lessons(self) -> None:
        self._next_notes = self.timers.elapsed + _SECONDS_BETWEEN_NOTES
        self.reporter.show_lessons(self.lessons.numbers, self.lessons.describe())


def _unfinished(steps: dict[str, int], settings: RunSettings) -> set[str]:
    """Those of the saved behaviors that the settings would train further."""
    own = {name: settings.behaviors.get(name, settings.default_settings) for name in steps}
    return {name for name, each in own.items() if each and not each.frozen and steps[name] <= each.max_steps}
