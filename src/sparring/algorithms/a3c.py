"""The update of A3C (Mnih et al., 2016): one gradient step a short rollout. `distributed/` adds the asynchrony."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

from pydantic import Field
from torch import Tensor

from sparring.algorithms.base import (
    ENTROPY,
    LEARNING_RATE,
    POLICY_LOSS,
    VALUE_LOSS,
    Metrics,
    Traits,
    as_metrics,
)
from sparring.algorithms.hyperparameters import (
    COMMON_SWEEP_SPACE,
    Schedule,
    hyperparameters_as,
    scheduled_learning_rate,
)
from sparring.algorithms.on_policy import VALUE_ESTIMATE, ActorCritic, RolloutBatch, checked_loss, value_loss
from sparring.config.behavior import BehaviorSettings
from sparring.config.fields import Count, Fraction, NonNegative, Positive, PositiveCount, Section
from sparring.experience.table import Experience, Table
from sparring.experience.windows import Minibatch, cut_windows


class A3CHyperparameters(Section):
    """Asynchronous advantage actor-critic."""

    workers: Annotated[PositiveCount, Field(le=60)] = 2  # Windows waits on 63 pipes at most.
    """Processes that each play a game of their own and learn."""
    batch_size: PositiveCount = 40
    """Steps that a worker gathers, over all its agents, for one gradient step."""
    learning_rate: NonNegative = 7e-4
    """Adam's step size at the start of the run."""
    learning_rate_schedule: Schedule = "linear"
    """Whether learning_rate falls to 1e-10 at max_steps."""
    beta: NonNegative = 0.001
    """Weight of the entropy bonus."""
    lambd: Fraction = 0.95
    """Lambda of the advantage estimate; 1 gives plain n-step returns."""
    max_gradient_norm: Positive = 1.0
    """A longer gradient is scaled down to this."""
    max_episode_length: Count = 0
    """Decisions after which an episode is truncated and the worker's game is reset; 0 for no limit."""
    shared_critic: bool = False
    """Put the value heads on the policy's body instead of a second network."""


class A3C(ActorCritic):
    """The policy gradient with a learned baseline, applied by each worker to weights that all of them share."""

    Hyperparameters = A3CHyperparameters
    sweep_space: ClassVar[Mapping[str, Any]] = {
        "hyperparameters.learning_rate": {"low": 1e-4, "high": 5e-3, "log": True},
        "hyperparameters.batch_size": [20, 40, 80, 160, 320],
        "hyperparameters.beta": {"low": 1e-4, "high": 3e-2, "log": True},
        "hyperparameters.lambd": {"low": 0.9, "high": 1.0},
        **COMMON_SWEEP_SPACE,
    }

    @classmethod
    def traits(cls, settings: BehaviorSettings) -> Traits:
        hyper = hyperparameters_as(A3CHyperparameters, settings, A3C)
        return Traits(
            rollout_steps=hyper.batch_size,
            workers=hyper.workers,
            episode_limit=hyper.max_episode_length,
            bodies=1 if hyper.shared_critic else 2,
            batch_steps=hyper.batch_size,
            buffer_steps=hyper.batch_size,
            entropy_key="beta",
            gentler_updates="a higher batch_size",
            value_tag=VALUE_ESTIMATE.format("Extrinsic"),
        )

    def ready(self, table: Table) -> bool:
        return table.transitions >= self.hyperparameters.batch_size

    def learn(self, experience: Experience, step: int) -> Metrics:
        """One gradient step on the whole rollout."""
        transitions = experience.transitions()
        self.observe(experience, transitions)
        rollout = self.estimate_advantages(experience)
        windows = cut_windows(experience.successor, self.settings.network_settings.window)
        batch = self.evaluate_actions(rollout, Minibatch(windows, self.device))
        loss, terms = checked_loss(self, self.loss(batch))
        learning_rate = scheduled_learning_rate(self.settings, step)
        self.optimizer.descend(loss, learning_rate, max_norm=self.hyperparameters.max_gradient_norm)
        return {
            **as_metrics(terms),
            LEARNING_RATE: learning_rate,
            **self.rollout_metrics(rollout, transitions),
            **self.streams.learn(experience, [transitions]),
        }

    def loss(self, batch: RolloutBatch) -> tuple[Tensor, dict[str, Tensor]]:
        """`-log_prob * advantage + value / 2 - beta * entropy`, averaged over the rollout, and its terms."""
        # Not standardised: within so short a rollout, that would blow noise up to the size of a reward.
        advantages = (batch.returns - batch.old_values).mean(dim=1)
        policy = -((batch.log_prob * batch.active).sum(dim=1) * advantages).mean()
        value = value_loss(batch.values, batch.old_values, batch.returns, None)
        entropy = batch.entropy()
        loss = policy + 0.5 * value - self.hyperparameters.beta * entropy
        return loss, {POLICY_LOSS: policy.abs(), VALUE_LOSS: value, ENTROPY: entropy}
