"""Training one behavior: counting its steps, and updating its policy when there is experience enough."""

import copy
import logging
import zlib
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial

import numpy as np
import torch

from sparring.algorithms.base import Algorithm, Metrics
from sparring.config.behavior import BehaviorSettings
from sparring.errors import SparringError
from sparring.experience.roster import Episodes
from sparring.experience.table import Table
from sparring.fast.actors import choose_actor
from sparring.metrics.reporter import Reporter
from sparring.metrics.summary import AGAINST, ELO
from sparring.nets.policy import Policy
from sparring.play.collector import ExperienceSource
from sparring.play.quarantine import all_finite

logger = logging.getLogger(__name__)

POLICY_LAG = "Policy/Lag"  # how many updates older than the algorithm's the weights were that played a step

_MOST_SKIPS_IN_A_ROW = 10
_MIXING_STEPS = 1000  # over which it is averaged
_REMEDY = "Lower learning_rate, set normalize: true, or scale down very large rewards."

UpdateResult = tuple[Metrics, bool]  # and whether a gradient step was skipped for not being finite


def seed_behavior(name: str, seed: int) -> np.random.Generator:
    """Seed PyTorch and a new generator by name, so that a behavior does not depend on which others came first."""
    rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
    torch.manual_seed(int(rng.integers(2**63)))
    return rng


class BehaviorTrainer:
    """A behavior's algorithm and step count. It learns from one source, or is told of the updates of workers.

    Attributes:
        policy: the one that acts. Unlike the algorithm's, it never changes while another thread reads it.
        step: decisions so far, leaving out those of self-play opponents.
        updates: those made since this process started, and so the version of `policy`.
        training: false in inference, when frozen, and after `stop_if_finished`. The behavior then only acts.
        unsaved: whether it has moved on since `mark_saved`, and its weights are fit to be saved.
        mixing: under self-play, the recent chance that two draws from its branches differ.
        last_update: the metrics of the latest update that was not skipped.
    """

    def __init__(
        self,
        name: str,
        settings: BehaviorSettings,
        algorithm: Algorithm,
        rng: np.random.Generator,
        reporter: Reporter,
        *,
        step: int,
        inference: bool,
    ) -> None:
        self.name, self.settings, self.algorithm, self.rng = name, settings, algorithm, rng
        self.step, self.updates = step, 0
        self.training = not (inference or settings.frozen) and step <= settings.max_steps
        self.unsaved = settings.frozen and not inference  # So that the run's folder holds every player.
        self.last_update: Metrics = {}
        self.mixing = 0.0
        self._reporter = reporter
        self._source: ExperienceSource | None = None
        self._stopped_early = False
        self._skips = self._skips_in_a_row = 0
        traits = settings.traits
        threaded = self.training and settings.threaded and not traits.workers
        self._thread = _UpdateThread(algorithm.policy, traits.rollout_steps) if threaded else None
        self.policy = algorithm.policy if self._thread is None else self._thread.policy
        self.actor = choose_actor(self.policy, settings.network_settings.deterministic, rng)

    @property
    def finished(self) -> bool:
        """Whether it will learn no more. It is still `training` then, until it has been saved."""
        return not self.training or self._stopped_early or self.step > self.settings.max_steps

    def holds_noise(self) -> bool:
        """Whether its agents should keep their random numbers for several decisions, which only serves learning."""
        return self.training and self.algorithm.holds_noise()

    def learn_from(self, source: ExperienceSource) -> None:
        """Name the source of the experience for `learn`. It is told to stop recording when training ends."""
        self._source = source

    def learn(self) -> None:
        """Make an update, if the source holds enough for one."""
        source, thread = self._source, self._thread
        if source is None or (table := source.table) is None:
            return
        if thread is not None and thread.busy:
            if not thread.is_due():
                return
            self.wait_for_update()
        if not self.algorithm.ready(table):
            return
        transitions, experience = table.transitions, source.drain()
        if self.settings.self_play is not None and transitions:
            chances = np.exp(
                experience.log_prob[experience.transitions(), self.policy.spec.continuous :].sum(axis=1)
            )
            self.mixing += min(transitions / _MIXING_STEPS, 1) * (1 - float(chances.mean()) - self.mixing)
        update = partial(self.algorithm.train_on, experience, self.step)
        if thread is None:
            self.record_update(*update())
        else:
            self.record_metrics({POLICY_LAG: thread.start(update, table) / transitions})
        self._reporter.timers.lap("learning")

    def wait_for_update(self) -> None:
        """Take in the update that is under way in a thread, if any. Only then may the algorithm be saved."""
        if self._thread is not None and self._thread.busy:
            self.record_update(*self._thread.collect())

    def record_steps(self, decisions: int) -> None:
        """Count decisions that the behavior's own policy has made."""
        self.step += decisions
        self.unsaved |= self.training

    def record_episodes(self, episodes: Episodes, elo: float | None, points: Mapping[str, float]) -> None:
        """Put episodes that have ended, the rating and the points against fixed opponents into the next summary."""
        grouped = episodes.steps.group[episodes.rows].nonzero()[0]
        group_returns = episodes.group_returns[grouped] if len(grouped) else None
        self._reporter.add_episodes(self.name, episodes.returns, episodes.lengths, group_returns)
        if (extrinsic := self.settings.reward_signals.get("extrinsic")) is not None:
            earned = (episodes.returns + episodes.group_returns) * extrinsic.strength
            self._reporter.add_metrics(self.name, {"Policy/Extrinsic Reward": earned})
        if elo is not None:
            self.record_metrics({ELO: elo})
        if points:
            self.record_metrics({AGAINST + opponent: share for opponent, share in points.items()})

    def record_metrics(self, metrics: Metrics) -> None:
        """Put values into the next summary."""
        self._reporter.add_metrics(self.name, metrics)

    def record_update(self, metrics: Metrics, skipped: bool) -> None:
        """Count an update, be it a worker's, and end the run if training has diverged."""
        self.updates += 1
        # Weights that are not finite must not replace good ones.
        self.unsaved = all(map(_is_finite, self.algorithm.trained_weights))
        where = f"{self.name!r} became NaN or infinite at step {self.step}"
        if not self.unsaved:
            raise SparringError(f"The weights of {where}, and were not saved. {_REMEDY}")
        if not skipped:
            self._skips_in_a_row, self.last_update = 0, metrics
            self.record_metrics(metrics)
            return
        self._skips += 1
        self._skips_in_a_row += 1
        if self._skips_in_a_row == _MOST_SKIPS_IN_A_ROW:
            raise SparringError(
                f"An update of {where}, as did the {self._skips_in_a_row - 1} before it. {_REMEDY}"
            )
        if self._skips.bit_count() == 1:  # the 1st, 2nd, 4th, 8th and so on
            logger.warning("An update of %s, and was skipped (%d so far). %s", where, self._skips, _REMEDY)

    def mark_saved(self) -> None:
        """Note that a numbered checkpoint holds the behavior as it is."""
        self.unsaved = False

    def finish_early(self, reason: str) -> None:
        """Make the behavior `finished` before its `max_steps`."""
        logger.info("%s stops learning: %s. Raise that to go on.", self.name, reason)
        self._stopped_early = True

    def stop_if_finished(self) -> None:
        """End a finished behavior's training. Save it first, since its waiting experience is dropped."""
        if self.finished:
            self.training = False
            if self._source is not None:
                self._source.stop_recording()


