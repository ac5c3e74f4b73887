"""Behavioral cloning: supervised steps towards demonstrated actions, beside an algorithm's updates or alone.

`N` counts rows, `A` continuous actions and `B` branches. A minibatch is `W` windows of `L` consecutive steps.
"""

import copy
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sparring.algorithms.advantages import encode_table
from sparring.algorithms.base import Accelerator, Metrics, action_distribution
from sparring.algorithms.hyperparameters import LEARNING_RATE_FLOOR, scheduled
from sparring.config.behavior import BehaviorSettings
from sparring.demos.load import configured_demonstrations
from sparring.errors import ConfigError
from sparring.experience.table import Experience
from sparring.experience.windows import Minibatch, cut_windows, shuffled_minibatches
from sparring.nets.flat import FlatAdam
from sparring.nets.inputs import rows_at_once
from sparring.nets.policy import Policy
from sparring.nets.traces import Traces
from sparring.ops.distributions import ActionDistribution
from sparring.steps import Array

LOSS = "Losses/Pretraining Loss"
_DEFAULT_EPOCHS = 3
_DEFAULT_BATCH_SIZE, _DEFAULT_LEARNING_RATE = 128, 3e-4  # for an algorithm that has no such hyperparameters
_HELD_OUT_SHARE = 0.2
_STEPS_A_ROUND = 50  # gradient steps, rounded up to whole passes
# Of the held-out error. Sampling as widely as the demonstrator scatters would add that noise to our own faults.
_SPREAD_SHARE = 0.5
_PATIENCE = 20  # rounds without progress
_PROGRESS = 1e-4  # the least fall of the held-out loss that counts as any


def cloning_loss(distribution: ActionDistribution, continuous: Tensor, discrete: Tensor) -> Tensor:
    """Mean squared error of a *sampled* action, which also narrows the spread, plus mean cross-entropy.

    Args:
        distribution: the policy's at N rows.
        continuous: [N, A] demonstrated, in the game's scale.
        discrete: [N, B] demonstrated.
    """
    gaussian, branches = distribution
    loss = continuous.new_zeros(())
    if gaussian is not None:
        loss = loss + (gaussian.in_game_scale(gaussian.sample()) - continuous).square().mean()
    for index, branch in enumerate(branches):
        loss = loss - branch.log_prob(discrete[:, index : index + 1]).mean() / len(branches)
    return loss


class Imitator:
    """Fits a policy to a table of demonstrations, whose actions are in the game's scale."""

    def __init__(self, policy: Policy, table: Experience) -> None:
        self.policy, self.table, self.optimizer = policy, table, FlatAdam(policy)
        self._device = self.optimizer.values.device
        self._traces: Array | None = None  # They do not depend on the weights, so once is enough.

    def fit(self, minibatches: Array, learning_rate: float) -> float:
        """Step once for each of the [minibatches, W, L] windows. Returns the mean loss."""
        memory, total = self.memories(), 0.0
        for windows in minibatches:
            loss = self.loss(Minibatch(windows, self._device), memory)
            self.optimizer.descend(loss, learning_rate)
            total += loss.item()
        return total / len(minibatches)

    def loss(self, batch: Minibatch, memory: Array) -> Tensor:
        return cloning_loss(self.distribution(batch, memory), *self.actions(batch))

    def fit_normalizers(self, rows: Array) -> None:
        """Take some rows of the table into the policy's running statistics."""
        policy, observations = self.policy, self.table.observations
        policy.inputs.observe(observations, rows)
        if isinstance(traces := policy.body.memory, Traces):
            values = policy.body.perceive(
                [torch.from_numpy(each[rows]).to(self._device) for each in observations]
            )
            traces.observe(values, torch.from_numpy(self.memories()[rows]).to(self._device))

    @torch.no_grad()
    def memories(self) -> Array:
        """[N, M] what the policy would remember before each row, had it watched the episode from its start."""
        body, table = self.policy.body, self.table
        if body.memory is None:
            return table.memory
        if self._traces is not None:
            return self._traces
        features = encode_table(body.perceive, self.policy, table, Accelerator())
        successor, first = (
            torch.from_numpy(rows).to(self._device) for rows in (table.successor, table.first_rows())
        )
        blank = features.new_zeros(len(first), body.memory_size)
        memories = body.memory.along_chains(features, successor, first, blank)[1].numpy(force=True)
        self._traces = memories if isinstance(body.memory, Traces) else None
        return memories

    def distribution(self, batch: Minibatch, memory: Array) -> ActionDistribution:
        """The policy's at a minibatch's steps, given the table's `memories`."""
        observations = [batch.steps(sensor) for sensor in self.table.observations]
        inputs, masks = self.policy.inputs(observations), batch.steps(self.table.masks)
        return action_distribution(
            self.policy, observations, inputs, masks, batch.starts(memory), batch.filled
        )

    def actions(self, batch: Minibatch) -> tuple[Tensor, Tensor]:
        """The demonstrated [N, A] values, as far as a policy can reach them, and [N, B] choices."""
        return batch.steps(self.table.continuous).clamp(-1, 1), batch.steps(self.table.discrete)


