"""Proximal policy optimisation (Schulman et al., 2017), with the conventions that ML-Agents' configs assume."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from sparring.config.behavior import BehaviorSettings, PPOHyperparameters
from sparring.experience.samples import Coefficients, Samples, active_components
from sparring.experience.table import Experience, Table
from sparring.experience.windows import Minibatch, cut_windows, settled_steps, shuffled_minibatches
from sparring.fast.choose import choose_device, choose_ppo_descent
from sparring.learners.protocol import Metrics
from sparring.learners.valuation import CriticMemory, perceive_rows
from sparring.nets.actor_critic import ActorCritic
from sparring.nets.flat import FlatAdam
from sparring.ops.losses import clipped_policy_loss, value_loss
from sparring.ops.returns import generalized_advantages, standardized
from sparring.ops.schedules import BETA_FLOOR, EPSILON_FLOOR, LEARNING_RATE_FLOOR, scheduled
from sparring.rewards.streams import RewardStreams
from sparring.spec import BehaviorSpec


class PPO:
    """A `Learner`."""

    def __init__(
        self, spec: BehaviorSpec, settings: BehaviorSettings, device: str | None, rng: np.random.Generator
    ) -> None:
        assert isinstance(settings.hyperparameters, PPOHyperparameters)
        self._settings, self._hyper, self._rng = settings, settings.hyperparameters, rng
        memory = settings.network_settings.memory
        self._window = 1 if memory is None else memory.sequence_length
        self._streams = RewardStreams(settings.reward_signals)
        self.network = ActorCritic(
            spec, settings.network_settings, len(self._streams), self._hyper.shared_critic
        )
        self.policy = self.network.policy
        self.network.to(choose_device(self.policy, device))
        self.optimizer = FlatAdam(self.network)
        self._critic_memory = CriticMemory(self.network.critic_body.memory)
        self._descent = choose_ppo_descent(self.network, self.optimizer, self.loss)
        self.method = self._descent.name
        rehearsal = Experience.rehearsal(spec, self.policy.memory_size)
        no_minibatches = cut_windows(rehearsal.successor, self._window)[None][:0]
        self._descent(self.samples(rehearsal), no_minibatches, self._coefficients(0))

    def ready(self, table: Table) -> bool:
        # Counting finished windows only: with many agents, a buffer would fill long before any of them
        # had taken sequence_length steps, and memory would never learn to span that far.
        wanted = self._hyper.buffer_size
        return table.transitions >= wanted and settled_steps(table.view(), self._window) >= wanted

    def learn(self, experience: Experience, step: int) -> Metrics:
        transitions = experience.transitions()
        self.policy.inputs.observe(experience.observations, transitions)
        samples = self.samples(experience)
        windows = cut_windows(experience.successor, self._window)
        minibatches = shuffled_minibatches(windows, self._hyper.batch_size, self._hyper.num_epoch, self._rng)
        coefficients = self._coefficients(step)
        terms = self._descent(samples, minibatches, coefficients)
        estimates = zip(self._streams.names, samples.values[transitions].mean(axis=0).tolist(), strict=True)
        return {
            "Losses/Policy Loss": terms["policy"],
            "Losses/Value Loss": terms["value"],
            "Policy/Entropy": terms["entropy"],
            "Policy/Learning Rate": coefficients.learning_rate,
            "Policy/Epsilon": coefficients.epsilon,
            "Policy/Beta": coefficients.beta,
            **{f"Policy/{name.capitalize()} Value Estimate": value for name, value in estimates},
        }

    @torch.no_grad()
    def samples(self, experience: Experience) -> Samples:
        """Value every row, then work out each stream's advantages and returns."""
        features = perceive_rows(self.policy.inputs, self.network.critic_body, experience.observations)
        features, critic_memory = self._critic_memory.follow(features, experience)
        values = self.network.critic.heads(features).numpy(force=True)
        at_horizon = (experience.age + 1) % self._settings.time_horizon == 0
        advantages = generalized_advantages(
            self._streams.rewards(experience),
            values,
            self._streams.discounts(experience),
            np.where(at_horizon, 0.0, self._hyper.lambd),
            experience.successor,
        )
        transitions, advantage = experience.transitions(), np.zeros(len(experience), np.float32)
        advantage[transitions] = standardized(advantages[transitions].mean(axis=1))
        active = active_components(self.policy.spec, experience.masks)
        return Samples(experience, active, advantage, advantages + values, values, critic_memory)

    def loss(
        self, samples: Samples, batch: Minibatch, coefficients: Coefficients
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """`policy + value / 2 - beta * entropy` on one minibatch, and those terms."""
        rows, active = samples.experience, batch.steps(samples.active)
        distribution, values = self.network(
            [batch.steps(sensor) for sensor in rows.observations],
            batch.steps(rows.masks),
            batch.starts(rows.memory),
            batch.starts(samples.critic_memory),
            batch.filled,
        )
        log_prob = distribution.log_prob(batch.steps(rows.continuous), batch.steps(rows.discrete))
        policy = clipped_policy_loss(
            log_prob, batch.steps(rows.log_prob), batch.steps(samples.advantage), active, coefficients.epsilon
        )
        clip = coefficients.epsilon if coefficients.clip_values else None
        value = value_loss(values, batch.steps(samples.values), batch.steps(samples.returns), clip)
        entropy = (distribution.entropy() * active).sum(dim=1).mean()
        total = policy + 0.5 * value - coefficients.beta * entropy
        return total, {"policy": policy.abs(), "value": value, "entropy": entropy}

    def state_dict(self) -> dict[str, Any]:
        return {"critic": self.network.critic.state_dict(), "optimizer": self.optimizer.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.network.critic.load_state_dict(state["critic"])
        self.optimizer.load_state_dict(state["optimizer"])

    def _coefficients(self, step: int) -> Coefficients:
        hyper, progress = self._hyper, step / self._settings.max_steps
        return Coefficients(
            scheduled(hyper.learning_rate_schedule, hyper.learning_rate, LEARNING_RATE_FLOOR, progress),
            scheduled(hyper.epsilon_schedule, hyper.epsilon, EPSILON_FLOOR, progress),
            scheduled(hyper.beta_schedule, hyper.beta, BETA_FLOOR, progress),
            hyper.clip_value_loss,
        )
