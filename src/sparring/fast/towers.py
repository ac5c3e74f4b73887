"""PPO's and POCA's gradient steps by *towers*: parts of a network that share no parameter, each with its own loss.

A tower works out its gradient on one piece of a minibatch at a time. Together they restate the algorithm's `loss`.
"""

import math
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from sparring.algorithms.advantages import Rollout
from sparring.algorithms.base import ENTROPY, POLICY_LOSS, VALUE_LOSS, Encode, Metrics
from sparring.algorithms.on_policy import Critic
from sparring.algorithms.poca import BASELINE_LOSS, GroupCritic, GroupRollout
from sparring.algorithms.ppo import PPO, Coefficients
from sparring.experience.groups import GroupBatch
from sparring.fast.attention import pool_sets
from sparring.fast.hardware import TaskPool, ThreadedAccelerator, useful_threads
from sparring.fast.head_kernels import (
    Targets,
    active_count,
    categorical_gradient,
    gaussian_gradient,
    value_gradient,
)
from sparring.fast.layer_kernels import adam, add_rows
from sparring.fast.passes import Backward, Passes, chain
from sparring.fast.perception import Perception
from sparring.nets.body import Body
from sparring.nets.policy import Policy
from sparring.steps import Array

_MOST_PIECES = 8  # a tower. Each has a gradient of its own to be added up.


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
    """A part of the networks that shares no parameter with the others."""

    modules: list[nn.Module]  # whose parameters lie side by side in the flat buffer
    perception: Perception
    piece_size: int  # steps, about as many as keep its work in a core's cache

    def __call__(self, passes: Passes, rollout: Any, piece: Piece, coefficients: Coefficients, /) -> Metrics:
        """Store the piece's share of the gradient, and return its shares of the loss's terms."""


class ActorTower:
    """The policy, with the value heads of a `shared` critic."""

    piece_size = 512

    def __init__(self, policy: Policy, shared: Critic | None = None) -> None:
        self.modules: list[nn.Module] = [policy] if shared is None else [policy, shared]
        self._body, self._heads, self._shared = policy.body, policy.heads, shared
        self.perception = Perception(policy, policy.body)
        self._branches = np.array(policy.heads.branches, np.int64)

    def __call__(self, passes: Passes, rollout: Rollout, piece: Piece, coefficients: Coefficients) -> Metrics:
        targets, table = Targets.of(rollout), rollout.experience
        features, backward = _over_windows(
            passes, self.perception, self._body, table.observations, table.memory, piece
        )
        terms, d_features = self._act(passes, features, targets, piece, coefficients)
        if self._shared is not None:
            terms[VALUE_LOSS], from_values = _fit_values(
                passes, self._shared, features, targets, piece, coefficients
            )
            d_features += from_values
        backward(d_features)
        return terms

    def _act(
        self, passes: Passes, features: Array, targets: Targets, piece: Piece, coefficients: Coefficients
    ) -> tuple[Metrics, Array]:
        outputs, backward = passes.linear(self._heads.output, features)
        d_outputs, nothing = np.empty_like(outputs), np.empty(0, np.float32)
        spread = self._heads.log_std
        log_std, d_log_std = (nothing, nothing) if spread is None else passes.views(spread)
        # The kernels average over the piece: the policy loss over its active components, entropy over its rows.
        weight = active_count(targets, piece.rows) / active_count(targets, piece.whole)
        beta = coefficients.beta * piece.share / weight
        common = targets, piece.rows, coefficients.epsilon, beta, d_outputs
        gaussian = gaussian_gradient(outputs, log_std, *common, d_log_std)
        choices = categorical_gradient(outputs, self._branches, *common)
        d_log_std *= weight
        policy, entropy = gaussian[0] + choices[0], gaussian[1] + choices[1]
        return {POLICY_LOSS: policy * weight, ENTROPY: entropy * piece.share}, backward(d_outputs * weight)