class Cloning:
    """The `behavioral_cloning` section: passes over demonstrations after each update of an algorithm."""

    def __init__(self, policy: Policy, settings: BehaviorSettings, rng: np.random.Generator) -> None:
        assert settings.behavioral_cloning is not None
        self._settings, self._rng = settings.behavioral_cloning, rng
        table = configured_demonstrations(self._settings, policy.spec)
        self._imitator, self._single_steps = Imitator(policy, table), settings.traits.clones_once
        self.optimizer = self._imitator.optimizer
        self._windows = cut_windows(table.successor, window_length(policy, settings))
        self._batch_size, learning_rate = _batch_size_and_rate(settings)
        self._learning_rate = learning_rate * self._settings.strength

    def follow(self, updates: int, step: int) -> Metrics:
        """Make the passes that so many of the algorithm's updates have earned, unless cloning has faded out."""
        steps = self._settings.steps
        if not updates or 0 < steps <= step:
            return {}
        rate = scheduled("linear", self._learning_rate, LEARNING_RATE_FLOOR, step / steps if steps else 0)
        if self._single_steps:
            passes = [self._one_pass()[:1] for _ in range(updates)]
        else:
            passes = [
                self._one_pass() for _ in range((self._settings.num_epoch or _DEFAULT_EPOCHS) * updates)
            ]
        return {LOSS: self._imitator.fit(np.concatenate(passes), rate)}

    def _one_pass(self) -> Array:
        most = self._settings.samples_per_update // self._batch_size
        return shuffled_minibatches(self._windows, self._batch_size, 1, self._rng)[: most or None]


def window_length(policy: Policy, settings: BehaviorSettings) -> int:
    """No gradient flows through traces, and steps that are drawn one by one are less alike."""
    return 1 if isinstance(policy.body.memory, Traces) else settings.network_settings.window


def _batch_size_and_rate(settings: BehaviorSettings) -> tuple[int, float]:
    """The algorithm's, unless `behavioral_cloning` has a batch size of its own."""
    hyper, cloning = settings.hyperparameters, settings.behavioral_cloning
    size = (cloning.batch_size if cloning else None) or getattr(hyper, "batch_size", _DEFAULT_BATCH_SIZE)
    return size, getattr(hyper, "learning_rate", _DEFAULT_LEARNING_RATE)


class Split(NamedTuple):
    """[W, L] windows of the demonstrations, each in one of the two."""

    training: Array
    held_out: Array
    description: str  # of what is held out


@dataclass(frozen=True)
class Errors:
    """How far the policy's most likely actions are from demonstrated ones. None where there is no such action."""

    loss: float  # squared error plus cross-entropy
    action_error: float | None  # root mean square, in the game's scale
    accuracy: float | None  # share of the discrete choices that match


def split_demonstrations(table: Experience, length: int, rng: np.random.Generator) -> Split:
    """Hold out a fifth of the episodes: neighbouring steps are too alike to test each other."""
    windows = cut_windows(table.successor, length)
    episodes, episode = np.unique(table.agent[windows[:, 0]], return_inverse=True)
    if len(episodes) > 1:
        count = math.ceil(_HELD_OUT_SHARE * len(episodes))
        held = rng.permutation(len(episodes))[episode] < count
        description = f"{count} of {len(episodes)} episodes"
    elif len(windows) > 1:
        held = np.arange(len(windows)) >= int((1 - _HELD_OUT_SHARE) * len(windows))
        description = "the end of the only episode"
    else:
        raise ConfigError(
            f"The demonstrations hold one episode of {len(table.transitions())} steps, which leaves nothing to "
            "test on. Record more."
        )
    return Split(windows[~held], windows[held], description)


