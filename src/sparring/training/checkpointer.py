"""When a run is saved, and what goes into its checkpoints."""

import logging
import math
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

import torch
from filelock import FileLock

from sparring.checkpoints.archive import Archive, warn_if_mixed
from sparring.checkpoints.checkpoint import Checkpoint
from sparring.checkpoints.restore import Progress
from sparring.checkpoints.run import Run, as_run, untuned_record
from sparring.errors import CheckpointError
from sparring.files import explain
from sparring.metrics.reporter import Reporter
from sparring.training.auto import may_revise
from sparring.training.behavior import BehaviorTrainer
from sparring.training.best_model import BestModelTracker, policy_checkpoint
from sparring.training.curriculum import Lessons

logger = logging.getLogger(__name__)

SECONDS_BETWEEN_SAVES = 270.0  # so that, with a slow update at the end, saves stay within five minutes
_SECONDS_BETWEEN_LOOKS = 1.0  # at whether the run's folder is still there

# Gives what is under way between two exchanges, for an exact resume.
GameState = Callable[[], dict[str, Any]]


@dataclass
class _LastSave:
    step: int  # of the last numbered checkpoint
    time: float  # of the last checkpoint of any kind
    self_play: dict[str, Any]  # as last saved or loaded, and so kept if self-play is switched off


