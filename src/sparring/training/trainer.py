"""A run's behaviors, lessons, reports and checkpoints, whoever plays the game."""

import logging
from collections.abc import Mapping
from typing import NamedTuple

from sparring.checkpoints.folder import RunFolder
from sparring.checkpoints.restore import saved_progress
from sparring.checkpoints.run import Run
from sparring.config.settings import RunSettings
from sparring.engines.base import Advice
from sparring.errors import GameError
from sparring.experience.roster import Episodes
from sparring.health.monitor import Monitor
from sparring.metrics.console import win_rate_table
from sparring.metrics.reporter import Reporter
from sparring.metrics.summary import Summary
from sparring.play.rivalry import Rivalry
from sparring.spec import BehaviorSpec
from sparring.steps import Report
from sparring.training import auto
from sparring.training.behavior import BehaviorTrainer
from sparring.training.best_model import BestModelTracker
from sparring.training.callbacks import Callbacks
from sparring.training.checkpointer import Checkpointer, GameState
from sparring.training.curriculum import BehaviorProgress, Lessons
from sparring.training.prepare import BehaviorBuilder, BuildShared

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_NOTES = 0.25  # of the lessons, in the live view
_EXCHANGES_AWAITED = 10_000  # exchanges for which a resumed run waits for a behavior that has training left


class GameChanges(NamedTuple):
    """What the games have to be told before they go on."""

    new_lesson: bool  # Send them `lessons.samplers()`.
    reset: bool


_NO_CHANGES = GameChanges(new_lesson=False, reset=False)