class Imitation:
    """Learns from demonstrations alone. It trains in rounds, and keeps the weights that did best when held out."""

    def __init__(
        self, policy: Policy, table: Experience, settings: BehaviorSettings, rng: np.random.Generator
    ) -> None:
        self.policy, self._rng = policy, rng
        self._batch_size, self._learning_rate = _batch_size_and_rate(settings)
        # The same whatever the run's seed, or a resumed run would be tested on what it has trained on.
        self.split = split_demonstrations(table, window_length(policy, settings), np.random.default_rng(0))
        self._imitator = Imitator(policy, table)
        self._best: tuple[Errors, dict[str, Any]] | None = None
        self._idle_rounds = 0

    @property
    def stalled(self) -> bool:
        return self._idle_rounds >= _PATIENCE

    def begin(self) -> None:
        """Fit the normalisers and measure the starting weights. Call this once any earlier ones are loaded."""
        rows = self.split.training[self.split.training >= 0]
        self._imitator.fit_normalizers(rows)
        self._best = self.errors(), copy.deepcopy(self.policy.state_dict())

    def train_round(self) -> tuple[int, float, Errors]:
        """Returns how many steps it trained on, their mean loss, and the held-out errors afterwards."""
        assert self._best is not None
        windows = self.split.training
        passes = math.ceil(_STEPS_A_ROUND / max(windows.size // self._batch_size, 1))
        minibatches = shuffled_minibatches(windows, self._batch_size, passes, self._rng)
        loss, errors = self._imitator.fit(minibatches, self._learning_rate), self.errors()
        if not math.isfinite(loss):
            raise ConfigError("The loss became NaN or infinite. Lower learning_rate, or set normalize: true.")
        self._idle_rounds += 1
        if errors.loss < self._best[0].loss - _PROGRESS:
            self._best, self._idle_rounds = (errors, copy.deepcopy(self.policy.state_dict())), 0
        return int(np.count_nonzero(minibatches >= 0)), loss, errors

    def keep_best(self) -> Errors:
        """Go back to the best weights, and return their errors."""
        assert self._best is not None
        errors, weights = self._best
        self.policy.load_state_dict(weights)
        if errors.action_error is not None:
            self.policy.heads.set_spread(_SPREAD_SHARE * errors.action_error)
        return errors

    @torch.no_grad()
    def errors(self) -> Errors:
        """The policy's errors on the held-out demonstrations."""
        imitator, windows, spec = self._imitator, self.split.held_out, self.policy.spec
        memory, totals = imitator.memories(), torch.zeros(3)
        each = max(rows_at_once(imitator.table.observations) // windows.shape[1], 1)
        for chunk in np.split(windows, range(each, len(windows), each)):
            batch = Minibatch(chunk, imitator.optimizer.values.device)
            distribution = imitator.distribution(batch, memory)
            continuous, discrete = imitator.actions(batch)
            values, choices = distribution.choose(deterministic=True)
            squared = (distribution.for_game(values) - continuous).square().sum()
            log_loss = -distribution.log_prob(values, discrete)[:, spec.continuous :].sum()
            totals += torch.stack([squared, log_loss, (choices == discrete).sum()]).cpu()
        sizes = torch.tensor([spec.continuous, len(spec.branches), len(spec.branches)]).clamp(min=1)
        mean_square, cross_entropy, accuracy = (totals / sizes / int((windows >= 0).sum())).tolist()
        return Errors(
            mean_square + cross_entropy,
            math.sqrt(mean_square) if spec.continuous else None,
            accuracy if spec.branches else None,
        )

    def blind_errors(self) -> tuple[float | None, float | None]:
        """The action error and accuracy of always giving the training part's mean and commonest choices."""
        table, spec = self._imitator.table, self.policy.spec
        training, held = (windows[windows >= 0] for windows in self.split[:2])
        values = table.continuous.clip(-1, 1)
        commonest = [np.bincount(branch).argmax() for branch in table.discrete[training].T]
        return (
            float(np.sqrt(np.mean((values[held] - values[training].mean(axis=0)) ** 2)))
            if spec.continuous
            else None,
            float(np.mean(table.discrete[held] == commonest)) if spec.branches else None,
        )
