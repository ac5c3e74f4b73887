"""Proximal policy optimisation (Schulman et al., 2017), with the conventions that ML-Agents' configs assume."""

from typing import Any

import numpy as np
from torch import Tensor

from sparring.algorithms import on_policy
from sparring.algorithms.base import Algorithm
from sparring.algorithms.common import Parts, load_state, state_of
from sparring.algorithms.diagnostics import Diagnostics
from sparring.algorithms.pace import Pace
from sparring.algorithms.protocol import Metrics
from sparring.algorithms.scales import Scales, unseen_share
from sparring.algorithms.valuation import CriticMemory
from sparring.algorithms.vtrace import NO_LAG, Lag
from sparring.config.behavior import BehaviorSettings
from sparring.config.hyperparameters import PPOHyperparameters
from sparring.experience.resident import Resident
from sparring.experience.samples import Coefficients, Samples
from sparring.experience.table import Experience, Table
from sparring.experience.windows import Minibatch, cut_windows, shuffled_minibatches
from sparring.fast.choose import choose_device, choose_ppo_descent
from sparring.fast.ranks import Ranks
from sparring.nets.actor_critic import ActorCritic
from sparring.nets.flat import FlatAdam
from sparring.ops.losses import value_loss
from sparring.rewards.streams import RewardStreams
from sparring.spec import BehaviorSpec


class PPO(Algorithm):
    """A `Learner`."""

    Hyperparameters = PPOHyperparameters
    sweep_space = {
        "hyperparameters.learning_rate": {"low": 3e-05, "high": 0.003, "log": True},
        "hyperparameters.batch_size": [64, 128, 256, 512, 1024],
        "hyperparameters.buffer_size": [1024, 2048, 4096, 10240, 20480],
        "hyperparameters.beta": {"low": 0.0001, "high": 0.03, "log": True},
        "hyperparameters.lambd": {"low": 0.9, "high": 0.99},
        "hyperparameters.num_epoch": {"low": 3, "high": 8},
        "reward_signals.extrinsic.gamma": [0.9, 0.95, 0.99, 0.995],
        "network_settings.hidden_units": [64, 128, 256],
        "network_settings.normalize": [False, True],
    }  # noqa: RUF012
    NOT_CAPTURED = ("_resident", "_pace", "_scales", "_diagnostics")
    replay = None

    def __init__(
        self,
        spec: BehaviorSpec,
        settings: BehaviorSettings,
        device: str | None,
        rng: np.random.Generator,
        ranks: Ranks | None = None,
    ) -> None:
        assert isinstance(settings.hyperparameters, PPOHyperparameters)
        self._settings, self._hyper, self._rng = settings, settings.hyperparameters, rng
        self._window = settings.network_settings.window
        self.network = ActorCritic(
            spec, settings.network_settings, len(settings.reward_signals), self._hyper.shared_critic
        )
        self.policy = self.network.policy
        self._resident = Resident(choose_device(self.policy, device))
        self.network.to(self._resident.device)
        self.optimizer = FlatAdam(self.network)
        self.streams = RewardStreams(settings.reward_signals, self.policy, rng)
        self.optimizers = [self.optimizer, *self.streams.optimizers.values()]
        self.updates = 0
        self._diagnostics = Diagnostics(self.policy, self.optimizer, settings.summary_freq)
        self._pace = Pace(self._hyper, self._window)
        self._scales = Scales(self._hyper, len(settings.reward_signals))
        self._critic_memory = CriticMemory(self.network.critic_body.memory)
        self._descent = choose_ppo_descent(
            self.network, self.optimizer, self.loss, self._resident, settings, ranks
        )
        self.method = self._descent.name
        on_policy.rehearse(self._descent, self.samples, self.policy, settings)

    def ready(self, table: Table) -> bool:
        return self._pace.ready(table)

    def learn(self, experience: Experience, step: int) -> Metrics:
        transitions, windows = experience.transitions(), cut_windows(experience.successor, self._window)
        experience, lag = on_policy.take_in(
            experience, windows, self.policy, self.streams, self._pace.thinning, self._settings
        )
        samples = self.samples(experience, lag)
        self._scales.take_over(self.network.critic.heads, samples, transitions)
        minibatches = shuffled_minibatches(windows, self._pace.batch_size, self._hyper.num_epoch, self._rng)
        coefficients = on_policy.coefficients_at(step, self._settings)
        scaled = self._scales.applied(samples, transitions, unseen_share(experience, self.streams.gamma))
        terms = self._descent(scaled, minibatches, coefficients)
        self.updates += 1
        self._pace.grow(experience, step)
        return {
            **on_policy.update_metrics(terms, coefficients),
            **self._diagnostics.after(samples, minibatches, coefficients.epsilon, step),
            **lag.metrics(transitions),
            **self.streams.tags("Policy/{} Value Estimate", samples.values[transitions]),
            **self.streams.episode_rewards(experience, samples.rewards),
            **self.streams.learn(experience, minibatches),
        }

    def samples(self, table: Experience, lag: Lag = NO_LAG) -> Samples:
        trace = lag.cut(
            on_policy.traces(table, self._hyper.lambd, self._settings.time_horizon), table.successor
        )
        seen = self._resident.observations(table)
        return lag.weighed(
            on_policy.agent_samples(
                table, self.network, self._critic_memory, self.streams, trace, seen, self._scales
            )
        )

    def loss(
        self, samples: Samples, batch: Minibatch, coefficients: Coefficients
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """`policy + value / 2 - beta * entropy` on one minibatch, and those terms."""
        distribution, values = on_policy.revisit(self.network, samples, batch)
        policy, entropy = on_policy.actor_terms(distribution, samples, batch, coefficients.epsilon)
        clip = coefficients.epsilon if coefficients.clip_values else None
        value = value_loss(values, batch.steps(samples.values), batch.steps(samples.returns), clip)
        total = policy + 0.5 * value - coefficients.beta * entropy
        return total, {"policy": policy, "value": value, "entropy": entropy}

    def state_dict(self) -> dict[str, Any]:
        return state_of(self._saved_parts(), self._pace, self._scales, self.streams)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        load_state(state, self._saved_parts(), self._pace, self._scales, self.streams)

    def _saved_parts(self) -> Parts:
        return {"critic": self.network.critic, "optimizer": self.optimizer}
