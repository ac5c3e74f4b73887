"""Soft actor-critic (Haarnoja et al., 2018) in ML-Agents' form: a state value with a target, and twin Qs.

`N` counts rows, `S` reward streams, `A` continuous actions, `B` branches and `K` the choices of all branches.
A minibatch is `W` windows of `L` consecutive steps.

An action's *parts* are its continuous values, taken together, and each branch. A part has its own
entropy coefficient. Discrete parts are exact expectations, so only the continuous one is sampled.

A branch is *inactive* where nothing is allowed, or where it is an argument that the function does not take. It
then has no entropy and no target, and its choice is not read: a Q answers with the mean of all its choices.
"""

import copy
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sparring.algorithms.base import (
    ENTROPY,
    ENTROPY_COEFFICIENTS,
    EXPLAINED_VARIANCE,
    GRADIENT_NORM,
    LEARNING_RATE,
    POLICY_LOSS,
    VALUE_LOSS,
    Algorithm,
    Metrics,
    Traits,
    action_distribution,
    mean_metrics,
)
from sparring.algorithms.hyperparameters import (
    COMMON_SWEEP_SPACE,
    Preset,
    Schedule,
    hyperparameters_as,
    scheduled_learning_rate,
    tuned_preset,
)
from sparring.algorithms.off_policy import OffPolicyAlgorithm, OffPolicyHyperparameters
from sparring.config.behavior import BehaviorSettings
from sparring.config.fields import Fraction, Positive
from sparring.config.network import NetworkSettings
from sparring.errors import ConfigError
from sparring.experience.replay import transitions_in
from sparring.experience.table import Experience
from sparring.experience.windows import Minibatch
from sparring.nets.body import Body
from sparring.nets.flat import FlatAdam
from sparring.nets.layers import MLP, value_heads
from sparring.nets.policy import Policy
from sparring.ops.distributions import ActionDistribution
from sparring.spec import BehaviorSpec
from sparring.steps import Array

DISCRETE_TARGET_SHARE = 0.2  # of a branch's greatest possible entropy
_USUAL_DISCRETE_ALPHA = 0.01  # about where a branch's settles, if returns are near 1
LEAST_VARIANCE = 1e-8  # Targets that vary less leave nothing to explain.
Q1_LOSS, Q2_LOSS, SOFT_VALUE = "Losses/Q1 Loss", "Losses/Q2 Loss", "Policy/{} Value"


class SACHyperparameters(OffPolicyHyperparameters):
    """Soft actor-critic."""

    learning_rate_schedule: Schedule = "constant"
    """Whether learning_rate falls to 1e-10 at max_steps."""
    tau: Fraction = 0.005
    """Share of the value network mixed into its target after each gradient step."""
    init_entcoef: Positive = 1.0
    """Entropy coefficient at the start of the run."""


class StateValue(nn.Module):
    """V(s), one for each reward stream."""

    def __init__(self, spec: BehaviorSpec, settings: NetworkSettings, streams: int) -> None:
        super().__init__()
        self.body = Body(spec.sensors, settings)
        self.heads = value_heads(self.body.width, streams)

    def forward(self, inputs: Sequence[Tensor], memory: Tensor, filled: Tensor) -> Tensor:
        """[N, S] at the steps of several windows."""
        return self.heads(self.body.over_windows(inputs, memory, filled))


class ActionValue(nn.Module):
    """Q(s, a): continuous actions are an input, and each discrete choice has an output.

    Without memory the actions join the sensors. With it they join afterwards, in a layer of their own, so
    that asking about another action does not rewrite the history of later steps.
    """

    def __init__(self, spec: BehaviorSpec, settings: NetworkSettings, streams: int) -> None:
        super().__init__()
        early = spec.continuous if settings.memory is None else 0
        late = spec.continuous - early
        self.body = Body(spec.sensors, settings, extra_inputs=early)
        self.late = MLP(
            self.body.width + late,
            settings.hidden_units,
            depth=1 if late else 0,
            activation=settings.activation,
        )
        self._shape = streams, max(sum(spec.branches), 1)
        self.heads = value_heads(self.late.width, streams, self._shape[1])

    def forward(
        self, inputs: Sequence[Tensor], memory: Tensor, filled: Tensor, candidates: Sequence[Tensor]
    ) -> list[Tensor]:
        """[N, S, choices] for each of several [N, A] actions in the game's scale. The sensors are encoded once."""
        if not candidates[0].shape[1]:
            return [self._values(self.body.over_windows(inputs, memory, filled))] * len(candidates)
        if self.body.memory is None:
            encoding, goal = self.body.encoder(inputs)
            return [
                self._values(self.body.digest(torch.cat([encoding, each], dim=1), goal))
                for each in candidates
            ]
        state = self.body.over_windows(inputs, memory, filled)
        return [self._values(self.late(torch.cat([state, each], dim=1))) for each in candidates]

    def _values(self, features: Tensor) -> Tensor:
        return self.heads(features).unflatten(1, self._shape)


