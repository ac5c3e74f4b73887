"""The actor and the critics as *towers*: parts of a network that share no parameter, each with its own loss.

A tower works out its gradient on one piece of a minibatch at a time. They restate the learners' `loss`.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np
from torch import nn

from sparring.experience.groups import Company
from sparring.experience.samples import Coefficients, GroupSamples, Samples
from sparring.fast.attention import pool_sets
from sparring.fast.elementwise import add_rows
from sparring.fast.head_kernels import (
    Targets,
    active_count,
    categorical_gradient,
    gaussian_gradient,
    value_gradient,
)
from sparring.fast.passes import Back, Encoding, Passes, chain
from sparring.fast.plain import PlainInputs, is_dense, reads_vectors
from sparring.fast.sensors import TensorInputs
from sparring.nets.actor_critic import Critic
from sparring.nets.body import Body
from sparring.nets.group_critic import GroupCritic
from sparring.nets.policy import Policy
from sparring.steps import Array

Terms = dict[str, float]


class Piece(NamedTuple):
    """Some of a minibatch's windows, with N real steps."""

    rows: Array  # [N] window after window
    first_rows: Array  # [W]
    filled: Array  # [W, L]
    whole: Array  # the rows of the whole minibatch, which its losses are averaged over

    @classmethod
    def of(cls, windows: Array, whole: Array) -> "Piece":
        filled = windows >= 0
        return cls(windows[filled], windows[:, 0], filled, whole)

    @property
    def share(self) -> float:
        return len(self.rows) / len(self.whole)


class Tower(Protocol):
    modules: list[nn.Module]  # whose parameters lie side by side in the flat buffer
    piece_size: int  # steps, about as many as keep its work in a core's cache

    def __call__(self, passes: Passes, samples: Any, piece: Piece, rates: Coefficients, /) -> Terms:
        """Store the piece's share of the gradient, and return its shares of the loss's terms."""


class ActorTower:
    """The policy, with the value heads of a `shared` critic."""

    piece_size = 512

    def __init__(self, policy: Policy, shared: Critic | None = None) -> None:
        self.modules: list[nn.Module] = [policy] if shared is None else [policy, shared]
        self._body, self._heads, self._shared = _BodyPass(policy, policy.body), policy.heads, shared
        self._branches = np.array(policy.heads.branches, np.int64)

    def __call__(
        self, passes: Passes, found: Samples | GroupSamples, piece: Piece, rates: Coefficients
    ) -> Terms:
        samples = found.samples if isinstance(found, GroupSamples) else found
        targets, table = Targets.of(samples), samples.experience
        features, back = self._body(passes, table.observations, table.memory, piece)
        terms, d_features = self._act(passes, features, targets, piece, rates)
        if self._shared is not None:
            terms["value"], from_values = _judge(passes, self._shared, features, targets, piece, rates)
            d_features += from_values
        back(d_features)
        return terms

    def _act(
        self, passes: Passes, features: Array, targets: Targets, piece: Piece, rates: Coefficients
    ) -> tuple[Terms, Array]:
        outputs, back = passes.linear(self._heads.output, features)
        d_outputs, nothing = np.empty_like(outputs), np.empty(0, np.float32)
        spread = self._heads.log_std
        log_std, d_log_std = (nothing, nothing) if spread is None else passes.views(spread)
        # The kernels average over the piece: the policy loss over its active components, entropy over its rows.
        weight = active_count(targets, piece.rows) / active_count(targets, piece.whole)
        common = targets, piece.rows, rates.epsilon, rates.beta * piece.share / weight, d_outputs
        gaussian = gaussian_gradient(outputs, log_std, *common, d_log_std)
        choices = categorical_gradient(outputs, self._branches, *common)
        d_log_std *= weight
        policy, entropy = gaussian[0] + choices[0], gaussian[1] + choices[1]
        return {"policy": policy * weight, "entropy": entropy * piece.share}, back(d_outputs * weight)


class CriticTower:
    """PPO's critic, if it has a body of its own."""

    piece_size = 512

    def __init__(self, policy: Policy, critic: Critic) -> None:
        assert critic.body is not None
        self.modules: list[nn.Module] = [critic]
        self._body, self._critic = _BodyPass(policy, critic.body), critic

    def __call__(self, passes: Passes, samples: Samples, piece: Piece, rates: Coefficients) -> Terms:
        features, back = self._body(passes, samples.experience.observations, samples.critic_memory, piece)
        loss, d_features = _judge(passes, self._critic, features, Targets.of(samples), piece, rates)
        back(d_features)
        return {"value": loss}


