"""What the on-policy actor-critics share: the critic, the advantage estimate, and evaluating a minibatch's actions.

`N` counts rows, `S` reward streams, `A` continuous actions, `B` branches, and `C` is `A + B`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from reprlib import repr as short_repr
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sparring.algorithms.advantages import (
    Rollout,
    TargetScaler,
    active_components,
    encode_table,
    standardized_advantages,
    unroll_critic_memory,
    vtrace,
)
from sparring.algorithms.base import (
    EXPLAINED_VARIANCE,
    GRADIENT_NORM,
    Algorithm,
    Metrics,
    State,
    action_distribution,
)
from sparring.config.behavior import BehaviorSettings
from sparring.errors import ConfigError
from sparring.experience.table import Carryover, Experience
from sparring.experience.windows import Minibatch
from sparring.nets.body import Body
from sparring.nets.flat import FlatAdam
from sparring.nets.layers import value_heads
from sparring.nets.policy import Policy
from sparring.ops.distributions import ActionDistribution
from sparring.ops.returns import generalized_advantages
from sparring.steps import Array

VALUE_ESTIMATE = "Policy/{} Value Estimate"  # a tag for each stream


class Critic(nn.Module):
    """One value a reward stream. Without a body of its own, its heads sit on the policy's."""

    def __init__(self, body: Body | None, width: int, streams: int) -> None:
        super().__init__()
        self.body = body
        self.heads = value_heads(width, streams)


@dataclass
class RolloutBatch:
    """The N steps of a minibatch, as a loss reads them. Gradients flow through the first three."""

    distribution: ActionDistribution  # the policy's, now
    log_prob: Tensor  # [N, C] of the actions that were taken, now
    values: Tensor  # [N, S] the critic's, now
    old_log_prob: Tensor  # [N, C] before the update
    old_values: Tensor  # [N, S]
    advantages: Tensor  # [N] standardised over the rollout
    returns: Tensor  # [N, S]
    active: Tensor  # [N, C] 1.0 for the components of the action that the policy had a say in
    observations: list[Tensor]  # a sensor: [N, *shape], raw
    masks: Tensor  # [N, sum of branch sizes] true where allowed
    continuous: Tensor  # [N, A] as the policy sampled them
    discrete: Tensor  # [N, B]

    def entropy(self) -> Tensor:
        """The policy's mean entropy."""
        return (self.distribution.entropy() * self.active).sum(dim=1).mean()


def value_loss(values: Tensor, old_values: Tensor, returns: Tensor, clip: float | None) -> Tensor:
    """Mean squared error of [N, S] values. With `clip`, moving further than that from `old_values` earns nothing."""
    error = (values - returns).square()
    if clip is not None:
        held = old_values + (values - old_values).clamp(-clip, clip)
        error = torch.maximum(error, (held - returns).square())
    return error.mean()


