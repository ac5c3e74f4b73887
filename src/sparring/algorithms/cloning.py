"""Behavioral cloning: supervised steps towards demonstrated actions. `N` counts rows and `B` branches."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from sparring.algorithms.protocol import Learner, Metrics
from sparring.algorithms.valuation import over_rows
from sparring.config.behavior import BehaviorSettings
from sparring.demos.load import configured_demonstrations
from sparring.experience.table import Experience, Table
from sparring.experience.windows import Minibatch, cut_windows, shuffled_minibatches
from sparring.nets.flat import FlatAdam
from sparring.nets.policy import Policy
from sparring.ops.distributions import ActionDistribution
from sparring.ops.losses import cloning_loss
from sparring.ops.schedules import LEARNING_RATE_FLOOR, scheduled
from sparring.steps import Array

LOSS = "Losses/Pretraining Loss"
_DEFAULT_EPOCHS = 3


class Imitator:
    """Fits a policy to a table of demonstrations, whose actions are in the game's scale."""

    NOT_CAPTURED = ("table",)

    def __init__(self, policy: Policy, table: Experience, optimizer: FlatAdam) -> None:
        self.policy, self.table, self.optimizer = policy, table, optimizer
        self._device = optimizer.values.device

    def fit(self, minibatches: Array, learning_rate: float) -> float:
        """Step once for each of the [minibatches, W, L] windows. Returns the mean loss."""
        memory, total = self.memories(), 0.0
        for windows in minibatches:
            batch = Minibatch(windows, self._device)
            loss = cloning_loss(self.distribution(batch, memory), *self.actions(batch))
            self.optimizer.descend(loss, learning_rate)
            total += loss.item()
        return total / len(minibatches)

    @torch.no_grad()
    def memories(self) -> Array:
        """[N, M] what the policy would remember before each row, had it watched the episode from its start."""
        body, table = self.policy.body, self.table
        if body.memory is None:
            return table.memory
        features = over_rows(body.perceive, self.policy, table.observations)
        successor, first = (
            torch.from_numpy(rows).to(self._device) for rows in (table.successor, table.first_rows())
        )
        blank = features.new_zeros(len(first), body.memory_size)
        return body.memory.along_chains(features, successor, first, blank)[1].numpy(force=True)

    def distribution(self, batch: Minibatch, memory: Array) -> ActionDistribution:
        inputs = self.policy.inputs([batch.steps(sensor) for sensor in self.table.observations])
        return self.policy.over_windows(
            inputs, batch.steps(self.table.masks), batch.starts(memory), batch.filled
        )

    def actions(self, batch: Minibatch) -> tuple[Tensor, Tensor]:
        """The demonstrated [N, A] values, as far as a policy can reach them, and [N, B] choices."""
        return batch.steps(self.table.continuous).clamp(-1, 1), batch.steps(self.table.discrete)


class Cloning:
    """A `Learner` that follows each update of another with passes over demonstrations."""

    NOT_CAPTURED = ("_windows",)  # The recordings may have changed by the next start.

    def __init__(self, learner: Learner, settings: BehaviorSettings, rng: np.random.Generator) -> None:
        assert settings.behavioral_cloning is not None
        self._learner, self._settings, self._rng = learner, settings.behavioral_cloning, rng
        self.policy, self.replay = learner.policy, learner.replay
        self.method = f"{learner.method}, and by cloning"
        own, hyper = self._settings, settings.hyperparameters
        table = configured_demonstrations(own, self.policy.spec)
        self._imitator = Imitator(self.policy, table, FlatAdam(self.policy, shared=True))
        self.optimizers = [*learner.optimizers, self._imitator.optimizer]
        self._windows = cut_windows(table.successor, settings.network_settings.window)
        self._batch_size = own.batch_size or hyper.batch_size
        self._learning_rate = hyper.learning_rate * own.strength

    @property
    def updates(self) -> int:
        return self._learner.updates

    def ready(self, table: Table) -> bool:
        return self._learner.ready(table)

    def learn(self, experience: Experience, step: int) -> Metrics:
        before, steps = self.updates, self._settings.steps
        metrics = self._learner.learn(experience, step)
        if self.updates == before or 0 < steps <= step:
            return metrics
        rate = scheduled("linear", self._learning_rate, LEARNING_RATE_FLOOR, step / steps if steps else 0)
        passes = (self._settings.num_epoch or _DEFAULT_EPOCHS) * (self.updates - before)
        return metrics | {
            LOSS: self._imitator.fit(np.concatenate([self._one_pass() for _ in range(passes)]), rate)
        }

    def state_dict(self) -> dict[str, Any]:
        return self._learner.state_dict() | {"cloning": self._imitator.optimizer.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._learner.load_state_dict(state)
        self._imitator.optimizer.load_state_dict(state["cloning"])

    def _one_pass(self) -> Array:
        most = self._settings.samples_per_update // self._batch_size
        return shuffled_minibatches(self._windows, self._batch_size, 1, self._rng)[: most or None]