class GroupTower:
    """POCA's critic. The values' rows and the baselines' pass through each layer together, in that order."""

    piece_size = 256

    def __init__(self, policy: Policy, critic: GroupCritic, clips_baseline: bool = True) -> None:
        self.modules: list[nn.Module] = [critic]
        self._critic, self._branches, self._clips_baseline = critic, policy.spec.branches, clips_baseline
        self._plain = PlainInputs(policy) if reads_vectors(critic.encoder) else None
        self._encoding = Encoding(TensorInputs(policy), critic.encode, list(critic.encoder.parameters()))

    def __call__(self, passes: Passes, found: GroupSamples, piece: Piece, rates: Coefficients) -> Terms:
        critic, company = self._critic, Company.of(found.groups, piece.rows)
        entities, to_encoder = self._embed(passes, found.samples, company.rows)
        members, moments = company.members[company.moment], len(company.members)
        mates = (members >= 0) & (members != company.own[:, None])
        sets = np.concatenate([company.members, members + mates * len(company.rows)])
        pooled, to_entities = pool_sets(passes, critic.pool, entities, sets)
        features, to_pooled = passes.stack(critic.stack, pooled)
        features = np.concatenate([features[company.moment], features[moments:]])
        terms, d_features = self._judge(passes, found, features, members, piece, rates)

        d_moments = np.zeros((moments, d_features.shape[1]), np.float32)
        add_rows(d_moments, company.moment, d_features, np.arange(len(members)))
        chain(to_encoder, to_entities, to_pooled)(np.concatenate([d_moments, d_features[len(members) :]]))
        return terms

    def _embed(self, passes: Passes, samples: Samples, rows: Array) -> tuple[Array, Back]:
        """[2U, H] each of the rows as it sees, then each as it sees and acts."""
        critic, table, learned = self._critic, samples.experience, self._plain is None
        if self._plain is not None:
            encoding, to_encoder = self._plain([sensor[rows] for sensor in table.observations]), chain()
        else:
            encoding, to_encoder = passes.encoder(self._encoding, table.observations, rows)
        discrete = table.discrete[rows]
        choices = [discrete[:, [at]] == np.arange(size) for at, size in enumerate(self._branches)]
        with_action = np.concatenate([encoding, table.continuous[rows], *choices], axis=1)
        seeing, from_seeing = passes.swish(critic.seeing, encoding, learned)
        acting, from_acting = passes.swish(critic.acting, with_action, learned)

        def back(gradient: Array) -> None:
            d_encoding, d_with_action = from_seeing(gradient[: len(rows)]), from_acting(gradient[len(rows) :])
            if learned:
                to_encoder(d_encoding + d_with_action[:, : encoding.shape[1]])

        return np.concatenate([seeing, acting]), back

    def _judge(
        self,
        passes: Passes,
        found: GroupSamples,
        features: Array,
        members: Array,
        piece: Piece,
        rates: Coefficients,
    ) -> tuple[Terms, Array]:
        """The losses of [2N, hidden units] features before memory, and the gradient at those."""
        critic, targets, count = self._critic, Targets.of(found.samples), len(members)
        memories = found.samples.critic_memory, found.baseline_memory
        start = np.concatenate([memory[piece.first_rows] for memory in memories])
        features, to_features = passes.memory(critic.memory, features, start, np.tile(piece.filled, (2, 1)))
        size = (members >= 0).sum(axis=1, keepdims=True) * 2 / critic.most_members.item() - 1
        features = np.concatenate([features, np.tile(size, (2, 1))], axis=1, dtype=np.float32)
        estimates, back = passes.linear(critic.heads, features)
        gradient = np.empty_like(estimates)
        value = value_gradient(estimates[:count], targets, piece.rows, _value_clip(rates), gradient[:count])
        targets = targets._replace(values=found.baselines)
        clip = rates.epsilon if self._clips_baseline else np.inf
        baseline = value_gradient(estimates[count:], targets, piece.rows, clip, gradient[count:])
        gradient[count:] *= 0.5
        d_features = np.ascontiguousarray(back(gradient * piece.share)[:, :-1])
        return {"value": value * piece.share, "baseline": baseline * piece.share}, to_features(d_features)


class _BodyPass:
    """`Body.over_windows`. What comes before the memory is left to PyTorch, unless it is a plain stack."""

    def __init__(self, policy: Policy, body: Body) -> None:
        self._body = body
        self._plain = PlainInputs(policy) if is_dense(body) else None
        parts = [part for part in (body.encoder, body.stack, body.hyper) if part is not None]
        parameters = [parameter for part in parts for parameter in part.parameters()]
        self._encoding = Encoding(TensorInputs(policy), body.perceive, parameters)

    def __call__(
        self, passes: Passes, columns: list[Array], memory: Array, piece: Piece
    ) -> tuple[Array, Back]:
        body = self._body
        if self._plain is not None:
            inputs = self._plain([sensor[piece.rows] for sensor in columns])
            features, to_start = passes.stack(body.stack, inputs, to_inputs=False)
        else:
            features, to_start = passes.encoder(self._encoding, columns, piece.rows)
        features, to_features = passes.memory(body.memory, features, memory[piece.first_rows], piece.filled)
        return features, chain(to_start, to_features)


def _judge(
    passes: Passes, critic: Critic, features: Array, targets: Targets, piece: Piece, rates: Coefficients
) -> tuple[float, Array]:
    """The piece's share of the value loss, and the gradient of half of that at the features."""
    values, back = passes.linear(critic.heads, features)
    gradient = np.empty_like(values)
    loss = value_gradient(values, targets, piece.rows, _value_clip(rates), gradient)
    return loss * piece.share, back(gradient * piece.share)


def _value_clip(rates: Coefficients) -> float:
    return rates.epsilon if rates.clip_values else np.inf
