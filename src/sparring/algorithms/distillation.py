"""Fitting a student to a teacher's distributions. `N` counts rows, `A` continuous actions and `K` all choices."""

from typing import NamedTuple

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from sparring.algorithms.imitation import Imitator
from sparring.experience.table import Experience
from sparring.experience.windows import Minibatch
from sparring.nets.policy import Policy
from sparring.ops.distributions import ActionDistribution
from sparring.steps import Array


class Labels(NamedTuple):
    """What a teacher would do at N rows."""

    values: Array  # [N, A] its most likely, in the game's scale
    spreads: Array  # [N, A] about how far its samples scatter there
    probabilities: Array  # [N, K]


def distillation_loss(distribution: ActionDistribution, values: Tensor, probabilities: Tensor) -> Tensor:
    """Mean squared error of the most likely values, plus each branch's mean cross-entropy from the teacher's."""
    gaussian, branches = distribution
    loss, first = values.new_zeros(()), 0
    if gaussian is not None:
        own = gaussian.in_game_scale(gaussian.mean)
        # The game clips, so it costs nothing to overshoot a bound at which the teacher is.
        loss = loss + (own + (own.clamp(-1, 1) - own).detach() - values).square().mean()
    for branch in branches:
        size = branch.logits.shape[1]
        loss = loss + F.cross_entropy(branch.logits, probabilities[:, first : first + size]) / len(branches)
        first += size
    return loss


class Distiller(Imitator):
    """An `Imitator` of labels, on a table that grows."""

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy, Experience.blank(policy.spec, policy.memory_size, 0))
        sizes = policy.spec.continuous, policy.spec.continuous, sum(policy.spec.branches)
        self.labels = Labels(*(np.zeros((0, size), np.float32) for size in sizes))

    def extend(self, table: Experience, new: Labels) -> None:
        """Go on with a longer table, given the labels of its new rows."""
        self.table, self._traces = table, None
        self.labels = Labels(*map(np.concatenate, zip(self.labels, new, strict=True)))

    def loss(self, batch: Minibatch, memory: Array) -> Tensor:
        values, _, probabilities = self.labels
        return distillation_loss(
            self.distribution(batch, memory), batch.steps(values), batch.steps(probabilities)
        )
