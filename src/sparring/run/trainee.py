"""One behavior during a run."""

from typing import Any

from sparring.config.behavior import BehaviorSettings
from sparring.errors import SparringError
from sparring.experience.roster import Episodes
from sparring.learners.protocol import Learner, Metrics
from sparring.run.checkpoint import Checkpoint
from sparring.run.collector import Collector
from sparring.run.league import League
from sparring.run.reporting.reporter import Reporter
from sparring.run.reporting.summary import ELO
from sparring.steps import Actions, Steps


class Trainee:
    """Ties a behavior's collector to its learner, counts its steps, and knows when to update and to save."""

    def __init__(
        self, name: str, settings: BehaviorSettings, learner: Learner, collector: Collector, step: int
    ) -> None:
        self.name, self.settings, self.learner, self.collector = name, settings, learner, collector
        self.step = self._last_save = step  # decisions so far, leaving out those of self-play opponents
        self.unsaved = False
        self.self_play: dict[
            str, Any
        ] = {}  # as last saved or loaded, and so kept if self-play is switched off

    @property
    def training(self) -> bool:
        """False in inference, when frozen and past `max_steps`, where the behavior only acts."""
        return self.collector.table is not None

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
        if self.collector.table is None or not self.learner.ready(self.collector.table):
            return False
        self.note_update(self.learner.learn(self.collector.drain(), self.step), reporter)
        return True

    def note_update(self, metrics: Metrics, reporter: Reporter) -> None:
        reporter.add_metrics(self.name, metrics)
        # A sum is finite only if all its terms are, and costs far less than asking each.
        self.unsaved = all(optimizer.values.sum().isfinite() for optimizer in self.learner.optimizers)
        if not self.unsaved:  # These weights must not replace good ones.
            raise SparringError(
                f"The weights of {self.name!r} became NaN or infinite at step {self.step}, and were not saved. "
                "Lower learning_rate, set normalize: true, or scale down very large rewards."
            )

    def reach_milestone(self) -> bool:
        """Whether a save is due: at each `checkpoint_interval`, and past `max_steps`, where learning stops."""
        step, interval = self.step, self.settings.checkpoint_interval
        finished = step > self.settings.max_steps
        if not self.training or not (finished or step // interval > self._last_save // interval):
            return False
        self._last_save = step
        if finished:
            self.collector.table = None
        return True

    def checkpoint(self, seed: int, lessons: dict[str, int], league: League) -> Checkpoint:
        policy = self.learner.policy
        if self.name in league.behaviors:
            self.self_play = {
                "league": league.state_dict(),
                "opponents": league.behaviors[self.name].state_dict(),
            }
        state = policy.state_dict(), self.learner.state_dict()
        return Checkpoint(
            self.name, policy.spec, self.settings, self.step, seed, *state, lessons, self.self_play
        )

    def report(self, episodes: Episodes, elo: float | None, reporter: Reporter) -> None:
        grouped = episodes.steps.group[episodes.rows].nonzero()[0]
        in_groups = episodes.group_returns[grouped] if len(grouped) else None
        reporter.add_episodes(self.name, episodes.returns, episodes.lengths, in_groups)
        if (extrinsic := self.settings.reward_signals.get("extrinsic")) is not None:
            earned = (episodes.returns + episodes.group_returns) * extrinsic.strength
            reporter.add_metrics(self.name, {"Policy/Extrinsic Reward": earned})
        if elo is not None:
            reporter.add_metrics(self.name, {ELO: elo})