class CriticTower:
    """PPO's critic, if it has a body of its own."""

    piece_size = 512

    def __init__(self, policy: Policy, critic: Critic) -> None:
        assert critic.body is not None
        self.modules: list[nn.Module] = [critic]
        self._body, self._critic, self.perception = critic.body, critic, Perception(policy, critic.body)

    def __call__(self, passes: Passes, rollout: Rollout, piece: Piece, coefficients: Coefficients) -> Metrics:
        columns, memory = rollout.experience.observations, rollout.critic_memory
        features, backward = _over_windows(passes, self.perception, self._body, columns, memory, piece)
        loss, d_features = _fit_values(
            passes, self._critic, features, Targets.of(rollout), piece, coefficients
        )
        backward(d_features)
        return {VALUE_LOSS: loss}


class GroupTower:
    """POCA's critic. The values' rows and the baselines' pass through each layer together, in that order."""

    piece_size = 256

    def __init__(self, policy: Policy, critic: GroupCritic, clips_baseline: bool) -> None:
        self.modules: list[nn.Module] = [critic]
        self._critic, self._branches, self._clips_baseline = critic, policy.spec.branches, clips_baseline
        self.perception = Perception(policy, critic.encoder)

    def __call__(
        self, passes: Passes, rollout: GroupRollout, piece: Piece, coefficients: Coefficients
    ) -> Metrics:
        critic, batch = self._critic, GroupBatch.of(rollout.groups, piece.rows)
        entities, to_encoder = self._embed(passes, rollout, batch.rows)
        members, lineups = batch.members[batch.lineup], len(batch.members)
        mates = (members >= 0) & (members != batch.own[:, None])
        sets = np.concatenate([batch.members, members + mates * len(batch.rows)])
        pooled, to_entities = pool_sets(passes, critic.pool, entities, sets)
        features, to_pooled = passes.stack(critic.stack, pooled)
        features = np.concatenate([features[batch.lineup], features[lineups:]])
        terms, d_features = self._fit_values(passes, rollout, features, members, piece, coefficients)

        d_lineups = np.zeros((lineups, d_features.shape[1]), np.float32)
        add_rows(d_lineups, batch.lineup, d_features, np.arange(len(members)))
        chain(to_encoder, to_entities, to_pooled)(np.concatenate([d_lineups, d_features[len(members) :]]))
        return terms

    def baseline_features(self, bfloat16: bool, *arguments: Tensor) -> Tensor:
        """`GroupCritic.baseline_features`."""
        passes, (seeing, acting, members, own) = (
            Passes(bfloat16=bfloat16),
            (each.numpy() for each in arguments),
        )
        rows, places = np.unique(members[members >= 0], return_inverse=True)
        sets = members.copy()
        sets[members >= 0] = places + (members != own[:, None])[members >= 0] * len(rows)
        pooled, _ = pool_sets(passes, self._critic.pool, np.concatenate([seeing[rows], acting[rows]]), sets)
        return torch.from_numpy(passes.stack(self._critic.stack, pooled)[0])

    def _embed(self, passes: Passes, rollout: Rollout, rows: Array) -> tuple[Array, Backward]:
        """[2U, H] each of the rows as it sees, then each as it sees and acts."""
        critic, table, learned = self._critic, rollout.experience, self.perception.learns
        encoding, to_encoder = self.perception(passes, [sensor[rows] for sensor in table.observations])
        discrete = table.discrete[rows]
        choices = [discrete[:, [at]] == np.arange(size) for at, size in enumerate(self._branches)]
        with_action = np.concatenate([encoding, table.continuous[rows], *choices], axis=1)
        seeing, from_seeing = passes.swish(critic.seeing, encoding, learned)
        acting, from_acting = passes.swish(critic.acting, with_action, learned)

        def backward(gradient: Array) -> None:
            d_encoding, d_with_action = from_seeing(gradient[: len(rows)]), from_acting(gradient[len(rows) :])
            if learned:
                to_encoder(d_encoding + d_with_action[:, : encoding.shape[1]])

        return np.concatenate([seeing, acting]), backward

    def _fit_values(
        self,
        passes: Passes,
        rollout: GroupRollout,
        features: Array,
        members: Array,
        piece: Piece,
        coefficients: Coefficients,
    ) -> tuple[Metrics, Array]:
        """The losses of [2N, hidden units] features before memory, and the gradient at those."""
        critic, targets, count = self._critic, Targets.of(rollout), len(members)
        memories = rollout.critic_memory, rollout.baseline_memory
        start = np.concatenate([memory[piece.first_rows] for memory in memories])
        features, to_features = passes.memory(critic.memory, features, start, np.tile(piece.filled, (2, 1)))
        size = (members >= 0).sum(axis=1, keepdims=True) * 2 / critic.most_members.item() - 1
        features = np.concatenate([features, np.tile(size, (2, 1))], axis=1, dtype=np.float32)
        estimates, backward = passes.linear(critic.heads, features)
        gradient = np.empty_like(estimates)
        value = value_gradient(
            estimates[:count], targets, piece.rows, _value_clip(coefficients), gradient[:count]
        )
        targets = targets._replace(values=rollout.baselines)
        clip = coefficients.epsilon if self._clips_baseline else np.inf
        baseline = value_gradient(estimates[count:], targets, piece.rows, clip, gradient[count:])
        gradient[count:] *= 0.5
        d_features = np.ascontiguousarray(backward(gradient * piece.share)[:, :-1])
        terms = {VALUE_LOSS: value * piece.share, BASELINE_LOSS: baseline * piece.share}
        return terms, to_features(d_features)