class Trainer:
    """Sets up a run's behaviors, and keeps its lessons, logs and checkpoints. A driver does the playing.

    Until the trainer is `done`, a driver calls, in this order:

    1. `add_behavior`, for each that it has not met.
    2. `record_report`, with what the game said.
    3. `record_steps`, for each behavior that played, and then `revise_choices` if it plays in this process.
    4. That behavior's `learn`, or its `record_update` if a worker has learned.
    5. `advance_schedules`, and passes the changes on to the games.
    6. `report_and_save`.

    Whoever made the trainer calls `finish`, however the run ends.

    Args:
        advice: the words in which the health checks advise on this game.
        workers: how many other processes play, and send only a sample of their reports.
    """

    def __init__(
        self,
        run: Run,
        reporter: Reporter,
        advice: Advice,
        callbacks: Callbacks,
        *,
        workers: int = 0,
        build_shared: BuildShared | None = None,
    ) -> None:
        saved = saved_progress(run.folder.newest_checkpoints())
        self.run, self.timers, self.league = run, reporter.timers, saved.league
        seed = run.seed + sum(saved.steps.values())  # or a resumed run would repeat the draws of its start
        self.lessons = Lessons(run.settings.environment_parameters, seed, saved.lessons)
        self._reporter, self._callbacks, self._workers = reporter, callbacks, workers
        self._inference = run.settings.checkpoint_settings.inference
        self._builder = BehaviorBuilder(run, self.league, reporter, build_shared)
        self._monitor = Monitor(run.settings, advice, reporter, self.lessons.check_names)
        self._checkpointer = Checkpointer(run, saved, self.lessons, reporter)
        self.behaviors: dict[str, BehaviorTrainer] = {}
        self._trackers: dict[str, BestModelTracker] = {}
        self._reviews: dict[str, int] = {}  # the step at which the auto preset next looks at a behavior
        self._rivalry = Rivalry()
        self._awaited = _with_training_left(saved.steps, run.settings)  # until they appear
        self._exchanges = 0
        self._stopped = False
        self._next_notes = 0.0
        self._show_lessons()

    @property
    def done(self) -> bool:
        """Whether the run is over. If all behaviors are frozen, it waits for another until their `max_steps`."""
        if self._stopped:
            return True
        behaviors = self.behaviors.values()
        if self._inference or any(each.training for each in behaviors):
            return False
        if self._awaited and self._exchanges < _EXCHANGES_AWAITED:
            return False
        return any(not each.settings.frozen or each.step > each.settings.max_steps for each in behaviors)

    def add_behavior(
        self, name: str, spec: BehaviorSpec, *, alone: bool, seen: auto.FirstReport
    ) -> BehaviorTrainer:
        """Set a behavior up, unless another worker has found it before. The options are `BehaviorBuilder.build`'s."""
        if (behavior := self.behaviors.get(name)) is None:
            return self._set_up(name, spec, alone, seen)
        if not (known := behavior.policy.spec).fits(spec):
            raise GameError(
                f"Behavior {name!r} has {known.describe()} in one worker's game, and {spec.describe()} in "
                "another's. Give every copy of the game the same sensors and actions."
            )
        return behavior

    def record_report(self, report: Report, *, exchanges: int = 1, in_lesson: bool = True) -> None:
        """Take in a report. A worker's stands for several `exchanges`, and may be from before this lesson."""
        self._exchanges += exchanges
        self._monitor.add_report(report)
        if self._reviews:
            self._rivalry.add(report)
        if report.stats:
            self._reporter.add_stats(report.stats)
            if in_lesson:
                self.lessons.add_stats(report.stats)

    def record_steps(
        self, name: str, decisions: int, episodes: Episodes | None, *, agents: int, in_lesson: bool = True
    ) -> None:
        """Count what a behavior's own policy has played. About `agents` play it at once, in all games."""
        behavior = self.behaviors[name]
        behavior.record_steps(decisions)
        if episodes is None:
            return
        rating = self.league.rating(name)
        scores = self.league.fixed_scores(name)
        behavior.record_episodes(episodes, rating, {against: each.points for against, each in scores.items()})
        if not in_lesson:
            return
        if not behavior.finished and self._trackers[name].add_episodes(episodes, rating, agents):
            self._finish_early_if_due(behavior)
        self.lessons.add_episodes(name, episodes)
        self._monitor.add_episodes(name, episodes, rating, scores)

    def revise_choices(self) -> list[BehaviorTrainer]:
        """Let the auto preset see what was played, if it is time. Returns the behaviors that it has replaced.

        Their episodes cannot go on, so the game must then be reset.
        """
        due = [name for name, step in self._reviews.items() if self.behaviors[name].step >= step]
        if due and self._opposed:  # Both sides enter the league at once.
            due = list(self._reviews)
        return [new for name in due if (new := self._review(self.behaviors[name])) is not None]

    def advance_schedules(self) -> GameChanges:
        """Move on to the next lesson, and to the next phase or team of self-play, if it is time."""
        changes = self._advance_lessons() if self.lessons.remain and not self._inference else _NO_CHANGES
        if self.league.behaviors:
            finished = [name for name, behavior in self.behaviors.items() if behavior.finished]
            if len(finished) < len(self.behaviors) and self.league.advance_if_due(finished):
                return changes._replace(reset=True)
        return changes

    def report_and_save(self, game_state: GameState | None = None) -> None:
        """Write the summaries and checkpoints that are due, and call the callbacks.

        Checkpoints include `game_state`, if the game has one. It is valid only during this call, so a run that
        is ending is saved here and not in `finish`.
        """
        minutes = self.run.settings.max_minutes
        if minutes is not None and not self._stopped and self.timers.elapsed >= 60 * minutes:
            logger.info("The run stops: max_minutes (%g) have passed.", minutes)
            self.stop()
        for name, behavior in self.behaviors.items():
            self._reporter.advance(
                name, behavior.step, training=behavior.training, callback=self._run_callbacks
            )
            self._monitor.advance(name, behavior.step, behavior.last_update, training=behavior.training)
        ending = self._stopped and game_state is not None
        for behavior in self.behaviors.values():
            self._checkpointer.save_if_due(behavior, game_state, force=ending)

    def stop(self) -> None:
        """End the run after the current step."""
        self._stopped = True

    def finish(self) -> None:
        """Save whatever is unsaved, and log how the run went."""
        self._checkpointer.finish()
        self._monitor.finish()
        for name in sorted(self._awaited) if self.behaviors else ():
            logger.warning("%s has training left, but did not appear in the game.", name)
        for name, opponents in self.league.behaviors.items():
            if not opponents.settings.only_fixed:
                logger.info("%s", win_rate_table(name, opponents.pool.win_rates()))
            for against, (points, games, _) in opponents.fixed_scores().items():
                logger.info(
                    "%s took %.2f of the points in about %d games against %s.", name, points, games, against
                )
        for tracker in self._trackers.values():
            tracker.log_result()

    def _set_up(self, name: str, spec: BehaviorSpec, alone: bool, seen: auto.FirstReport) -> BehaviorTrainer:
        run, others = self.run, self.behaviors.values()
        behavior, resumed = self._builder.build(name, spec, alone=alone, others=others, seen=seen)
        settings, step = behavior.settings, behavior.step
        self._checkpointer.check_saveable(behavior)
        if behavior.training:
            self._trackers[name] = BestModelTracker(behavior, self.lessons, run.seed, run.folder)
            self._finish_early_if_due(behavior)  # It may have done so before it was resumed.
            behavior.stop_if_finished()
        self._checkpointer.add_behavior(
            behavior, self._trackers.get(name), resumed.self_play if resumed else {}
        )
        self._reporter.add_behavior(
            name, RunFolder(self._reporter.folder).behavior(name), settings, step=step
        )
        untrained = step == 0 and run.source is None and settings.init_path is None
        self._monitor.add_behavior(
            name, spec, settings, step=step, untrained=untrained, workers=self._workers
        )
        self.behaviors[name] = behavior
        self._awaited.discard(name)
        self._plan_review(behavior)
        self.timers.lap("startup")
        return behavior

    @property
    def _opposed(self) -> bool:
        """Whether the game calls for a league. A frozen rival is a fixed part of the game."""
        return self._rivalry.opposed and not any(each.settings.frozen for each in self.behaviors.values())

    def _plan_review(self, behavior: BehaviorTrainer) -> None:
        step = auto.next_review(behavior.step, behavior.settings.max_steps)
        if step is not None and behavior.training and auto.may_revise(self.run, behavior.settings):
            self._reviews[behavior.name] = step

    def _review(self, old: BehaviorTrainer) -> BehaviorTrainer | None:
        name, run = old.name, self.run
        del self._reviews[name]
        others = [each for each in self.behaviors.values() if each is not old]
        # The choice of POCA is final, so it waits for as long as it can to learn whether there are opponents.
        waits = self._rivalry.undecided and auto.next_review(old.step, old.settings.max_steps) is not None
        new = (
            None
            if old.finished
            else self._builder.revise(old, others, opposed=None if waits else self._opposed)
        )
        if new is not None:
            self.behaviors[name] = new
            self._trackers[name] = BestModelTracker(new, self.lessons, run.seed, run.folder)
            self._checkpointer.replace_behavior(new, self._trackers[name])
            self._monitor.add_behavior(
                name, new.policy.spec, new.settings, step=new.step, untrained=True, workers=0
            )
        self._plan_review(self.behaviors[name])
        self.timers.lap("learning")
        return new

    def _finish_early_if_due(self, behavior: BehaviorTrainer) -> None:
        if reason := self._trackers[behavior.name].reason_to_stop():
            behavior.finish_early(reason)

    def _run_callbacks(self, summary: Summary) -> dict[str, float]:
        if not self._callbacks.active:
            return {}
        policy = self.behaviors[summary.behavior].policy
        recorded = self._callbacks.call(summary, policy, self.run.seed, self.stop)
        self.timers.lap("callbacks")
        return recorded

    def _advance_lessons(self) -> GameChanges:
        progress = {
            name: BehaviorProgress(behavior.step / behavior.settings.max_steps, self.league.rating(name))
            for name, behavior in self.behaviors.items()
        }
        passed = self.lessons.advance(progress)
        if passed:
            self._monitor.start_lesson()
            for tracker in self._trackers.values():
                tracker.start_lesson()
        if passed or self.timers.elapsed >= self._next_notes:
            self._show_lessons()
        return GameChanges(bool(passed), any(criteria.require_reset for criteria in passed))

    def _show_lessons(self) -> None:
        self._next_notes = self.timers.elapsed + _SECONDS_BETWEEN_NOTES
        self._reporter.show_lessons(self.lessons.numbers, self.lessons.describe())


def _with_training_left(steps: Mapping[str, int], settings: RunSettings) -> set[str]:
    """Those of the saved behaviors that the settings would train further."""
    own = {name: settings.behaviors.get(name, settings.default_settings) for name in steps}
    return {name for name, each in own.items() if each and not each.frozen and steps[name] <= each.max_steps}
