"""MA-POCA (Cohen et al., 2021): PPO's actor, judged against a counterfactual baseline over its group.

`N` counts rows, `S` reward streams, `U` encoded rows, `R` the rows valued, `K` lineups, `G` members and `H` features.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sparring.algorithms.advantages import (
    Rollout,
    active_components,
    encode_table,
    in_parts,
    standardized_advantages,
    unroll_critic_memory,
    unseen_share,
    vtrace,
)
from sparring.algorithms.base import Metrics, State, Traits, action_distribution
from sparring.algorithms.on_policy import RolloutBatch, rollout_batch, value_loss
from sparring.algorithms.ppo import PPO, ClippedHyperparameters, Coefficients
from sparring.config.behavior import BehaviorSettings
from sparring.config.network import NetworkSettings
from sparring.experience.groups import Groups, GroupTracker, is_over
from sparring.experience.table import Carryover, Experience
from sparring.experience.windows import Minibatch, shuffled_minibatches
from sparring.nets.attention import HEADS, AttentionPool, small_linear
from sparring.nets.body import build_encoder
from sparring.nets.layers import MLP, Memory, value_heads
from sparring.nets.policy import Policy
from sparring.spec import BehaviorSpec
from sparring.steps import Array

BASELINE_LOSS = "Losses/Baseline Loss"
_MEMBERS_AT_ONCE = 2048  # keeps the attention in the cache while a table is valued


class POCAHyperparameters(ClippedHyperparameters):
    """Multi-agent posthumous credit assignment."""

    @property
    def clips_baseline(self) -> bool:
        """Whether the baseline's loss is clipped: always, as in ML-Agents, unless `normalize_values` is set."""
        return self.clip_value_loss or not self.normalize_values