def _over_windows(
    passes: Passes, perception: Perception, body: Body, columns: list[Array], memory: Array, piece: Piece
) -> tuple[Array, Backward]:
    """`Body.over_windows`."""
    features, to_start = perception(passes, [sensor[piece.rows] for sensor in columns])
    features, to_features = passes.memory(body.memory, features, memory[piece.first_rows], piece.filled)
    return features, chain(to_start, to_features)


def _fit_values(
    passes: Passes,
    critic: Critic,
    features: Array,
    targets: Targets,
    piece: Piece,
    coefficients: Coefficients,
) -> tuple[float, Array]:
    """The piece's share of the value loss, and the gradient of half of that at the features."""
    values, backward = passes.linear(critic.heads, features)
    gradient = np.empty_like(values)
    loss = value_gradient(values, targets, piece.rows, _value_clip(coefficients), gradient)
    return loss * piece.share, backward(gradient * piece.share)


def _value_clip(coefficients: Coefficients) -> float:
    return coefficients.epsilon if coefficients.clip_values else np.inf


class _Job(NamedTuple):
    tower: Tower
    windows: slice  # of a minibatch
    passes: Passes
    added: slice  # where its gradient is to be added to the optimiser's; empty if it is written there


class Towers(ThreadedAccelerator):
    """`PPO.optimize` on all cores, for PPO and POCA: each tower's pieces of a minibatch are jobs for a few threads.

    The pieces depend on the minibatch's shape alone and are added up in order, so the result does not depend on
    how many cores there are, or on which thread was first.
    """

    def __init__(self, ppo: PPO, bfloat16: bool, threads: int) -> None:
        """A user's module may not bear threads or reordering. With one, a tower takes each minibatch whole, in turn."""
        self._is_users = not ppo.policy.body.is_builtin
        name = "PyTorch's encoders and CPU kernels" if self._is_users else "CPU kernels on several threads"
        name += ", large layers in bfloat16" * bfloat16
        super().__init__(name, 1 if self._is_users else useful_threads(with_pytorch=True))
        self.towers, self._optimizer, self._bfloat16 = _towers_of(ppo), ppo.optimizer, bfloat16
        self._step_threads, self._max_norm = (
            1 if self._is_users else threads,
            ppo.hyperparameters.max_grad_norm,
        )
        (self._critics_perception,) = (
            tower.perception for tower in self.towers if ppo.critic in tower.modules
        )
        if isinstance(groups := self.towers[-1], GroupTower):
            self.baseline_features = partial(groups.baseline_features, bfloat16)

    def encode(self, encode: Encode, policy: Policy, observations: Sequence[Any]) -> Tensor:
        return torch.from_numpy(self._critics_perception.forward(list(observations), self._bfloat16))

    def optimize(self, rollout: Rollout, minibatches: Array, coefficients: Coefficients) -> Metrics:
        jobs = [job for tower in self.towers for job in self._jobs(tower, *minibatches.shape[1:])]
        if not len(minibatches):  # The warm-up, which is there to compile the kernels.
            self._compile(jobs, rollout, coefficients)
        means: Counter[str] = Counter()
        with TaskPool(self._step_threads) as pool:
            for windows in minibatches:
                terms: Counter[str] = Counter()
                for shares in pool.map(partial(_run, rollout, windows, coefficients), jobs):
                    terms.update(shares)
                terms[POLICY_LOSS] = abs(terms[POLICY_LOSS])
                means.update(terms)
                self._step(jobs, coefficients)
        return {name: total / len(minibatches) for name, total in means.items()}

    def _jobs(self, tower: Tower, windows: int, length: int) -> list[_Job]:
        count = min(
            math.ceil(windows * length / tower.piece_size), windows, 1 if self._is_users else _MOST_PIECES
        )
        gradients, jobs = self._optimizer.gradients.numpy(), []
        for index in range(count):
            # Most of a further buffer is never touched, and so takes no memory.
            own = Passes(np.zeros(len(gradients), np.float32) if index else gradients, self._bfloat16)
            part = slice(windows * index // count, windows * (index + 1) // count)
            jobs.append(_Job(tower, part, own, _span(tower) if index else slice(0)))
        return jobs

    def _step(self, jobs: list[_Job], coefficients: Coefficients) -> None:
        """`FlatAdam.descend`, from the jobs' gradients on."""
        optimizer, gradients = self._optimizer, self._optimizer.gradients.numpy()
        with np.errstate(over="ignore", invalid="ignore"):
            for job in jobs:
                gradients[job.added] += job.passes.gradients[job.added]
            square = gradients.dot(gradients)
        if not math.isfinite(square):
            optimizer.count(skipped=1)
            return
        if self._max_norm is not None and square > self._max_norm**2:
            gradients *= self._max_norm / math.sqrt(square)
        optimizer.count(steps=1)
        averages = optimizer.means.numpy(), optimizer.squares.numpy()
        adam(optimizer.values.numpy(), gradients, *averages, optimizer.steps, coefficients.learning_rate)

    def _compile(self, jobs: list[_Job], rollout: Rollout, coefficients: Coefficients) -> None:
        for job in jobs:
            _run(rollout, np.zeros((1, 1), np.int64), coefficients, job)
        values, gradients, means, squares = np.zeros((4, 1), np.float32)
        adam(values, gradients, means, squares, 1, 0.0)


def _towers_of(ppo: PPO) -> list[Tower]:
    policy, critic = ppo.policy, ppo.critic
    if isinstance(critic, GroupCritic):
        return [ActorTower(policy), GroupTower(policy, critic, ppo.hyperparameters.clips_baseline)]
    if critic.body is None:
        return [ActorTower(policy, critic)]
    return [CriticTower(policy, critic), ActorTower(policy)]


def _run(rollout: Rollout, windows: Array, coefficients: Coefficients, job: _Job) -> Metrics:
    piece = Piece.of(windows[job.windows], whole=windows[windows >= 0])
    with np.errstate(over="ignore", invalid="ignore"):  # A gradient that is not finite is found afterwards.
        return job.tower(job.passes, rollout, piece, coefficients)


def _span(tower: Tower) -> slice:
    first, *_, last = (each for module in tower.modules for each in module.parameters() if each.requires_grad)
    return slice(first.storage_offset(), last.storage_offset() + last.numel())
