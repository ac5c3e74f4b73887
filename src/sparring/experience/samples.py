"""What an on-policy gradient step reads."""

from typing import NamedTuple, TypeVar

import numpy as np

from sparring.experience.groups import Groups
from sparring.experience.table import Experience
from sparring.spec import BehaviorSpec
from sparring.steps import Array


class Samples(NamedTuple):
    """A table of N rows with its targets. They mean something at transitions only."""

    experience: Experience
    active: Array  # [N, C] float32, 1.0 for the action components that count
    advantage: Array  # [N] standardised
    rewards: Array  # [transitions, S]
    returns: Array  # [N, S]
    values: Array  # [N, S] before the update
    critic_memory: Array  # [N, M] before each row


class GroupSamples(NamedTuple):
    """`Samples`, and what POCA's baseline adds to them."""

    samples: Samples
    groups: Groups
    baselines: Array  # [N, S] before the update
    baseline_memory: Array  # [N, M] before each row


class Coefficients(NamedTuple):
    """The scheduled hyperparameters, as they stand for one update."""

    learning_rate: float
    epsilon: float
    beta: float
    clip_values: bool


def active_components(spec: BehaviorSpec, masks: Array, discrete: Array) -> Array:
    """[N, C] 1.0 for the components that the policy had a say in, given its [N, B] choices.

    A branch with nothing allowed is 0.0, and so is an argument that the chosen function does not take.
    """
    active = np.ones((len(masks), spec.components), np.float32)
    if spec.branches:
        starts = np.cumsum([0, *spec.branches[:-1]])
        active[:, spec.continuous :] = np.logical_or.reduceat(masks, starts, axis=1)
    if spec.arguments:
        takes = np.array([np.isin(range(len(spec.branches)), (0, *taken)) for taken in spec.arguments])
        active[:, spec.continuous :] *= takes[discrete[:, 0]] * active[:, [spec.continuous]]
    return active


EitherSamples = TypeVar("EitherSamples", Samples, GroupSamples)
