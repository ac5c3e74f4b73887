"""One behavior during a run."""

import logging

import yaml

from sparring.config.behavior import BehaviorSettings
from sparring.errors import CheckpointError, SparringError
from sparring.experience.roster import Episodes
from sparring.learners.protocol import Learner
from sparring.run.archive import Archive
from sparring.run.checkpoint import Checkpoint
from sparring.run.collector import Collector
from sparring.run.folder import RunFolder
from sparring.run.reporting.reporter import Reporter
from sparring.steps import Actions, Steps

logger = logging.getLogger(__name__)


class Trainee:
    """Ties a behavior's collector to its learner, counts its steps, and knows when to update and to save."""

    def __init__(
        self,
        name: str,
        settings: BehaviorSettings,
        learner: Learner,
        collector: Collector,
        *,
        step: int,
        seed: int,
    ) -> None:
        self.name, self.step, self.collector = name, step, collector
        self._settings, self._learner, self._seed = settings, learner, seed
        self._last_save = step
        self._unsaved = False

    @property
    def training(self) -> bool:
        """False in inference and past `max_steps`, where the behavior only acts."""
        return self.collector.table is not None

    def introduce(self, reporter: Reporter, folder: RunFolder) -> None:
        settings = self._settings
        reporter.add_behavior(
            self.name,
            folder.behavior(self.name),
            step=self.step,
            max_steps=settings.max_steps,
            summary_freq=settings.summary_freq,
            settings_text=yaml.safe_dump(settings.model_dump(mode="json"), sort_keys=False),
        )

    def act(self, steps: Steps, reporter: Reporter) -> Actions | None:
        """Answer one batch, and report the episodes that it ends."""
        actions, episodes = self.collector.act(steps)
        if actions is not None:
            self.step += len(actions.discrete)
            self._unsaved |= self.training
        if episodes is not None:
            self._report(episodes, reporter)
        return actions

    def learn(self, reporter: Reporter) -> bool:
        """Make an update if there is enough experience for one. Returns whether there was."""
        if self.collector.table is None or not self._learner.ready(self.collector.table):
            return False
        reporter.add_metrics(self.name, self._learner.learn(self.collector.drain(), self.step))
        if not all(weights.isfinite().all() for weights in self._learner.policy.parameters()):
            self._unsaved = False  # These weights must not replace good ones.
            raise SparringError(
                f"The weights of {self.name!r} became NaN or infinite at step {self.step}, and were not saved. "
                "Lower learning_rate, set normalize: true, or scale down very large rewards."
            )
        return True

    def save_if_due(self, archive: Archive, reporter: Reporter) -> bool:
        """Save at each `checkpoint_interval`, and stop learning past `max_steps`. Returns whether it saved."""
        interval, finished = self._settings.checkpoint_interval, self.step > self._settings.max_steps
        if not self.training or not (finished or self.step // interval > self._last_save // interval):
            return False
        if finished:
            self.collector.table = None
        try:
            self.save(archive, reporter)
        except CheckpointError as error:  # The disk may have room again by the next save.
            logger.warning("%s", error)
        return True

    def save(self, archive: Archive, reporter: Reporter) -> None:
        """Write a checkpoint and a model, unless nothing was trained since the last."""
        if not self._unsaved:
            return
        self._last_save, policy = self.step, self._learner.policy
        state = policy.state_dict(), self._learner.state_dict()
        checkpoint = Checkpoint(self.name, policy.spec, self._settings, self.step, self._seed, *state)
        archive.save(checkpoint, policy, reporter.recent_reward(self.name))
        self._unsaved = False

    def _report(self, episodes: Episodes, reporter: Reporter) -> None:
        in_groups = episodes.group_returns[episodes.grouped] if episodes.grouped.any() else None
        reporter.add_episodes(self.name, episodes.returns, episodes.lengths, in_groups)
        if (extrinsic := self._settings.reward_signals.get("extrinsic")) is not None:
            earned = (episodes.returns + episodes.group_returns) * extrinsic.strength
            reporter.add_metrics(self.name, {"Policy/Extrinsic Reward": earned})
