"""Running scales for a critic's targets and for the advantages. `S` counts reward streams."""

from typing import Any

import numpy as np
import torch

from sparring.config.hyperparameters import OnPolicyHyperparameters
from sparring.experience.samples import Samples
from sparring.experience.table import Experience
from sparring.steps import TRUNCATED, Array

_NEWEST_SHARE = 0.1  # of the returns' moments, once ten updates have been made
# In a solved game the returns are all alike, and one failure would be hundreds of their own deviations.
_MEAN_SHARE, _LEAST_DEVIATION = 0.3, 0.01
_SPREAD_KEPT = 0.97  # from one update to the next


def unseen_share(table: Experience, gamma: Array) -> Array:
    """[S] how much of an episode's first return lies past its time limit: the mean over a table's endings."""
    ages = table.age[table.ending == TRUNCATED, None]
    return (gamma**ages).sum(axis=0) / max(np.count_nonzero(table.ending), 1)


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

    def anchored(self, values: Array, table: Experience, gamma: Array) -> Array:
        """A table's [N, S] values, with those at time limits drawn towards the mean of its transitions'.

        No loss trains the value of an episode's last observation, yet every return before it leans on it. A critic
        in standard units is quick enough to explain away the rewards by inventing that value, and the policy then
        chases the invention. An episode of `L` steps shows the share `1 - gamma^L` of a return, so only that
        share of the value's distance from the mean is believed: nearly all of it, unless episodes are short.
        """
        cut = np.flatnonzero(table.ending == TRUNCATED)
        if not self._values or not len(cut):
            return values
        mean, held = values[table.transitions()].mean(axis=0), values.copy()
        held[cut] -= gamma ** table.age[cut, None] * (values[cut] - mean)
        return held

    @torch.no_grad()
    def take_over(self, heads: torch.nn.Linear, samples: Samples, transitions: Array) -> None:
        """Before the first update, put a critic that has learned in the game's units into those of these returns.

        Its estimates stay as they are. A new critic, whose biases are still zero, has none to keep.
        """
        returns = samples.returns[transitions].astype(np.float64)
        if not self._values or self._updates or not heads.bias.any() or not np.isfinite(returns).all():
            return
        self._mean, self._square = returns.mean(axis=0), (returns**2).mean(axis=0)
        mean, deviation = heads.bias.new_tensor(self._mean), heads.bias.new_tensor(self._deviation)
        heads.weight.div_(deviation[:, None])
        heads.bias.sub_(mean).div_(deviation)

    def applied(self, samples: Samples, transitions: Array, unseen: Array | float = 0.0) -> Samples:
        """Move the scales on, and give the samples as the gradient steps are to see them.

        The returns are in the new units. The values are the critic's own outputs, which a clip has to centre on.
        `unseen` is the table's `unseen_share`.
        """
        returns = samples.returns[transitions].astype(np.float64)
        if not (self._values or self._advantages) or not np.isfinite(returns).all():
            return samples
        outputs = self.as_estimates(samples.values)
        self._updates += 1
        share = max(1 / self._updates, _NEWEST_SHARE)
        self._mean += share * (returns.mean(axis=0) - self._mean)
        # `_deviation` adds a share of the mean. What lies past a time limit is never at stake, and is taken out
        # again here: it would only make the units coarse, and the critic's errors large beside the rewards.
        idle = (1 - (1 - unseen) ** 2) * (_MEAN_SHARE * returns.mean(axis=0)) ** 2
        self._square += share * ((returns**2).mean(axis=0) - idle - self._square)
        spread = float((returns - samples.values[transitions]).mean(axis=1).std())
        self._spread = max(spread, _SPREAD_KEPT * self._spread)
        damping = spread / self._spread if self._advantages and spread else 1.0
        return samples._replace(
            advantage=samples.advantage * np.float32(damping),
            returns=self.as_estimates(samples.returns),
            values=outputs,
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