class SoftCritics(nn.Module):
    """Everything that SAC fits by regression: twin action values, and the state value.

    With memory, a critic starts a window from the *policy's* stored memory. Replay holds none of its own, and
    that one tells it the episode so far, which zeros would not.
    """

    def __init__(self, spec: BehaviorSpec, settings: NetworkSettings, streams: int) -> None:
        super().__init__()
        self.q1, self.q2 = (ActionValue(spec, settings, streams) for _ in range(2))
        self.value = StateValue(spec, settings, streams)


class TargetValue:
    """A copy of the state value that trails it. Its weights are one flat buffer, laid out like the original's."""

    def __init__(self, critics: SoftCritics, optimizer: FlatAdam, tau: float) -> None:
        self.network, self.tau = copy.deepcopy(critics.value), tau
        trained = [parameter for parameter in critics.value.parameters() if parameter.requires_grad]
        start = int(trained[0].storage_offset())
        self.followed = optimizer.values[start:]  # The state value is the last of the critics.
        self.values = self.followed.clone()
        copies = (parameter for parameter in self.network.parameters() if parameter.requires_grad)
        for own, original in zip(copies, trained, strict=True):
            offset = original.storage_offset() - start
            own.data = self.values.as_strided(original.shape, original.stride(), offset)
        self.network.requires_grad_(False)

    def update(self) -> None:
        """Polyak averaging: move the share `tau` of the way to the state value."""
        self.values.lerp_(self.followed, self.tau)


class ReplaySample(NamedTuple):
    """What one gradient step reads of the replay: the N real steps of W windows."""

    rows: Experience
    chains: Array  # [W, L + n_step] each window and the rows that follow it, then -1
    windows: Array  # [W, L] the rows of the steps, then -1
    rewards: Array  # [N, S] the discounted sum of up to `n_step`
    discounts: Array  # [N, S] of the value that follows them
    next_places: Array  # [N] where that value is read, as an index into the flattened `chains`
    noise: Array  # [N, A] standard normal, for the policy to draw its continuous actions with


class Windows(NamedTuple):
    """What a network reads of some windows."""

    observations: list[Tensor]  # a sensor: [steps, *shape], raw
    memory: Tensor  # [W, memory size] at each one's start
    filled: Tensor  # [W, longest window]

    @classmethod
    def read(cls, rows: Experience, minibatch: Minibatch) -> Self:
        observations = [minibatch.steps(sensor) for sensor in rows.observations]
        return cls(observations, minibatch.starts(rows.memory), minibatch.filled)


class SACBatch(NamedTuple):
    """A `ReplaySample` as tensors on the device. Without memory, their shapes never change."""

    now: Windows
    masks: Tensor  # [N, K]
    continuous: Tensor  # [N, A] as the policy sampled them
    discrete: Tensor  # [N, B]
    noise: Tensor  # [N, A]
    rewards: Tensor  # [N, S]
    discounts: Tensor  # [N, S]
    later: Windows  # for the target to value
    next_places: Tensor  # [N] the step of `later` whose value follows each one's rewards

    @classmethod
    def gather(cls, sample: ReplaySample, device: torch.device) -> Self:
        rows, chains = sample.rows, sample.chains
        if rows.memory.shape[1]:  # The target has to live through the window too.
            later, next_places = chains, (chains >= 0).cumsum()[sample.next_places] - 1
        else:
            later, next_places = chains.take(sample.next_places)[:, None], np.arange(len(sample.next_places))
        now = Minibatch(sample.windows, device)
        return cls(
            now=Windows.read(rows, now),
            masks=now.steps(rows.masks),
            continuous=now.steps(rows.continuous),
            discrete=now.steps(rows.discrete),
            noise=now.tensor(sample.noise),
            rewards=now.tensor(sample.rewards),
            discounts=now.tensor(sample.discounts),
            later=Windows.read(rows, Minibatch(later, device)),
            next_places=now.tensor(next_places),
        )


