"""The two seams at which an accelerator can stand in for PyTorch."""

from typing import Protocol

from sparring.experience.samples import Coefficients, Samples
from sparring.experience.table import Decisions
from sparring.steps import Array


class Actor(Protocol):
    """Acts with a policy's current weights."""

    name: str

    def __call__(self, observations: list[Array], masks: Array, memory: Array) -> Decisions:
        """Decide for D agents, given their columns of `Steps` and their [D, M] memories."""


class Descent(Protocol):
    """Takes the gradient steps of one update."""

    name: str

    def __call__(self, samples: Samples, minibatches: Array, coefficients: Coefficients) -> dict[str, float]:
        """Step once for each of the [minibatches, W, L] windows. Returns the mean of each term of the loss."""
