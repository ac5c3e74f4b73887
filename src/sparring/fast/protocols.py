"""The two seams at which an accelerator can stand in for PyTorch."""

from collections.abc import Iterable
from typing import Protocol, TypeVar

from sparring.experience.replay import Replayed
from sparring.experience.samples import Coefficients
from sparring.experience.table import Decisions
from sparring.steps import Array

# What a learner has worked out about a table, such as `Samples`.
SamplesT_contra = TypeVar("SamplesT_contra", contravariant=True)


class Actor(Protocol):
    """Acts with a policy's current weights."""

    name: str

    def __call__(self, observations: list[Array], masks: Array, memory: Array) -> Decisions:
        """Decide for D agents, given their columns of `Steps` and their [D, M] memories."""


class Descent(Protocol[SamplesT_contra]):
    """Takes the gradient steps of one update."""

    name: str

    def __call__(
        self, samples: SamplesT_contra, minibatches: Array, coefficients: Coefficients
    ) -> dict[str, float]:
        """Step once for each of the [minibatches, W, L] windows. Returns the mean of each term of the loss."""


class SoftDescent(Protocol):
    """Takes SAC's gradient steps."""

    name: str

    def __call__(self, draws: Iterable[Replayed], learning_rate: float) -> list[float]:
        """Step every network once for each draw. Returns the sums of the figures that `ops/soft.py` lists."""
