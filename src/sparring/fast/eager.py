"""Plain PyTorch: it runs any network on any device, and it is what the accelerators are tested against."""

from collections.abc import Callable
from typing import Generic

import torch
from torch import Tensor

from sparring.experience.samples import Coefficients
from sparring.experience.table import Decisions
from sparring.experience.windows import Minibatch
from sparring.fast.protocols import SamplesT_contra
from sparring.nets.flat import FlatAdam
from sparring.nets.policy import Policy
from sparring.steps import Actions, Array

# Returns the loss to minimise, and its terms by name.
Loss = Callable[[SamplesT_contra, Minibatch, Coefficients], tuple[Tensor, dict[str, Tensor]]]


def reported(terms: dict[str, Tensor]) -> dict[str, Tensor]:
    """A loss's terms as they are averaged over steps. As in ML-Agents, the policy's counts by its size."""
    return {name: (term.abs() if name == "policy" else term).detach() for name, term in terms.items()}


class EagerActor:
    """An `Actor` that calls the policy."""

    def __init__(self, policy: Policy, deterministic: bool) -> None:
        self._policy = policy
        self._deterministic = deterministic
        self._device = next(policy.parameters()).device
        self.name = f"PyTorch on {self._device}"

    @torch.inference_mode()
    def __call__(self, observations: list[Array], masks: Array, memory: Array) -> Decisions:
        *sensors, allowed, before = (
            torch.asarray(column, device=self._device, copy=None if column.flags.writeable else True)
            for column in (*observations, masks, memory)
        )
        distribution, after = self._policy(sensors, allowed, before)
        continuous, discrete = distribution.choose(self._deterministic)
        log_prob = distribution.log_prob(continuous, discrete)
        actions = Actions(distribution.for_game(continuous).numpy(force=True), discrete.numpy(force=True))
        return Decisions(actions, *(part.numpy(force=True) for part in (continuous, log_prob, after)))


class EagerDescent(Generic[SamplesT_contra]):
    """A `Descent` that differentiates the learner's own loss."""

    def __init__(self, loss: Loss[SamplesT_contra], optimizer: FlatAdam) -> None:
        self._loss = loss
        self._optimizer = optimizer
        self.name = f"PyTorch on {optimizer.values.device}"

    def __call__(
        self, samples: SamplesT_contra, minibatches: Array, coefficients: Coefficients
    ) -> dict[str, float]:
        means: dict[str, Tensor] = {}
        for windows in minibatches:
            loss, terms = self._loss(samples, Minibatch(windows, self._optimizer.values.device), coefficients)
            self._optimizer.descend(loss, coefficients.learning_rate)
            means = {
                name: means.get(name, 0) + term / len(minibatches) for name, term in reported(terms).items()
            }
        return {name: mean.item() for name, mean in means.items()}
