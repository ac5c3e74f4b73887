"""Proximal policy optimisation (Schulman et al., 2017), with the conventions that ML-Agents' configs assume.

`N` counts rows and `C` the components of an action. A minibatch is `W` windows of `L` consecutive steps.
"""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from pydantic import model_validator
from torch import Tensor

from sparring.algorithms.advantages import Rollout, current_log_prob, importance_weights, unseen_share
from sparring.algorithms.base import (
    ENTROPY,
    KL,
    LEARNING_RATE,
    POLICY_LOSS,
    VALUE_LOSS,
    Metrics,
    State,
    Traits,
    mean_metrics,
)
from sparring.algorithms.hyperparameters import (
    COMMON_SWEEP_SPACE,
    Preset,
    Schedule,
    hyperparameters_as,
    scheduled,
    scheduled_learning_rate,
    tuned_preset,
)
from sparring.algorithms.magnet import Magnet
from sparring.algorithms.on_policy import VALUE_ESTIMATE, ActorCritic, RolloutBatch, checked_loss, value_loss
from sparring.config.behavior import BehaviorSettings
from sparring.config.fields import Fraction, NonNegative, Positive, PositiveCount, Section, derive
from sparring.experience.table import Experience, Table
from sparring.experience.windows import Minibatch, cut_windows, settled_steps, shuffled_minibatches
from sparring.nets.inputs import Normalizer
from sparring.nets.policy import Policy
from sparring.spec import BehaviorSpec
from sparring.steps import TERMINATED, Array

_EPSILON_FLOOR = 0.1  # where ML-Agents' linear schedule ends, which tuned configs depend on
_TUNED_BUFFER_SIZE = 1024

_KL_SHARE = 1 / 32  # of an update's minibatches on which it is measured, which keeps the cost near 1%
_MOST_KL_STEPS = 1024
_MOST_STEPS_BETWEEN_KLS = 16_000

_ENDINGS = 8  # An update should hold about so many true endings,
_MOST_SHARE = 1 / 8  # but at most this share of the steps so far,
_MOST_GROWTH = 16  # and so many times `buffer_size`.
_LEAST_STEPS_EACH = 8  # of each agent, or advantages would rest on the critic alone


class ClippedHyperparameters(Section):
    """What PPO and POCA have in common."""

    batch_size: PositiveCount = 1024
    """Steps in one gradient step."""
    buffer_size: PositiveCount = 10240
    """Steps gathered before each update."""
    learning_rate: NonNegative = 3e-4
    """Adam's step size at the start of the run."""
    beta: NonNegative = 0.005
    """Weight of the entropy bonus."""
    epsilon: NonNegative = 0.2
    """How far the probability ratio may move from 1 before it is clipped."""
    lambd: Fraction = 0.95
    """Lambda of the advantage estimate: 0 trusts the critic, 1 the rewards."""
    num_epoch: PositiveCount = 3
    """Passes over the buffer in each update."""
    learning_rate_schedule: Schedule = "linear"
    """Whether learning_rate falls to 1e-10 at max_steps."""
    beta_schedule: Schedule = "linear"
    """Whether beta falls to final_beta at max_steps. By default as learning_rate_schedule."""
    final_beta: NonNegative = 1e-5
    """Where that fall ends."""
    epsilon_schedule: Schedule = "linear"
    """Whether epsilon moves to 0.1 at max_steps. By default as learning_rate_schedule."""
    clip_value_loss: bool = False
    """Also keep value estimates within epsilon of their old values."""
    normalize_values: bool = False
    """Train the critic on returns in standard units."""
    steady_advantages: bool = False
    """Scale advantages by the widest spread of recent updates, so that a solved game stays solved."""
    growing_updates: bool = False
    """Double buffer_size and batch_size as the run goes on, and for games with very many agents."""
    magnet: NonNegative = 0.0
    """Weight of a KL penalty towards a running average of the policy, which keeps self-play from circling."""
    vtrace: bool = False
    """Correct for steps that older weights played. Always on with workers."""
    max_grad_norm: Positive | None = None
    """A longer gradient, of actor and critic together, is scaled down to this; null for no limit."""
    target_kl: Positive | None = None
    """Skip an update's remaining epochs once the policy has moved by more than this KL divergence."""

    @model_validator(mode="after")
    def _follow_learning_rate_schedule(self) -> Self:
        derive(self, "beta_schedule", self.learning_rate_schedule)
        derive(self, "epsilon_schedule", self.learning_rate_schedule)
        return self


class PPOHyperparameters(ClippedHyperparameters):
    """Proximal policy optimisation."""

    shared_critic: bool = False
    """Put the value heads on the policy's body instead of a second network."""


class Coefficients(NamedTuple):
    """The scheduled hyperparameters, as they stand for one update."""

    learning_rate: float
    epsilon: float
    beta: float
    clip_values: bool
    progress: float = 0.0  # step / max_steps


