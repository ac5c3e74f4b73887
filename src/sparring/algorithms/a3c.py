"""The update of A3C (Mnih et al., 2016): one gradient step a short rollout. `distributed/` adds the asynchrony."""

from typing import Any

import numpy as np
from torch import Tensor

from sparring.algorithms import diagnostics, on_policy
from sparring.algorithms.base import Algorithm
from sparring.algorithms.common import Parts, learning_rate_at, load_state, state_of
from sparring.algorithms.protocol import Metrics
from sparring.algorithms.valuation import CriticMemory
from sparring.config.behavior import BehaviorSettings
from sparring.config.hyperparameters import A3CHyperparameters
from sparring.errors import ConfigError
from sparring.experience.samples import Samples
from sparring.experience.table import Experience, Table
from sparring.experience.windows import Minibatch, cut_windows
from sparring.fast.choose import choose_unroll
from sparring.nets.actor_critic import ActorCritic
from sparring.nets.flat import FlatAdam
from sparring.ops.losses import value_loss
from sparring.rewards.streams import RewardStreams
from sparring.spec import BehaviorSpec


class A3C(Algorithm):
    """A `Learner`."""

    Hyperparameters = A3CHyperparameters
    sweep_space = {
        "hyperparameters.learning_rate": {"low": 0.0001, "high": 0.005, "log": True},
        "hyperparameters.batch_size": [20, 40, 80, 160, 320],
        "hyperparameters.beta": {"low": 0.0001, "high": 0.03, "log": True},
        "hyperparameters.lambd": {"low": 0.9, "high": 1.0},
        "reward_signals.extrinsic.gamma": [0.9, 0.95, 0.99, 0.995],
        "network_settings.hidden_units": [64, 128, 256],
        "network_settings.normalize": [False, True],
    }  # noqa: RUF012
    replay = None
    method = "PyTorch on cpu, in each worker"

    def __init__(
        self, spec: BehaviorSpec, settings: BehaviorSettings, device: str | None, rng: np.random.Generator
    ) -> None:
        assert isinstance(settings.hyperparameters, A3CHyperparameters)
        if device not in (None, "cpu"):
            raise ConfigError(
                f"a3c shares its model in main memory, and cannot use {device!r}. Use ppo there."
            )
        self._settings, self._hyper = settings, settings.hyperparameters
        self._window = settings.network_settings.window
        streams = len(settings.reward_signals)
        self.network = ActorCritic(spec, settings.network_settings, streams, self._hyper.shared_critic)
        self.policy = self.network.policy
        choose_unroll(self.network)
        self.optimizer = FlatAdam(self.network)
        self.streams = RewardStreams(settings.reward_signals, self.policy, rng)
        self.optimizers = [self.optimizer, *self.streams.optimizers.values()]
        self.updates = 0
        self._critic_memory = CriticMemory(self.network.critic_body.memory)

    def ready(self, table: Table) -> bool:
        return table.transitions >= self._hyper.batch_size

    def learn(self, experience: Experience, step: int) -> Metrics:
        hyper, transitions = self._hyper, on_policy.observe(experience, self.policy, self.streams)
        trace = on_policy.traces(experience, hyper.lambd, self._settings.time_horizon)
        samples = on_policy.agent_samples(experience, self.network, self._critic_memory, self.streams, trace)
        loss, figures = self.loss(samples)
        rate = learning_rate_at(step, self._settings)
        self.optimizer.descend(loss, rate, max_norm=hyper.max_gradient_norm)
        self.updates += 1
        return {
            **figures,
            "Policy/Learning Rate": rate,
            **diagnostics.explained_variance(samples, transitions),
            **diagnostics.gradient_norm(self.optimizer),
            **self.streams.tags("Policy/{} Value Estimate", samples.values[transitions]),
            **self.streams.episode_rewards(experience, samples.rewards),
            **self.streams.learn(experience, [transitions]),
        }

    def loss(self, samples: Samples) -> tuple[Tensor, Metrics]:
        """`-log_prob * advantage + value / 2 - beta * entropy`, averaged over the rollout, and its terms."""
        rows = samples.experience
        batch = Minibatch(cut_windows(rows.successor, self._window), self.optimizer.values.device)
        distribution, values = on_policy.revisit(self.network, samples, batch)
        active, returns, expected = map(batch.steps, (samples.active, samples.returns, samples.values))
        log_prob = distribution.log_prob(batch.steps(rows.continuous), batch.steps(rows.discrete))
        # Not standardised: within so short a rollout, that would blow noise up to the size of a reward.
        advantage = (returns - expected).mean(dim=1)
        policy = -((log_prob * active).sum(dim=1) * advantage).mean()
        value = value_loss(values, expected, returns, None)
        entropy = (distribution.entropy() * active).sum(dim=1).mean()
        terms = {"Losses/Policy Loss": policy.abs(), "Losses/Value Loss": value, "Policy/Entropy": entropy}
        return policy + 0.5 * value - self._hyper.beta * entropy, {
            tag: term.item() for tag, term in terms.items()
        }

    def state_dict(self) -> dict[str, Any]:
        return state_of(self._saved_parts(), self.streams)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        load_state(state, self._saved_parts(), self.streams)

    def _saved_parts(self) -> Parts:
        return {"critic": self.network.critic, "optimizer": self.optimizer}