class SAC(OffPolicyAlgorithm):
    """Maximises reward plus entropy, and tunes the entropy's coefficient, alpha, to hold it at a target."""

    Hyperparameters = SACHyperparameters
    sweep_space: ClassVar[Mapping[str, Any]] = {
        "hyperparameters.learning_rate": {"low": 1e-4, "high": 3e-3, "log": True},
        "hyperparameters.batch_size": [64, 128, 256, 512],
        "hyperparameters.tau": {"low": 0.002, "high": 0.05, "log": True},
        "hyperparameters.init_entcoef": {"low": 0.01, "high": 1.0, "log": True},
        "hyperparameters.steps_per_update": [2, 5, 10, 20],
        "hyperparameters.n_step": [1, 3, 5],
        **COMMON_SWEEP_SPACE,
    }
    CRITIC_KEYS = ("critics", "target")

    @classmethod
    def build_policy(cls, spec: BehaviorSpec, settings: BehaviorSettings) -> Policy:
        return Policy(spec, settings.network_settings, squashed=True)

    @classmethod
    def traits(cls, settings: BehaviorSettings) -> Traits:
        hyperparameters_as(SACHyperparameters, settings, SAC)
        return replace(
            super().traits(settings),
            bodies=4,
            entropy_key="init_entcoef",
            value_tag=SOFT_VALUE.format("Extrinsic"),
            max_entropy=True,
        )

    @classmethod
    def tuned(cls, settings: BehaviorSettings, spec: BehaviorSpec) -> Preset:
        return tuned_preset(settings, spec, tau=0.02)

    def __init__(self, policy: Policy, settings: BehaviorSettings, rng: np.random.Generator) -> None:
        super().__init__(policy, settings, rng)
        if type(self).update is not Algorithm.update:
            raise ConfigError(
                f"{type(self).__name__}.update would never be called, since SAC takes its own gradient steps. "
                "Override losses(), or subclass OffPolicyAlgorithm."
            )
        spec, hyper = policy.spec, self.hyperparameters
        self._window = settings.network_settings.window
        self.critics = SoftCritics(spec, settings.network_settings, len(settings.reward_signals))
        parts = bool(spec.continuous) + len(spec.branches)
        self.alphas = nn.ParameterDict({"log": torch.full((parts,), math.log(hyper.init_entcoef))})
        trained = {"policy": policy, "critics": self.critics, "alphas": self.alphas}
        # Checkpoints hold these as "policy optimizer" and so on.
        self.optimizer = {name: FlatAdam(module.to(self.device)) for name, module in trained.items()}
        self.rate_factors = dict.fromkeys(trained, 1.0)  # on the learning rate, by optimiser
        if not spec.continuous:
            self.rate_factors["alphas"] = _alpha_rate_factor(hyper.init_entcoef)
        self.target_weights = TargetValue(self.critics, self.optimizer["critics"], hyper.tau)
        self.target = self.target_weights.network
        self._value_tags = [SOFT_VALUE.format(name.capitalize()) for name in settings.reward_signals]
        # [functions, B] which branches each function takes, its own included
        takes = [[at in (0, *taken) for at in range(len(spec.branches))] for taken in spec.arguments]
        self._takes = torch.tensor(takes, device=self.device) if takes else None

    def replay_updates(self, count: int, step: int) -> Metrics:
        learning_rate = scheduled_learning_rate(self.settings, step)
        samples = (
            self.replay_sample(self.sample_chains(self._window, self.hyperparameters.n_step))
            for _ in range(count)
        )
        metrics = (self.accelerator.optimize or self.optimize)(samples, learning_rate)
        self.updates += count
        metrics[LEARNING_RATE] = learning_rate
        return metrics

    def replay_sample(self, chains: Array) -> ReplaySample:
        """Work out the rewards along [W, L + n_step] chains of replayed rows."""
        padded, transitions = transitions_in(chains)
        rewards, discounts, next_places = self.n_step_rewards(chains, transitions, self._window)
        noise = self.rng.standard_normal((len(rewards), self.policy.spec.continuous), np.float32)
        windows = padded[:, : self._window]
        return ReplaySample(self.replay.rows, chains, windows, rewards, discounts, next_places, noise)

    def optimize(self, samples: Iterable[ReplaySample], learning_rate: float) -> Metrics:
        """Take a gradient step on each sample. Returns the means of their metrics."""
        batches = (SACBatch.gather(sample, self.device) for sample in samples)
        return mean_metrics([self.gradient_step(batch, learning_rate) for batch in batches])

    def gradient_step(self, batch: SACBatch, learning_rate: float) -> dict[str, Tensor]:
        """Step the policy, the critics and the alphas, then move the target. Returns metrics by tag."""
        losses, metrics = self.losses(batch)
        # The policy's loss runs through the critics, so they must not move before it has its gradient.
        for name, optimizer in self.optimizer.items():
            optimizer.descend(losses[name], learning_rate * self.rate_factors[name])
        self.target_weights.update()
        metrics[GRADIENT_NORM] = self.optimizer["policy"].gradients.norm()
        return {tag: value.detach() for tag, value in metrics.items()}

    def losses(self, batch: SACBatch) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """The losses of the "policy", the "critics" and the "alphas", and metrics by TensorBoard tag."""
        spec, critics, (observations, *windows) = self.policy.spec, self.critics, batch.now
        inputs = self.policy.inputs(observations)
        distribution = action_distribution(
            self.policy, observations, inputs, batch.masks, batch.now.memory, batch.now.filled
        )
        was_active, active = self.branch_activity(batch, distribution)
        now = SoftPolicy.draw(distribution, batch.noise, active)
        taken = batch.continuous.tanh()
        q1_all, q1_now = critics.q1(inputs, *windows, [taken, now.action])
        q2_all, q2_now = critics.q2(inputs, *windows, [taken, now.action.detach()])
        q1, q2 = (taken_value(q, batch.discrete, spec.branches, was_active) for q in (q1_all, q2_all))
        value, log_alpha = critics.value(inputs, *windows), self.alphas["log"]
        alpha, target = log_alpha.detach().exp(), self.q_targets(batch)

        with torch.no_grad():
            soft_value = now.state_value(q1_now, q2_now, alpha)
            entropy = now.entropy.mean(dim=0)
            wanted = entropy_targets(spec.continuous, spec.branches, batch.masks, active)
            surplus = entropy - wanted.mean(dim=0)
        q1_loss, q2_loss = 0.5 * F.mse_loss(q1, target), 0.5 * F.mse_loss(q2, target)
        value_loss, policy_loss = 0.5 * F.mse_loss(value, soft_value), now.loss(q1_now, alpha)
        losses = {
            "policy": policy_loss,
            "critics": q1_loss + q2_loss + value_loss,
            "alphas": log_alpha @ surplus,
        }
        with torch.no_grad():
            return losses, {
                POLICY_LOSS: policy_loss,
                VALUE_LOSS: value_loss,
                Q1_LOSS: q1_loss,
                Q2_LOSS: q2_loss,
                ENTROPY: entropy.sum(),
                EXPLAINED_VARIANCE: _explained_variance(q1, target),
                **self.value_and_alpha_metrics(value.mean(dim=0), alpha),
            }

    def q_targets(self, batch: SACBatch) -> Tensor:
        """[N, S] up to `n_step` rewards, then the target's value of the row that they lead to."""
        later = batch.later
        with torch.no_grad():
            values = self.target(self.policy.inputs(later.observations), later.memory, later.filled)
        return batch.rewards + batch.discounts * values[batch.next_places]

    def branch_activity(self, batch: SACBatch, distribution: ActionDistribution) -> tuple[Tensor, Tensor]:
        """[N, B] which branches were active in the replayed actions, and how likely each is to be so now."""
        then = now = None
        if self._takes is not None:
            then = self._takes[batch.discrete[:, 0]]
            now = (distribution.branches[0].logits.softmax(dim=1)[:, :, None] * self._takes).sum(dim=1)
        branches = self.policy.spec.branches
        return activity(batch.masks, branches, then), activity(batch.masks, branches, now)

    def value_and_alpha_metrics(self, values: Any, alphas: Any) -> dict[str, Any]:
        """The [S] mean state values and the [parts] alphas by tag. Both are tensors, or both lists."""
        metrics = dict(zip(self._value_tags, values, strict=True))
        spec, (continuous_tag, discrete_tag) = self.policy.spec, ENTROPY_COEFFICIENTS
        if spec.continuous:
            metrics[continuous_tag] = alphas[0]
        if spec.branches:
            metrics[discrete_tag] = sum(alphas[-len(spec.branches) :]) / len(spec.branches)
        return metrics