class ActorCritic(Algorithm):
    """A policy and a state-value critic under one Adam. Its hyperparameters must have `lambd`."""

    CRITIC_KEYS = ("critic",)
    RUNNING_KEYS = ("scales", "pace")

    def __init__(self, policy: Policy, settings: BehaviorSettings, rng: np.random.Generator) -> None:
        super().__init__(policy, settings, rng)
        if type(self).update is not Algorithm.update:
            raise ConfigError(
                f"{type(self).__name__}.update would never be called, since its base class takes its own "
                "gradient steps. Override loss(), or subclass Algorithm."
            )
        self.critic: Any = self.build_critic().to(self.device)
        self.optimizer = FlatAdam(nn.ModuleDict({"policy": policy, "critic": self.critic}))
        self._scaler = _scaler_for(settings)
        self._critic_memory = Carryover()

    def build_critic(self) -> nn.Module:
        """The critic. Whatever module is an attribute of it is trained and saved with it."""
        network = self.settings.network_settings
        body = None if self.hyperparameters.shared_critic else Body(self.policy.spec.sensors, network)
        return Critic(body, self.policy.body.width, len(self.settings.reward_signals))

    @torch.no_grad()
    def estimate_advantages(self, experience: Experience, importance: Array | None = None) -> Rollout:
        """Value every row, then work out the returns and advantages by GAE. [N] `importance` adds V-trace."""
        body = self.policy.body if self.critic.body is None else self.critic.body
        features = encode_table(body.perceive, self.policy, experience, self.accelerator)
        features, critic_memory = unroll_critic_memory(body.memory, features, experience, self._critic_memory)
        values = self._scaler.denormalize(self.critic.heads(features).numpy(force=True))
        values = self._scaler.shrink_at_time_limits(values, experience, self.streams.gamma)

        transitions = experience.transitions()
        rewards, discounts = self.streams.for_agents(experience, transitions)
        returns = self.lambda_returns(
            experience, values, rewards, discounts, experience.successor, importance
        )
        advantages = standardized_advantages(returns, values, transitions)
        active = active_components(self.policy.spec, experience.masks, experience.discrete)
        rollout = Rollout(experience, active, advantages, rewards, returns, values, critic_memory)
        return vtrace(rollout, importance)

    def lambda_returns(
        self,
        experience: Experience,
        values: Array,
        rewards: Array,
        discounts: Array,
        outcome: Array,
        importance: Array | None,
    ) -> Array:
        """[N, S] the values plus their GAE, whose sum is cut every `time_horizon` steps.

        Args:
            experience: the table.
            values: [N, S] the critic's.
            rewards: [transitions, S].
            discounts: [transitions, S].
            outcome: [N] the row whose value follows each transition, and -1 for other rows.
            importance: [N] V-trace's weights, which multiply lambda; None for none.
        """
        traces = np.where((experience.age + 1) % self.settings.time_horizon, self.hyperparameters.lambd, 0.0)
        if importance is not None:
            traces = traces * importance[outcome]
        reward, discount = np.zeros((2, *values.shape), np.float32)
        reward[outcome >= 0], discount[outcome >= 0] = rewards, discounts
        return values + generalized_advantages(reward, values, discount, traces, outcome)

    def evaluate_actions(self, rollout: Rollout, minibatch: Minibatch) -> RolloutBatch:
        """Run the policy and the critic on a minibatch's steps."""
        policy, experience, filled = self.policy, rollout.experience, minibatch.filled
        observations = [minibatch.steps(sensor) for sensor in experience.observations]
        masks, memory = minibatch.steps(experience.masks), minibatch.starts(experience.memory)
        inputs = policy.inputs(observations)
        if self.critic.body is None and type(policy) is Policy:  # One pass through the body serves both.
            planes = policy.body.encoder.planes(inputs)
            features = policy.body.over_windows(inputs, memory, filled, planes)
            distribution = policy.heads(features, masks, planes)
        else:
            distribution = action_distribution(policy, observations, inputs, masks, memory, filled)
            body = policy.body if self.critic.body is None else self.critic.body
            features = body.over_windows(inputs, minibatch.starts(rollout.critic_memory), filled)
        return rollout_batch(
            rollout, minibatch, observations, masks, distribution, self.critic.heads(features)
        )

    def rollout_metrics(self, rollout: Rollout, transitions: Array) -> Metrics:
        """How well the critic foresaw the rollout, what the reward signals paid, and the last gradient's length."""
        return {
            **explained_variance(rollout.returns[transitions], rollout.values[transitions]),
            GRADIENT_NORM: self.optimizer.gradients.norm().item(),
            **self.streams.tags(VALUE_ESTIMATE, rollout.values[transitions]),
            **self.streams.episode_rewards(rollout.experience, rollout.rewards),
        }

    def state_dict(self) -> State:
        return super().state_dict() | self._scaler.state_dict()

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._scaler.load_state_dict(state)

    def rollout_state(self) -> State:
        return super().rollout_state() | {"critic_memory": self._critic_memory.state_dict()}

    def load_rollout_state(self, state: State) -> None:
        super().load_rollout_state(state)
        self._critic_memory.load_state_dict(state["critic_memory"])

    def adapt_state(self, saved: State, then: BehaviorSettings) -> tuple[State, dict[str, str]]:
        """If `normalize_values` has changed, convert the critic to the game's units, from which it is rescaled."""
        changed = [
            key
            for key in ("shared_critic", "normalize_values")
            if _is_on(then, key) != _is_on(self.settings, key)
        ]
        if "normalize_values" in changed:
            parts = {key: part for key, part in saved.items() if key not in ("scales", "optimizer")}
            if _is_on(then, "normalize_values") and {"critic", "scales"} <= saved.keys():
                scaler = _scaler_for(then)
                scaler.load_state_dict(saved)
                parts["critic"] = scaler.in_game_units(saved["critic"])
            saved = parts
        reasons = {"critic": "shared_critic has changed"} if "shared_critic" in changed else {}
        if changed:
            reasons["optimizer"] = " and ".join(f"{key} has changed" for key in changed)
        return saved, reasons


def rollout_batch(
    rollout: Rollout,
    minibatch: Minibatch,
    observations: list[Tensor],
    masks: Tensor,
    distribution: ActionDistribution,
    values: Tensor,
) -> RolloutBatch:
    """Put what the networks now make of a minibatch beside what the rollout holds for it."""
    experience = rollout.experience
    continuous, discrete = minibatch.steps(experience.continuous), minibatch.steps(experience.discrete)
    return RolloutBatch(
        distribution=distribution,
        log_prob=distribution.log_prob(continuous, discrete),
        values=values,
        old_log_prob=minibatch.steps(experience.log_prob),
        old_values=minibatch.steps(rollout.values),
        advantages=minibatch.steps(rollout.advantages),
        returns=minibatch.steps(rollout.returns),
        active=minibatch.steps(rollout.active),
        observations=observations,
        masks=masks,
        continuous=continuous,
        discrete=discrete,
    )


def checked_loss(algorithm: ActorCritic, returned: Any) -> tuple[Tensor, dict[str, Tensor]]:
    """What an algorithm's `loss` has returned, if that is one differentiable number and its terms."""
    match returned:
        case (Tensor(requires_grad=True) as loss, Mapping() as terms) if loss.numel() == 1:
            return loss, dict(terms)
    raise ConfigError(
        f"{type(algorithm).__name__}.loss returned {short_repr(returned)}. It must return (loss, terms): "
        "a tensor with one number and a gradient, and a dict of metrics."
    )


def explained_variance(returns: Array, values: Array) -> Metrics:
    """The share of the variance of [N, S] returns that the critic foresaw: 1 is all, and 0 what a constant would."""
    returns, values = returns.astype(np.float64), values.astype(np.float64)
    variance, unexplained = returns.var(axis=0).sum(), (returns - values).var(axis=0).sum()
    return {EXPLAINED_VARIANCE: float(1 - unexplained / variance)} if variance > 0 else {}


def _scaler_for(settings: BehaviorSettings) -> TargetScaler:
    return TargetScaler(
        len(settings.reward_signals),
        normalize_values=_is_on(settings, "normalize_values"),
        steady_advantages=_is_on(settings, "steady_advantages"),
    )


def _is_on(settings: BehaviorSettings, key: str) -> bool:
    """A hyperparameter that an algorithm lacks is off."""
    return getattr(settings.hyperparameters, key, False)
