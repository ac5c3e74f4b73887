"""MA-POCA (Cohen et al., 2021): PPO's actor, judged against a counterfactual baseline over its group."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sparring.algorithms import on_policy
from sparring.algorithms.base import Algorithm
from sparring.algorithms.common import Parts, load_state, state_of
from sparring.algorithms.diagnostics import Diagnostics
from sparring.algorithms.pace import Pace
from sparring.algorithms.protocol import Metrics
from sparring.algorithms.scales import Scales, unseen_share
from sparring.algorithms.valuation import CriticMemory, in_parts, over_rows
from sparring.algorithms.vtrace import NO_LAG, Lag
from sparring.config.behavior import BehaviorSettings
from sparring.config.hyperparameters import POCAHyperparameters
from sparring.experience.groups import Groups, GroupTracker, is_over
from sparring.experience.resident import Resident
from sparring.experience.samples import Coefficients, GroupSamples, Samples, active_components
from sparring.experience.table import Experience, Table
from sparring.experience.windows import Minibatch, cut_windows, shuffled_minibatches
from sparring.fast.choose import choose_device, choose_poca_descent
from sparring.fast.ranks import Ranks
from sparring.nets.flat import FlatAdam
from sparring.nets.group_critic import GroupCritic
from sparring.nets.policy import Policy
from sparring.ops.losses import value_loss
from sparring.rewards.streams import RewardStreams
from sparring.spec import BehaviorSpec

_MEMBERS_AT_ONCE = 2048  # keeps the attention in the cache while a table is valued


class POCA(Algorithm):
    """A `Learner`."""

    Hyperparameters = POCAHyperparameters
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
        assert isinstance(settings.hyperparameters, POCAHyperparameters)
        self._settings, self._hyper, self._rng = settings, settings.hyperparameters, rng
        self._window = settings.network_settings.window
        self.policy = Policy(spec, settings.network_settings)
        self.critic = GroupCritic(spec, settings.network_settings, len(settings.reward_signals))
        self.network = nn.ModuleDict({"policy": self.policy, "critic": self.critic})
        self._resident = Resident(choose_device(self.policy, device))
        self.network.to(self._resident.device)
        self.optimizer = FlatAdam(self.network)
        self.streams = RewardStreams(settings.reward_signals, self.policy, rng)
        self.optimizers = [self.optimizer, *self.streams.optimizers.values()]
        self.updates = 0
        self._diagnostics = Diagnostics(self.policy, self.optimizer, settings.summary_freq)
        self._pace = Pace(self._hyper, self._window)
        self._scales = Scales(self._hyper, len(settings.reward_signals))
        self._tracker = GroupTracker()
        self._value_memory, self._baseline_memory = (CriticMemory(self.critic.memory) for _ in range(2))
        self._descent = choose_poca_descent(
            self.policy, self.critic, self.optimizer, self.loss, self._resident, settings, ranks
        )
        self.method = self._descent.name
        on_policy.rehearse(self._descent, self.samples, self.policy, settings)
        self._tracker = GroupTracker()  # The rehearsal is no table of the run's.

    def ready(self, table: Table) -> bool:
        return self._pace.ready(table)

    def learn(self, experience: Experience, step: int) -> Metrics:
        transitions, windows = experience.transitions(), cut_windows(experience.successor, self._window)
        experience, lag = on_policy.take_in(
            experience, windows, self.policy, self.streams, self._pace.thinning, self._settings
        )
        found = self.samples(experience, lag)
        self._scales.take_over(self.critic.heads, found.samples, transitions)
        # Groupmates stay together, so that a minibatch encodes each of them once for all.
        minibatches = shuffled_minibatches(
            windows,
            self._pace.batch_size,
            self._hyper.num_epoch,
            self._rng,
            found.groups.moment[windows[:, 0]],
        )
        coefficients = on_policy.coefficients_at(step, self._settings)
        outputs = self._scales.as_estimates(found.baselines)  # before the scales move
        scaled = self._scales.applied(
            found.samples, transitions, unseen_share(experience, self.streams.gamma)
        )
        terms = self._descent(found._replace(samples=scaled, baselines=outputs), minibatches, coefficients)
        self.updates += 1
        self._pace.grow(experience, step)
        return {
            **on_policy.update_metrics(terms, coefficients),
            **self._diagnostics.after(found.samples, minibatches, coefficients.epsilon, step),
            **lag.metrics(transitions),
            "Losses/Baseline Loss": terms["baseline"],
            **self.streams.tags("Policy/{} Value Estimate", found.samples.values[transitions]),
            **self.streams.tags("Policy/{} Baseline Estimate", found.baselines[transitions]),
            **self.streams.episode_rewards(experience, found.samples.rewards),
            **self.streams.learn(experience, minibatches),
        }

    @torch.no_grad()
    def samples(self, table: Experience, lag: Lag = NO_LAG) -> GroupSamples:
        """Judge every row. The returns bootstrap from the value; the advantage is taken against the baseline."""
        groups = self._tracker.groups(table)
        self.critic.most_members.clamp_(min=groups.members.shape[1])
        value_features, baseline_features, members = self._table_features(table, groups)
        value_features, value_memory = self._value_memory.follow(value_features, table)
        baseline_features, baseline_memory = self._baseline_memory.follow(baseline_features, table)
        values, baselines = (
            self._scales.as_returns(self.critic.judge(features, members).numpy(force=True))
            for features in (value_features, baseline_features)
        )
        values = self._scales.anchored(values, table, self.streams.gamma)
        transitions = table.transitions()
        over = is_over(table, groups)[groups.outcome[transitions]]
        pay = self.streams.for_outcomes(table, transitions, groups.score[transitions], over)
        trace = lag.cut(
            on_policy.traces(table, self._hyper.lambd, self._settings.time_horizon), groups.outcome
        )
        returns = on_policy.lambda_returns(table, values, pay, groups.outcome, trace)
        advantage = on_policy.policy_advantage(returns, baselines, transitions)
        active = active_components(self.policy.spec, table.masks, table.discrete)
        samples = Samples(table, active, advantage, pay[0], returns, values, value_memory)
        return GroupSamples(lag.weighed(samples), groups, baselines, baseline_memory)

    def loss(
        self, found: GroupSamples, batch: Minibatch, coefficients: Coefficients
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """`policy + (value + baseline / 2) / 2 - beta * entropy` on one minibatch, and those terms."""
        samples, rows, epsilon = found.samples, found.samples.experience, coefficients.epsilon
        inputs = self.policy.inputs([batch.steps(sensor) for sensor in rows.observations])
        distribution = self.policy.over_windows(
            inputs, batch.steps(rows.masks), batch.starts(rows.memory), batch.filled
        )
        policy, entropy = on_policy.actor_terms(distribution, samples, batch, epsilon)
        values, baselines = self.estimates(found, batch)
        returns = batch.steps(samples.returns)
        value = value_loss(
            values, batch.steps(samples.values), returns, epsilon if coefficients.clip_values else None
        )
        baseline = value_loss(
            baselines, batch.steps(found.baselines), returns, epsilon if self._hyper.clips_baseline else None
        )
        total = policy + 0.5 * (value + 0.5 * baseline) - coefficients.beta * entropy
        return total, {"policy": policy, "value": value, "baseline": baseline, "entropy": entropy}

    def estimates(self, found: GroupSamples, batch: Minibatch) -> tuple[Tensor, Tensor]:
        """[N, S] values and baselines at a minibatch's steps."""
        table, critic = found.samples.experience, self.critic
        mates, members, moment, own = batch.company(found.groups)
        inputs = self.policy.inputs([mates.steps(sensor) for sensor in table.observations])
        actions = mates.steps(table.continuous), mates.steps(table.discrete)
        seeing, acting = critic.embed(critic.encode(inputs), *actions)

        value = critic.value_features(seeing, members).index_select(0, moment)
        members = members.index_select(0, moment)
        baseline = critic.baseline_features(seeing, acting, members, own)
        if critic.memory is not None:
            value = critic.memory.over_windows(value, batch.starts(found.samples.critic_memory), batch.filled)
            baseline = critic.memory.over_windows(baseline, batch.starts(found.baseline_memory), batch.filled)
        return critic.judge(value, members), critic.judge(baseline, members)

    def state_dict(self) -> dict[str, Any]:
        return state_of(self._saved_parts(), self._pace, self._scales, self.streams)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        load_state(state, self._saved_parts(), self._pace, self._scales, self.streams)

    def _saved_parts(self) -> Parts:
        return {"critic": self.critic, "optimizer": self.optimizer}

    def _table_features(self, table: Experience, groups: Groups) -> tuple[Tensor, Tensor, Tensor]:
        """The value's and the baseline's [N, hidden units] features before memory, and each row's [N, G] members."""
        critic = self.critic
        encoding = over_rows(critic.encode, self.policy, self._resident.observations(table))
        columns = table.continuous, table.discrete, groups.members, groups.moment, np.arange(len(table))
        continuous, discrete, members, moment, rows = (
            torch.from_numpy(column).to(encoding.device) for column in columns
        )
        seeing, acting = critic.embed(encoding, continuous, discrete)
        size, each_rows_members = max(_MEMBERS_AT_ONCE // members.shape[1], 1), members[moment]

        def values(part: slice) -> Tensor:
            return critic.value_features(seeing, members[part])

        def baselines(part: slice) -> Tensor:
            return critic.baseline_features(seeing, acting, each_rows_members[part], rows[part])

        value = in_parts(values, len(members), size, self.policy)
        return value[moment], in_parts(baselines, len(rows), size, self.policy), each_rows_members