class SoftPolicy(NamedTuple):
    """A distribution, with one continuous action drawn from it."""

    action: Tensor  # [N, A] in the game's scale; gradients flow through it
    probabilities: Tensor  # [N, K], or ones of [N, 1] if there is no branch; even, as far as one is inactive
    entropy: Tensor  # [N, parts]; for the continuous part, minus the drawn action's log-probability
    branches: int

    @classmethod
    def draw(cls, distribution: ActionDistribution, noise: Tensor, active: Tensor) -> Self:
        """Reparameterise: `noise` is [N, A] and standard normal, and `active` is [N, B] from `activity`."""
        gaussian, branches = distribution
        entropies = [branch.entropy() for branch in branches]
        shares = [branch.logits.softmax(dim=1) for branch in branches]
        for at, chance in enumerate(active.T[:, :, None]):
            # Detached, or a function would be paid for merely having arguments.
            entropies[at] = entropies[at] * chance.detach()
            shares[at] = shares[at] * chance + (1 - chance) / shares[at].shape[1]
        if gaussian is None:
            action = entropies[0][:, :0]
        else:
            sample = gaussian.mean + gaussian.log_std.exp() * noise
            action = gaussian.for_game(sample)
            entropies.insert(0, -gaussian.log_prob(sample).sum(dim=1, keepdim=True))
        shares = shares or [torch.ones_like(entropies[0])]
        return cls(action, torch.cat(shares, dim=1), torch.cat(entropies, dim=1), len(branches))

    def expected(self, q: Tensor) -> Tensor:
        """[N, S] the expectation of [N, S, K] action values, summed over branches."""
        return (q * self.probabilities[:, None]).sum(dim=2)

    def state_value(self, q1: Tensor, q2: Tensor, alpha: Tensor) -> Tensor:
        """[N, S] `min(Q1, Q2) + alpha * entropy`, the discrete terms averaged over branches.

        Unlike in ML-Agents, a policy with only branches gets no bonus. Its entropy is never negative, so it
        would be paid for every step alive, and would sooner dither for ever than reach its goal.
        """
        continuous, count = self.entropy.shape[1] - self.branches, max(self.branches, 1)
        value = torch.minimum(self.expected(q1), self.expected(q2)) / count
        if not continuous:
            return value
        bonus = self.entropy * alpha
        bonus = bonus[:, :continuous].sum(dim=1) + bonus[:, continuous:].sum(dim=1) / count
        return value + bonus[:, None]

    def loss(self, q1: Tensor, alpha: Tensor) -> Tensor:
        """The actor's: `-(Q1 + alpha * entropy)`, averaged over rows and streams."""
        return -(self.expected(q1).mean(dim=1) + (self.entropy * alpha).sum(dim=1)).mean()