class Checkpointer:
    """Writes a run's configuration, checkpoints and best models, and writes them again if they are deleted."""

    def __init__(self, run: Run, saved: Progress, lessons: Lessons, reporter: Reporter) -> None:
        """`saved` is what earlier starts of the run have left."""
        self._run, self._lessons, self._league, self._reporter = run, lessons, saved.league, reporter
        self._saved_lessons = saved.lessons
        self._writes = not run.settings.checkpoint_settings.inference
        self._archive = Archive(run.folder)
        if self._writes:
            self._archive.adopt(saved.steps)
        self._behaviors: dict[str, BehaviorTrainer] = {}
        self._trackers: dict[str, BestModelTracker] = {}
        self._last_saves: dict[str, _LastSave] = {}
        self._configured = False  # whether this start has written the run's configuration
        self._next_folder_check = 0.0
        self._locks = ExitStack()

    def check_saveable(self, behavior: BehaviorTrainer) -> None:
        """Refuse a behavior whose files could not be written, before any of them is looked for."""
        if self._writes:
            self._archive.admit(behavior.name, behavior.settings.max_steps)

    def add_behavior(
        self, behavior: BehaviorTrainer, tracker: BestModelTracker | None, self_play: Mapping[str, Any]
    ) -> None:
        """Record the behavior's settings, and save it from here on. `self_play` is that of its checkpoint."""
        name = behavior.name
        self._configured |= behavior.training  # A start that learns nothing leaves the record as it is.
        if self._configured:
            in_force = {each.name: each.settings for each in (*self._behaviors.values(), behavior)}
            untuned = untuned_record(self._run.settings, in_force)
            undecided = any(may_revise(self._run, own) for own in in_force.values())
            self._archive.save_configuration(as_run(self._run, in_force, keep_preset=undecided), untuned)
        self._behaviors[name] = behavior
        self._last_saves[name] = _LastSave(behavior.step, time.monotonic(), dict(self_play))
        if tracker is not None:
            self._trackers[name] = tracker

    def replace_behavior(self, behavior: BehaviorTrainer, tracker: BestModelTracker) -> None:
        """Save this in place of the one of its name, and at once, since what is saved no longer fits the settings."""
        self._archive.drop_replay(behavior.name)
        self.add_behavior(behavior, tracker, {})
        behavior.unsaved, self._last_saves[behavior.name].time = True, -math.inf

    def save_if_due(self, behavior: BehaviorTrainer, game_state: GameState | None, *, force: bool) -> None:
        """Write a numbered checkpoint at each `checkpoint_interval`, at the end of training, and if `force`.

        In between, the newest checkpoint is renewed every few minutes. A failure is only a warning, since the
        disk may have room again by the next save.
        """
        now, last = time.monotonic(), self._last_saves[behavior.name]
        if self._configured and now >= self._next_folder_check:
            self._check_folder(now)
        interval = behavior.settings.checkpoint_interval
        due = behavior.training and (behavior.finished or behavior.step // interval != last.step // interval)
        if due:
            last.step = behavior.step
        elif not (force or (behavior.unsaved and now - last.time > SECONDS_BETWEEN_SAVES)):
            return
        try:
            self._save(behavior, game_state, numbered=due or force)
        except CheckpointError as error:
            logger.warning("%s", error)
        behavior.stop_if_finished()
        self._reporter.timers.lap("saving")

    def finish(self) -> None:
        """Save whatever is unsaved. One behavior's failure does not keep the others from being saved."""
        with ExitStack() as in_reverse:
            in_reverse.callback(self._locks.close)
            in_reverse.callback(self._restore_deleted)
            for behavior in reversed(self._behaviors.values()):
                # The best is written even if the last weights are not fit to save.
                in_reverse.callback(self._save_best, behavior)
                in_reverse.callback(self._save, behavior, None, numbered=True)
            for behavior in self._behaviors.values():
                in_reverse.callback(behavior.wait_for_update)
        self._reporter.timers.lap("saving")

    def _save(self, behavior: BehaviorTrainer, game_state: GameState | None, *, numbered: bool) -> None:
        for each in self._behaviors.values():  # The game's state includes every algorithm's.
            each.wait_for_update()
        if not behavior.unsaved:
            return
        checkpoint = self._checkpoint(behavior, {} if game_state is None else game_state())
        if (tracker := self._trackers.get(behavior.name)) is not None:
            rating = self._league.rating(behavior.name)
            tracker.consider_last(rating, rivals_learn=self._rivals_learn(behavior.name))
        with suppress(CheckpointError):  # The save itself will meet the same fault, and report it.
            self._restore_deleted()
        with ExitStack() as afterwards:  # The best is written, whether or not the checkpoint can be.
            afterwards.callback(self._save_best, behavior)
            if not numbered:
                self._archive.renew(checkpoint)
                return
            frozen, opponents = behavior.settings.frozen, self._league.behaviors.get(behavior.name)
            if frozen:  # So that the best models' folder holds every player too.
                policy = policy_checkpoint(behavior, self._run.seed, self._lessons)
                afterwards.callback(self._archive.save_best, policy)
            self._archive.save(
                checkpoint,
                behavior.algorithm.policy,
                {} if opponents is None else opponents.pool.standing(),
                reward=self._reporter.recent_reward(behavior.name),
                replay=None if frozen else behavior.algorithm.replay,  # A frozen one has not loaded its own.
            )
        behavior.mark_saved()
        if behavior.finished:
            warn_if_mixed(checkpoint)

    def _checkpoint(self, behavior: BehaviorTrainer, game_state: dict[str, Any]) -> Checkpoint:
        last, policy = self._last_saves[behavior.name], behavior.algorithm.policy
        last.time = time.monotonic()
        if (opponents := self._league.behaviors.get(behavior.name)) is not None:
            last.self_play = {"league": self._league.state_dict(), "opponents": opponents.state_dict()}
            last.self_play["mixing"] = 0.0 if opponents.settings.only_fixed else behavior.mixing
        return Checkpoint(
            behavior.name,
            policy.spec,
            behavior.settings,
            behavior.step,
            self._run.seed,
            policy.state_dict(),
            behavior.algorithm.state_dict(),
            # A parameter that the config has dropped keeps its lesson, in case that was a slip.
            self._saved_lessons | self._lessons.numbers,
            last.self_play,
            {"numpy": behavior.rng.bit_generator.state, "torch": torch.get_rng_state()},
            game_state,
        )

    def _rivals_learn(self, name: str) -> bool:
        rivals = self._league.behaviors.keys() & self._behaviors.keys() - {name}
        return any(not self._behaviors[rival].settings.frozen for rival in rivals)

    def _save_best(self, behavior: BehaviorTrainer) -> None:
        if (tracker := self._trackers.get(behavior.name)) is not None:
            tracker.save(self._archive)

    def _check_folder(self, now: float) -> None:
        """Restore a deleted folder at once: a kill would lose everything, and another trainer could move in."""
        self._next_folder_check = now + _SECONDS_BETWEEN_LOOKS
        if not self._run.folder.configuration.exists():
            try:
                self._restore_deleted()
            except CheckpointError as error:
                logger.warning("%s", error)
                self._next_folder_check += SECONDS_BETWEEN_SAVES

    def _restore_deleted(self) -> None:
        if not self._configured:
            return
        if not (lock := self._run.folder.lock).exists():
            try:
                lock.parent.mkdir(parents=True, exist_ok=True)
                self._locks.enter_context(FileLock(lock, timeout=0))
            except OSError as error:
                logger.warning("Cannot lock %s again: %s", self._run.folder.path, explain(error))
        self._reporter.flush()
        self._archive.mend()