class GroupCritic(nn.Module):
    """Attention over a group. The value sees every member's observation. A member's baseline sees its own
    observation, and its groupmates' with their actions: what was to be expected, whatever it chose itself.
    """

    most_members: Tensor  # the largest group so far

    def __init__(self, spec: BehaviorSpec, settings: NetworkSettings, streams: int) -> None:
        super().__init__()
        hidden = settings.hidden_units
        width = max(hidden // HEADS, 1) * HEADS
        self._branches = spec.branches
        self.encoder = build_encoder(spec.sensors, settings)
        self.seeing = small_linear(self.encoder.width, width)
        self.acting = small_linear(self.encoder.width + spec.continuous + sum(spec.branches), width)
        self.pool = AttentionPool(width)
        self.stack = MLP(
            width, hidden, max(settings.num_layers, 1), math.sqrt(0.125 / hidden), settings.activation
        )
        self.memory = None if settings.memory is None else Memory(hidden, settings.memory.memory_size)
        self.heads = value_heads((hidden if self.memory is None else self.memory.width) + 1, streams)
        self.register_buffer("most_members", torch.ones(()))

    def observe_group_size(self, members: int) -> None:
        """Keep the largest size so far, by which `estimate` scales a group's."""
        self.most_members.clamp_(min=members)

    def encode(self, inputs: Sequence[Tensor]) -> Tensor:
        """[U, encoder width]. The costly part, so each row goes through it once, however many groupmates see it."""
        return self.encoder(inputs)[0]

    def embed(self, encoding: Tensor, continuous: Tensor, discrete: Tensor) -> tuple[Tensor, Tensor]:
        """[U, H] each row as it sees, and as it sees and acts."""
        options = [torch.arange(size, device=discrete.device) for size in self._branches]
        choices = [discrete[:, branch, None] == each for branch, each in enumerate(options)]
        with_action = torch.cat([encoding, continuous, *choices], dim=1)
        return F.silu(self.seeing(encoding)), F.silu(self.acting(with_action))

    def value_features(self, seeing: Tensor, members: Tensor) -> Tensor:
        """[K, hidden units] for [K, G] indices of members, padded with -1."""
        return self.stack(self.pool(_gather(seeing, members), (members >= 0).float()))

    def baseline_features(self, seeing: Tensor, acting: Tensor, members: Tensor, own: Tensor) -> Tensor:
        """[R, hidden units] for the [R] indices `own`, each among its [R, G] members."""
        is_own = (members == own[:, None])[:, :, None]
        entities = torch.where(is_own, _gather(seeing, own[:, None]), _gather(acting, members))
        return self.stack(self.pool(entities, (members >= 0).float()))

    def estimate(self, features: Tensor, members: Tensor) -> Tensor:
        """[R, S] from features that have passed the memory. A mean cannot count, so the size is added here."""
        size = (members >= 0).sum(dim=1, keepdim=True) * 2 / self.most_members - 1
        return self.heads(torch.cat([features, size], dim=1))


def _gather(embeddings: Tensor, members: Tensor) -> Tensor:
    """`embeddings[members]`, with a much cheaper backward pass. Padding reads row 0, and is masked later."""
    return embeddings.index_select(0, members.clamp(min=0).flatten()).unflatten(0, members.shape)


@dataclass(frozen=True)
class GroupRollout(Rollout):
    """A rollout with its groups, and each row's baseline."""

    groups: Groups
    baselines: Array  # [N, S] before the update
    baseline_memory: Array  # [N, memory size] before each row


@dataclass
class GroupRolloutBatch(RolloutBatch):
    """A minibatch with its baselines."""

    baselines: Tensor  # [N, S] now, with gradients
    old_baselines: Tensor  # [N, S]


class POCA(PPO):
    """PPO's update, with a critic that sees the whole group. An agent that leaves still shares its group's fate."""

    Hyperparameters = POCAHyperparameters
    critic: GroupCritic

    @classmethod
    def traits(cls, settings: BehaviorSettings) -> Traits:
        return replace(super().traits(settings), group_credit=True)

    def __init__(self, policy: Policy, settings: BehaviorSettings, rng: np.random.Generator) -> None:
        super().__init__(policy, settings, rng)
        self._tracker, self._baseline_memory = GroupTracker(), Carryover()

    def build_critic(self) -> nn.Module:
        return GroupCritic(
            self.policy.spec, self.settings.network_settings, len(self.settings.reward_signals)
        )

    @torch.no_grad()
    def estimate_advantages(self, experience: Experience, importance: Array | None = None) -> GroupRollout:
        """The returns bootstrap from the group's value. The advantage is taken against the agent's baseline."""
        critic, groups = self.critic, self._tracker.groups(experience)
        critic.observe_group_size(groups.members.shape[1])
        for_value, for_baseline, members = self._table_features(experience, groups)
        for_value, value_memory = unroll_critic_memory(
            critic.memory, for_value, experience, self._critic_memory
        )
        for_baseline, baseline_memory = unroll_critic_memory(
            critic.memory, for_baseline, experience, self._baseline_memory
        )
        values, baselines = (
            self._scaler.denormalize(critic.estimate(features, members).numpy(force=True))
            for features in (for_value, for_baseline)
        )
        values = self._scaler.shrink_at_time_limits(values, experience, self.streams.gamma)

        transitions, outcome = experience.transitions(), groups.outcome
        over = is_over(experience, groups)[outcome[transitions]]
        rewards, discounts = self.streams.for_outcomes(
            experience, transitions, groups.score[transitions], over
        )
        returns = self.lambda_returns(experience, values, rewards, discounts, outcome, importance)
        advantages = standardized_advantages(returns, baselines, transitions)
        active = active_components(self.policy.spec, experience.masks, experience.discrete)
        targets = active, advantages, rewards, returns, values, value_memory
        return vtrace(GroupRollout(experience, *targets, groups, baselines, baseline_memory), importance)

    def scale_targets(self, rollout: Rollout, transitions: Array) -> Rollout:
        assert isinstance(rollout, GroupRollout)
        self._scaler.rescale_trained_critic(self.critic.heads, rollout, transitions)
        # Like the values, the baselines go into the critic's units before those move.
        rollout = replace(rollout, baselines=self._scaler.normalize(rollout.baselines))
        return self._scaler.update(rollout, transitions, unseen_share(rollout.experience, self.streams.gamma))

    def shuffle(self, rollout: Rollout, windows: Array) -> Array:
        """Groupmates stay together, so that a minibatch encodes each of them once for all."""
        assert isinstance(rollout, GroupRollout)
        epochs, together = self.hyperparameters.num_epoch, rollout.groups.lineup[windows[:, 0]]
        return shuffled_minibatches(windows, self._schedule.batch_size, epochs, self.rng, together)

    def evaluate_actions(self, rollout: Rollout, minibatch: Minibatch) -> GroupRolloutBatch:
        """Run the policy on a minibatch's steps, and the critic on those and their groupmates."""
        assert isinstance(rollout, GroupRollout)
        policy, critic, experience, filled = self.policy, self.critic, rollout.experience, minibatch.filled
        observations = [minibatch.steps(sensor) for sensor in experience.observations]
        masks, memory = minibatch.steps(experience.masks), minibatch.starts(experience.memory)
        distribution = action_distribution(
            policy, observations, policy.inputs(observations), masks, memory, filled
        )

        mates, members, lineup, own = minibatch.groups(rollout.groups)
        inputs = policy.inputs([mates.steps(sensor) for sensor in experience.observations])
        actions = mates.steps(experience.continuous), mates.steps(experience.discrete)
        seeing, acting = critic.embed(critic.encode(inputs), *actions)
        for_value = critic.value_features(seeing, members).index_select(0, lineup)
        members = members.index_select(0, lineup)
        for_baseline = critic.baseline_features(seeing, acting, members, own)
        if critic.memory is not None:
            for_value = critic.memory.over_windows(for_value, minibatch.starts(rollout.critic_memory), filled)
            for_baseline = critic.memory.over_windows(
                for_baseline, minibatch.starts(rollout.baseline_memory), filled
            )
        values, baselines = critic.estimate(for_value, members), critic.estimate(for_baseline, members)
        batch = rollout_batch(rollout, minibatch, observations, masks, distribution, values)
        return GroupRolloutBatch(
            **vars(batch), baselines=baselines, old_baselines=minibatch.steps(rollout.baselines)
        )

    def loss(self, batch: RolloutBatch, coefficients: Coefficients) -> tuple[Tensor, dict[str, Tensor]]:
        """PPO's loss plus a quarter of the baseline's squared error, and its terms."""
        assert isinstance(batch, GroupRolloutBatch)
        loss, terms = super().loss(batch, coefficients)
        clip = coefficients.epsilon if self.hyperparameters.clips_baseline else None
        baseline = value_loss(batch.baselines, batch.old_baselines, batch.returns, clip)
        return loss + 0.25 * baseline, terms | {BASELINE_LOSS: baseline}

    def rollout_metrics(self, rollout: Rollout, transitions: Array) -> Metrics:
        assert isinstance(rollout, GroupRollout)
        baselines = self.streams.tags("Policy/{} Baseline Estimate", rollout.baselines[transitions])
        return super().rollout_metrics(rollout, transitions) | baselines

    def rollout_state(self) -> State:
        own = {"baseline_memory": self._baseline_memory.state_dict(), "tracker": self._tracker.state_dict()}
        return super().rollout_state() | own

    def load_rollout_state(self, state: State) -> None:
        super().load_rollout_state(state)
        self._baseline_memory.load_state_dict(state["baseline_memory"])
        self._tracker.load_state_dict(state["tracker"])

    def _table_features(self, experience: Experience, groups: Groups) -> tuple[Tensor, Tensor, Tensor]:
        """The value's and the baseline's [N, hidden units] features before memory, and each row's [N, G] members."""
        critic, accelerator = self.critic, self.accelerator
        encoding = encode_table(critic.encode, self.policy, experience, accelerator)
        columns = experience.continuous, experience.discrete, groups.members, groups.lineup
        continuous, discrete, members, lineup = (torch.from_numpy(each).to(self.device) for each in columns)
        rows = torch.arange(len(experience), device=self.device)
        seeing, acting = critic.embed(encoding, continuous, discrete)
        size, each_rows_members = max(_MEMBERS_AT_ONCE // members.shape[1], 1), members[lineup]

        def values(part: slice) -> Tensor:
            return critic.value_features(seeing, members[part])

        def baselines(part: slice) -> Tensor:
            features = accelerator.baseline_features or critic.baseline_features
            return features(seeing, acting, each_rows_members[part], rows[part])

        for_value = in_parts(values, len(members), size, accelerator)[lineup]
        return for_value, in_parts(baselines, len(rows), size, accelerator), each_rows_members