def clipped_policy_loss(
    log_prob: Tensor, old_log_prob: Tensor, advantages: Tensor, active: Tensor, epsilon: float
) -> Tensor:
    """The clipped surrogate, `-mean(min(r A, clip(r, 1 - epsilon, 1 + epsilon) A))`.

    Each component has its own ratio `r`, as in ML-Agents, so `epsilon` means the same for any action size.

    Args:
        log_prob: [N, C] under the policy being trained.
        old_log_prob: [N, C] under the policy that acted.
        advantages: [N].
        active: [N, C] 1.0 for the components that count.
        epsilon: the clip range.
    """
    ratio = (log_prob - old_log_prob).exp()
    advantages = advantages[:, None]
    gain = torch.minimum(ratio * advantages, ratio.clamp(1 - epsilon, 1 + epsilon) * advantages)
    return -(gain * active).sum() / active.sum().clamp(min=1)


def reported(terms: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A loss's terms as they are averaged over steps. As in ML-Agents, the policy's counts by its size."""
    return {
        tag: torch.as_tensor(abs(term) if tag == POLICY_LOSS else term).detach()
        for tag, term in terms.items()
    }


class PPO(ActorCritic):
    """Several epochs of minibatch gradient steps on each rollout, under a clip on how far the policy may move.

    To add a term to the loss, override `loss`. A subclass is always trained by autograd, as it is written.
    """

    Hyperparameters: ClassVar[type[ClippedHyperparameters]] = PPOHyperparameters
    sweep_space: ClassVar[Mapping[str, Any]] = {
        "hyperparameters.learning_rate": {"low": 3e-5, "high": 3e-3, "log": True},
        "hyperparameters.batch_size": [64, 128, 256, 512, 1024],
        "hyperparameters.buffer_size": [1024, 2048, 4096, 10240, 20480],
        "hyperparameters.beta": {"low": 1e-4, "high": 3e-2, "log": True},
        "hyperparameters.lambd": {"low": 0.9, "high": 0.99},
        "hyperparameters.num_epoch": {"low": 3, "high": 8},
        **COMMON_SWEEP_SPACE,
    }

    @classmethod
    def traits(cls, settings: BehaviorSettings) -> Traits:
        hyper = hyperparameters_as(ClippedHyperparameters, settings, PPO)
        return Traits(
            rollout_steps=hyper.buffer_size,
            with_workers={"vtrace": True},
            bodies=1 if getattr(hyper, "shared_critic", False) else 2,
            batch_steps=hyper.batch_size,
            buffer_steps=hyper.buffer_size,
            buffer_key="buffer_size",
            first_update_key="buffer_size",
            entropy_key="beta",
            gentler_updates="fewer epochs",
            value_tag=VALUE_ESTIMATE.format("Extrinsic"),
        )

    @classmethod
    def tuned(cls, settings: BehaviorSettings, spec: BehaviorSpec) -> Preset:
        preset = tuned_preset(
            settings,
            spec,
            buffer_size=_TUNED_BUFFER_SIZE,
            batch_size=128,
            num_epoch=8,
            lambd=0.95,
            clip_value_loss=False,
            normalize_values=True,
            steady_advantages=True,
            growing_updates=True,
        )
        # Small updates are most of the gain. With them in place, the rest cost time or final reward.
        if not preset.uncovered and cls.traits(settings).buffer_steps <= _TUNED_BUFFER_SIZE:
            return Preset(uncovered="a buffer that is this small already")
        return preset

    def __init__(self, policy: Policy, settings: BehaviorSettings, rng: np.random.Generator) -> None:
        super().__init__(policy, settings, rng)
        self._window = settings.network_settings.window
        self._schedule = UpdateSchedule(self.hyperparameters, self._window)
        self._magnet = Magnet(policy, self.hyperparameters.magnet)
        self._last_kl_interval = -1

    def ready(self, table: Table) -> bool:
        return self._schedule.ready(table)

    def learn(self, experience: Experience, step: int) -> Metrics:
        """One update: estimate the advantages, then optimise the loss for `num_epoch` passes over them."""
        transitions, windows = experience.transitions(), cut_windows(experience.successor, self._window)
        experience, importance = self._observe_rollout(experience, transitions, windows)
        rollout = self.estimate_advantages(experience, importance)
        targets = self._magnet.pull(self.scale_targets(rollout, transitions), windows)
        minibatches, coefficients = self.shuffle(rollout, windows), self.coefficients(step)
        metrics = self.run_epochs(targets, minibatches, coefficients)
        self._schedule.grow(experience, step)
        if importance is not None:
            metrics["Policy/V-trace Weight"] = float(importance[transitions].mean())
        return {
            **metrics,
            LEARNING_RATE: coefficients.learning_rate,
            "Policy/Epsilon": coefficients.epsilon,
            "Policy/Beta": coefficients.beta,
            **self._sampled_kl(rollout, minibatches, coefficients.epsilon, step),
            **self.rollout_metrics(rollout, transitions),
            **self.streams.learn(experience, minibatches),
        }

    def scale_targets(self, rollout: Rollout, transitions: Array) -> Rollout:
        """The rollout as the gradient steps see it, under `normalize_values` and `steady_advantages`."""
        self._scaler.rescale_trained_critic(self.critic.heads, rollout, transitions)
        return self._scaler.update(rollout, transitions, unseen_share(rollout.experience, self.streams.gamma))

    def shuffle(self, rollout: Rollout, windows: Array) -> Array:
        """[minibatches, W, L] the rollout's windows in the order of all epochs."""
        return shuffled_minibatches(
            windows, self._schedule.batch_size, self.hyperparameters.num_epoch, self.rng
        )

    def coefficients(self, step: int) -> Coefficients:
        """The scheduled hyperparameters at a step of the run."""
        hyper, progress = self.hyperparameters, step / self.settings.max_steps
        return Coefficients(
            learning_rate=scheduled_learning_rate(self.settings, step),
            epsilon=scheduled(hyper.epsilon_schedule, hyper.epsilon, _EPSILON_FLOOR, progress),
            beta=scheduled(hyper.beta_schedule, hyper.beta, hyper.final_beta, progress),
            clip_values=hyper.clip_value_loss,
            progress=progress,
        )

    def run_epochs(self, rollout: Rollout, minibatches: Array, coefficients: Coefficients) -> Metrics:
        """`optimize` all epochs at once or, with `target_kl`, one at a time until the policy has moved that far."""
        hyper, optimize = self.hyperparameters, self.accelerator.optimize or self.optimize
        if hyper.target_kl is None:
            return optimize(rollout, minibatches, coefficients)
        epochs = []
        for epoch in np.split(minibatches, hyper.num_epoch):
            epochs.append(optimize(rollout, epoch, coefficients))
            if kl_and_clip_fraction(self.policy, rollout, epoch, coefficients.epsilon)[KL] > hyper.target_kl:
                break
        return mean_metrics(epochs) | {"Policy/Epochs": len(epochs)}

    def optimize(self, rollout: Rollout, minibatches: Array, coefficients: Coefficients) -> Metrics:
        """Take a gradient step on each of the [minibatches, W, L] windows. Returns the means of the loss's terms."""
        batches = (Minibatch(windows, self.device) for windows in minibatches)
        return mean_metrics([self.gradient_step(rollout, each, coefficients) for each in batches])

    def gradient_step(
        self, rollout: Rollout, minibatch: Minibatch, coefficients: Coefficients
    ) -> dict[str, Tensor]:
        """Take one step of Adam down the loss on a minibatch. Returns the loss's terms."""
        batch = self.evaluate_actions(rollout, minibatch)
        loss, terms = checked_loss(self, self.loss(batch, coefficients))
        self.optimizer.descend(loss, coefficients.learning_rate, max_norm=self.hyperparameters.max_grad_norm)
        return reported(terms)

    def loss(self, batch: RolloutBatch, coefficients: Coefficients) -> tuple[Tensor, dict[str, Tensor]]:
        """`policy + value / 2 - beta * entropy` on one minibatch, and the terms to report, by TensorBoard tag."""
        epsilon = coefficients.epsilon
        policy = clipped_policy_loss(
            batch.log_prob, batch.old_log_prob, batch.advantages, batch.active, epsilon
        )
        entropy = batch.entropy()
        value = value_loss(
            batch.values, batch.old_values, batch.returns, epsilon if coefficients.clip_values else None
        )
        loss = policy + 0.5 * value - coefficients.beta * entropy
        return loss, {POLICY_LOSS: policy, VALUE_LOSS: value, ENTROPY: entropy}

    def warm_up(self) -> None:
        experience = Experience.one_step(self.policy.spec, self.policy.memory_size)
        no_minibatches = cut_windows(experience.successor, self._window)[None][:0]
        before = self.rollout_state()
        rollout = self.estimate_advantages(experience)
        if self.accelerator.optimize is not None:
            self.accelerator.optimize(rollout, no_minibatches, self.coefficients(0))
        self.load_rollout_state(before)  # That table is none of the run's, so nothing may be carried over.

    def state_dict(self) -> State:
        return super().state_dict() | self._schedule.state_dict()

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._schedule.load_state_dict(state)

    def rollout_state(self) -> State:
        return super().rollout_state() | self._magnet.state_dict()

    def load_rollout_state(self, state: State) -> None:
        super().load_rollout_state(state)
        self._magnet.load_state_dict(state)

    def _observe_rollout(
        self, experience: Experience, transitions: Array, windows: Array
    ) -> tuple[Experience, Array | None]:
        """`observe` a table. Returns it with the log-probabilities that the ratio is taken to, and V-trace's weights.

        The clip is to bound what the gradient steps do. So after a normaliser has moved the policy, and with V-trace,
        the ratio starts at 1 again. In a thread the weights have moved on too, and it stays with those that played.
        """
        before = _normalizer_samples(self.policy)
        self.observe(experience, transitions, self._schedule.normalizer_stride)
        if self.hyperparameters.vtrace:
            return importance_weights(self.policy, experience, windows)
        if _normalizer_samples(self.policy) != before and not self.settings.threaded:
            experience, _ = importance_weights(self.policy, experience, windows)
        return experience, None

    def _sampled_kl(self, rollout: Rollout, minibatches: Array, epsilon: float, step: int) -> Metrics:
        """`kl_and_clip_fraction`, about once a summary, since it costs a pass through the policy."""
        interval = step // min(self.settings.summary_freq, _MOST_STEPS_BETWEEN_KLS)
        if interval == self._last_kl_interval:
            return {}
        self._last_kl_interval = interval
        sample = minibatches[: max(int(len(minibatches) * _KL_SHARE), 1)]
        return kl_and_clip_fraction(self.policy, rollout, sample, epsilon)


def kl_and_clip_fraction(policy: Policy, rollout: Rollout, minibatches: Array, epsilon: float) -> Metrics:
    """How far the policy has moved in this update, on the first of [minibatches, W, L] windows.

    KL is the mean over steps of `r - 1 - log r`, summed over an action's components. The clip fraction is the
    share of components whose ratio `r` is further than `epsilon` from 1.
    """
    count = max(_MOST_KL_STEPS // minibatches[0].size, 1)
    minibatch = Minibatch(np.concatenate(minibatches[:count]), next(policy.parameters()).device)
    log_prob = current_log_prob(policy, rollout.experience, minibatch)
    active, old_log_prob = rollout.active[minibatch.rows], rollout.experience.log_prob[minibatch.rows]
    log_ratio = np.where(active, log_prob - old_log_prob, 0).astype(np.float64)
    change = np.expm1(log_ratio)
    return {
        KL: float((change - log_ratio).sum(axis=1).mean()),
        "Policy/Clip Fraction": float((abs(change) > epsilon).sum() / max(active.sum(), 1)),
    }


def _normalizer_samples(policy: Policy) -> int:
    return sum(each.moments.samples for each in policy.inputs.scalers if isinstance(each, Normalizer))


class UpdateSchedule:
    """When to update, and on how many steps at once. Both sizes are the config's, unless `growing_updates` is set.

    Small, frequent updates are quickest at first. But once an agent seldom fails, a small buffer holds one failure
    or none, and learning from that one undoes more than it mends. So where episodes can end, updates grow as
    endings become rare.
    """

    def __init__(self, hyper: ClippedHyperparameters, window: int) -> None:
        self._hyper, self._window = hyper, window
        self._factor, self._has_endings = 1, False

    @property
    def batch_size(self) -> int:
        return self._hyper.batch_size * self._factor

    @property
    def normalizer_stride(self) -> int:
        """Normalisers are to see one step in so many. Otherwise the long calm of a solved game would shrink their
        deviations, until the states that episodes start in look like none that the policy has learned.
        """
        return self._factor

    def ready(self, table: Table) -> bool:
        """Whether the table fills the buffer. Only finished windows count, or many agents would fill it long before
        any had taken `sequence_length` steps, and memory would never learn to span that far.
        """
        size = self._hyper.buffer_size * self._factor
        return table.transitions >= size and settled_steps(table.view(), self._window) >= size

    def grow(self, table: Experience, step: int) -> None:
        """Set the sizes for the update after this one. They only double, so that accelerators meet few shapes."""
        if not self._hyper.growing_updates:
            return
        size, endings = self._hyper.buffer_size, int((table.ending == TERMINATED).sum())
        self._has_endings |= bool(endings)
        steps = _ENDINGS * len(table) / max(endings, 1) if self._has_endings else 0
        wanted = max(
            min(steps, _MOST_SHARE * step, _MOST_GROWTH * size), _LEAST_STEPS_EACH * len(table.open_rows())
        )
        self._factor = 2 ** int(math.log2(max(wanted / size, 1)))

    def state_dict(self) -> State:
        """Entries for the algorithm's `state_dict`; none without `growing_updates`."""
        if not self._hyper.growing_updates:
            return {}
        return {"pace": torch.tensor([self._factor, self._has_endings])}

    def load_state_dict(self, state: State) -> None:
        if "pace" in state:
            self._factor, self._has_endings = int(state["pace"][0]), bool(state["pace"][1])
