"""One behavior during a run."""

import logging
import time
from functools import partial
from typing import Any

import numpy as np
import torch

from sparring.algorithms.protocol import Learner, Metrics
from sparring.checkpoints.checkpoint import Checkpoint
from sparring.config.behavior import BehaviorSettings
from sparring.errors import SparringError
from sparring.experience.roster import Episodes
from sparring.experience.table import Experience
from sparring.metrics.reporter import Reporter
from sparring.metrics.summary import ELO
from sparring.nets.policy import Policy
from sparring.play.collector import Collector, Source
from sparring.play.quarantine import all_finite
from sparring.selfplay.league import League
from sparring.steps import Actions, Steps
from sparring.training.background import Background

logger = logging.getLogger(__name__)

SECONDS_BETWEEN_SAVES = 270.0  # so that, with a slow update at the end, saves stay within five minutes
_MOST_SKIPS_IN_A_ROW = 10
_REMEDY = "Lower learning_rate, set normalize: true, or scale down very large rewards."


def checked_update(learner: Learner, experience: Experience, step: int) -> tuple[Metrics, bool]:
    """Also returns whether a step of it was skipped for not being finite."""
    before = [optimizer.skipped for optimizer in learner.optimizers]
    with np.errstate(over="ignore", invalid="ignore"):
        metrics = learner.learn(experience, step)
    return metrics, before != [optimizer.skipped for optimizer in learner.optimizers]


def _finite(weights: torch.Tensor) -> bool:
    """SAC asks at every step, so the CPU's are checked without PyTorch. A sum is finite only if its terms are."""
    return all_finite(weights.numpy()) if weights.is_cpu else bool(weights.sum().isfinite())


class Trainee:
    """Ties a behavior's collector to its learner, counts its steps, and knows when to update and to save."""

    def __init__(
        self,
        name: str,
        settings: BehaviorSettings,
        learner: Learner,
        collector: Collector,
        rng: np.random.Generator,
        step: int,
        background: Background | None = None,
    ) -> None:
        self.name, self.settings, self.learner, self.collector = name, settings, learner, collector
        self.source: Source = collector  # unless workers play
        self.updates = 0  # in this process, and so the version of `policy`
        self._rng, self._background = rng, background
        self.step = self._last_milestone = step  # decisions so far, leaving out those of self-play opponents
        self.unsaved = False
        self.stopped = False  # by a target or a plateau
        self._saved_at = time.monotonic()
        self._skips = self._skips_in_a_row = 0
        self.last_update: Metrics = {}
        # As last saved or loaded, and so kept if self-play is switched off.
        self.self_play: dict[str, Any] = {}

    @property
    def policy(self) -> Policy:
        """The one that plays. Unlike the learner's, it never changes while another thread reads it."""
        return self.learner.policy if self._background is None else self._background.policy

    @property
    def training(self) -> bool:
        """False in inference, when frozen and past `max_steps`, where the behavior only acts."""
        return self.source.table is not None

    @property
    def finished(self) -> bool:
        """Whether it will learn no more. Just past `max_steps` it is still `training`, until it has been saved."""
        return not self.training or self.stopped or self.step > self.settings.max_steps

    @property
    def overdue(self) -> bool:
        """Whether it has gone unsaved for too long."""
        return self.unsaved and time.monotonic() - self._saved_at > SECONDS_BETWEEN_SAVES

    def act(self, steps: Steps, league: League) -> tuple[Actions | None, Episodes | None]:
        """Answer one batch. Also returns the episodes that it ends."""
        before = self.collector.decisions
        in_league = self.name in league.behaviors
        result = league.act(self.name, steps, self.collector) if in_league else self.collector.act(steps)
        self.count(self.collector.decisions - before)
        return result

    def count(self, decisions: int) -> None:
        self.step += decisions
        self.unsaved |= self.training

    def learn(self, reporter: Reporter) -> bool:
        """Make an update if there is enough experience for one. Returns whether there was."""
        table, background = self.source.table, self._background
        if table is None:
            return False
        if background is not None and background.busy:
            if not background.due(table):
                return False
            self.settle(reporter)
        if not self.learner.ready(table):
            return False
        transitions = table.transitions
        update = partial(checked_update, self.learner, self.source.drain(), self.step)
        if background is None:
            self.note_update(*update(), reporter)
        else:
            reporter.add_metrics(self.name, background.start(update, transitions))
        return True

    def settle(self, reporter: Reporter) -> None:
        """Wait for the update that is under way in a thread, if any. Only then may the learner be saved."""
        if self._background is not None and self._background.busy:
            assert self.source.table is not None
            self.note_update(*self._background.collect(self.source.table), reporter)

    def note_update(self, metrics: Metrics, skipped: bool, reporter: Reporter) -> None:
        self.updates += 1
        self.unsaved = all(_finite(optimizer.values) for optimizer in self.learner.optimizers)
        where = f"{self.name!r} became NaN or infinite at step {self.step}"
        if not self.unsaved:  # These weights must not replace good ones.
            raise SparringError(f"The weights of {where}, and were not saved. {_REMEDY}")
        self._skips, self._skips_in_a_row = self._skips + skipped, (self._skips_in_a_row + 1) * skipped
        if self._skips_in_a_row == _MOST_SKIPS_IN_A_ROW:
            raise SparringError(
                f"An update of {where}, as did the {self._skips_in_a_row - 1} before it. {_REMEDY}"
            )
        if not skipped:
            reporter.add_metrics(self.name, metrics)
            self.last_update = metrics
        elif self._skips.bit_count() == 1:  # the 1st, 2nd, 4th, 8th and so on
            logger.warning("An update of %s, and was skipped (%d so far). %s", where, self._skips, _REMEDY)

    def reach_milestone(self) -> bool:
        """Whether a numbered checkpoint is due: at each `checkpoint_interval`, and past `max_steps`."""
        step, interval = self.step, self.settings.checkpoint_interval
        if not self.training or (not self.finished and step // interval == self._last_milestone // interval):
            return False
        self._last_milestone = step
        return True

    def stop_if_finished(self) -> None:
        if self.finished:
            self.source.table = None

    def checkpoint(
        self, seed: int, lessons: dict[str, int], league: League, moment: dict[str, Any]
    ) -> Checkpoint:
        self._saved_at, policy = time.monotonic(), self.learner.policy
        if self.name in league.behaviors:
            opponents = league.behaviors[self.name].state_dict()
            self.self_play = {"league": league.state_dict(), "opponents": opponents}
        weights = policy.state_dict(), self.learner.state_dict()
        random: dict[str, Any] = {"numpy": self._rng.bit_generator.state, "torch": torch.get_rng_state()}
        progress = lessons, self.self_play, random, moment
        return Checkpoint(self.name, policy.spec, self.settings, self.step, seed, *weights, *progress)

    def report(self, episodes: Episodes, elo: float | None, reporter: Reporter) -> None:
        grouped = episodes.steps.group[episodes.rows].nonzero()[0]
        in_groups = episodes.group_returns[grouped] if len(grouped) else None
        reporter.add_episodes(self.name, episodes.returns, episodes.lengths, in_groups)
        if (extrinsic := self.settings.reward_signals.get("extrinsic")) is not None:
            earned = (episodes.returns + episodes.group_returns) * extrinsic.strength
            reporter.add_metrics(self.name, {"Policy/Extrinsic Reward": earned})
        if elo is not None:
            reporter.add_metrics(self.name, {ELO: elo})
