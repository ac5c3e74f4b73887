"""Running scales for a critic's targets and for the advantages. `S` counts reward streams."""

from typing import Any

import numpy as np
import torch

from sparring.config.hyperparameters import OnPolicyHyperparameters
from sparring.experience.samples import Samples
from sparring.steps import Array

_NEWEST_SHARE = 0.1  # of the returns' moments, once ten updates have been made
# In a solved game the returns are all alike, and one failure would be hundreds of their own deviations.
_MEAN_SHARE, _LEAST_DEVIATION = 0.3, 0.01
_SPREAD_KEPT = 0.97  # from one update to the next


class Scales:
    """Does nothing unless `normalize_values` or `steady_advantages` is set.

    With the first, the critic works in standard units, so its pace does not depend on the size of the rewards.
    Its weights are not corrected when the units move: its estimates then follow growing returns for free.

    With the second, advantages are divided by the widest spread of recent updates and not by their own. Once a
    game is solved they are mostly noise, and standardising would blow that up until it undoes the policy.
    """

    def __init__(self, hyper: OnPolicyHyperparameters, streams: int) -> None:
        self._values, self._advantages = hyper.normalize_values, hyper.steady_advantages
        self._mean, self._square = np.zeros(streams), np.ones(streams)
        self._updates, self._spread = 0, 0.0

    def as_returns(self, estimates: Array) -> Array:
        """[N, S] the critic's outputs in the game's units."""
        return (estimates * self._deviation + self._mean).astype(np.float32) if self._values else estimates

    def as_estimates(self, returns: Array) -> Array:
        """The inverse of `as_returns`."""
        return ((returns - self._mean) / self._deviation).astype(np.float32) if self._values else returns

    def applied(self, samples: Samples, transitions: Array) -> Samples:
        """Move the scales on, and give the samples as the gradient steps are to see them."""
        returns = samples.returns[transitions].astype(np.float64)
        if not (self._values or self._advantages) or not np.isfinite(returns).all():
            return samples
        self._updates += 1
        share = max(1 / self._updates, _NEWEST_SHARE)
        self._mean += share * (returns.mean(axis=0) - self._mean)
        self._square += share * ((returns**2).mean(axis=0) - self._square)
        spread = float((returns - samples.values[transitions]).mean(axis=1).std())
        self._spread = max(spread, _SPREAD_KEPT * self._spread)
        damping = spread / self._spread if self._advantages and spread else 1.0
        return samples._replace(
            advantage=samples.advantage * np.float32(damping),
            returns=self.as_estimates(samples.returns),
            values=self.as_estimates(samples.values),
        )

    def state_dict(self) -> dict[str, Any]:
        """A part of the learner's."""
        parts = self._mean, self._square, [self._updates, self._spread]
        return {"scales": torch.from_numpy(np.concatenate(parts))} if self._values or self._advantages else {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if "scales" in state:
            *moments, updates, self._spread = state["scales"].tolist()
            self._mean, self._square = np.reshape(moments, (2, -1))
            self._updates = int(updates)

    @property
    def _deviation(self) -> Array:
        variance = self._square - self._mean**2
        return np.sqrt(np.maximum(variance + (_MEAN_SHARE * self._mean) ** 2, _LEAST_DEVIATION**2))