class _UpdateThread:
    """`threaded: true`: one update at a time, while the game goes on with `policy`, a copy from before it.

    The game may play `most_ahead` steps meanwhile, and no more. So no step is played by weights that are
    more than one update older than those which learn from it.
    """

    def __init__(self, learning: Policy, most_ahead: float) -> None:
        self.policy = copy.deepcopy(learning).requires_grad_(False)
        self._learning, self._most_ahead = learning, most_ahead
        self._executor = ThreadPoolExecutor(1, thread_name_prefix="learner")
        self._running: tuple[Future[UpdateResult], Table] | None = None
        self._stale = 0  # transitions in the table that were played during the last update

    @property
    def busy(self) -> bool:
        """Whether an update has been started and not collected. The algorithm must then be left alone."""
        return self._running is not None

    def is_due(self) -> bool:
        """Whether to collect: the update is done, or the game is as far ahead as it may be."""
        assert self._running is not None
        future, table = self._running
        return future.done() or table.transitions >= self._most_ahead

    def start(self, update: Callable[[], UpdateResult], table: Table) -> int:
        """Run `update` while the game fills `table`. Returns how many of its transitions older weights played."""
        self._running = self._executor.submit(update), table
        return self._stale

    def collect(self) -> UpdateResult:
        """Wait for the update, and hand its weights to the game."""
        assert self._running is not None
        future, table = self._running
        wait([future])  # If this is interrupted, the update is still to be collected.
        self._running, self._stale = None, table.transitions
        result = future.result()
        self.policy.load_state_dict(self._learning.state_dict())
        return result


def _is_finite(weights: torch.Tensor) -> bool:
    """Whether all weights are finite. SAC asks at every step, so those on the CPU are checked without PyTorch."""
    if weights.is_cpu and weights.dtype is torch.float32:
        return all_finite(weights.numpy())
    return bool(weights.sum(dtype=torch.float32).isfinite())  # A sum is finite only if its terms are.