def activity(masks: Tensor, branches: tuple[int, ...], called: Tensor | None) -> Tensor:
    """[N, B] the chance that each branch is active.

    Args:
        masks: [N, K].
        branches: their sizes.
        called: [N, B] the chance that the function takes each branch; None if there are no arguments.
    """
    if not branches:
        return masks.float()
    active = torch.stack([allowed.any(dim=1) for allowed in masks.split(branches, dim=1)], dim=1).float()
    return active if called is None else active * called * active[:, :1]


def taken_value(q: Tensor, discrete: Tensor, branches: tuple[int, ...], active: Tensor) -> Tensor:
    """[N, S] the mean over branches of [N, S, K] action values at the [N, B] choices, of which some are `active`."""
    if not branches:
        return q[:, :, 0]
    choices = discrete[:, None].expand(-1, q.shape[1], -1).split(1, dim=2)
    parts = q.split(branches, dim=2)
    taken = torch.cat([part.gather(2, choice) for part, choice in zip(parts, choices, strict=True)], dim=2)
    means = torch.stack([part.mean(dim=2) for part in parts], dim=2)
    return torch.where(active[:, None] > 0, taken, means).mean(dim=2)


def _alpha_rate_factor(initial: float) -> float:
    """How much faster than the networks the alphas of a policy with only branches learn.

    Adam moves log(alpha) by about the rate, so at 3e-4 it takes 15,000 updates from 1 to the usual value, and a
    branch chooses almost at random until then. With this factor it takes at most `0.5 / rate` from any start.
    """
    return max(2 * math.log(initial / _USUAL_DISCRETE_ALPHA), 1.0)


def _explained_variance(estimate: Tensor, target: Tensor) -> Tensor:
    """The share of the variance of [N, S] targets, summed over streams, that the estimates account for."""
    total, left = (values.var(dim=0, correction=0).sum() for values in (target, target - estimate))
    return torch.where(total > LEAST_VARIANCE, 1 - left / total, 0.0)


def entropy_targets(continuous: int, branches: tuple[int, ...], masks: Tensor, active: Tensor) -> Tensor:
    """[N, parts] the entropy to aim for: `-A`, and a fifth of the logarithm of each branch's choices.

    Only allowed choices count. A target that the mask puts out of reach would drive alpha up without end.
    A branch's target is weighted like its entropy, by the [N, B] chance that it is `active`.
    """
    targets = [torch.full((len(masks),), -float(continuous), device=masks.device)] if continuous else []
    for at, allowed in enumerate(masks.split(branches, dim=1) if branches else ()):
        targets.append(DISCRETE_TARGET_SHARE * allowed.sum(dim=1).clamp(min=1).log() * active[:, at])
    return torch.stack(targets, dim=1)
