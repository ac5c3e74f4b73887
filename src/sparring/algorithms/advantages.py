"""From a table of experience to the targets of an on-policy update: values, GAE, V-trace and running scales.

`N` counts rows, `S` reward streams, `C` the components of an action, and `M` is the memory size.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from sparring.algorithms.base import Accelerator, Encode, action_distribution
from sparring.experience.table import Carryover, Experience
from sparring.experience.windows import Minibatch
from sparring.nets.inputs import rows_at_once
from sparring.nets.layers import Memory
from sparring.nets.policy import Policy
from sparring.ops.returns import standardized
from sparring.spec import BehaviorSpec
from sparring.steps import TRUNCATED, Array

_ROUND_SIZE = 16
_NEWEST_SHARE = 0.1  # of the returns' moments, once ten updates have been made
# In a solved game the returns are all alike, and one failure would be hundreds of their own deviations.
_MEAN_SHARE, _LEAST_DEVIATION = 0.3, 0.01
_SPREAD_KEPT = 0.97  # from one update to the next


@dataclass(frozen=True)
class Rollout:
    """A table of N rows with its targets. They mean something at transitions only."""

    experience: Experience
    active: Array  # [N, C] float32, 1.0 for the action components that count
    advantages: Array  # [N] standardised
    rewards: Array  # [transitions, S]
    returns: Array  # [N, S]
    values: Array  # [N, S] before the update
    critic_memory: Array  # [N, M] before each row


RolloutT = TypeVar("RolloutT", bound=Rollout)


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


def encode_table(encode: Encode, policy: Policy, experience: Experience, accelerator: Accelerator) -> Tensor:
    """[N, width] the result of `encode` for every row, on the inputs as the policy scales them."""
    observations = accelerator.observations(experience)

    def encode_rows(rows: slice) -> Tensor:
        return accelerator.encode(encode, policy, [each[rows] for each in observations])

    return in_parts(encode_rows, len(experience), rows_at_once(observations), accelerator)


def in_parts(work: Callable[[slice], Tensor], rows: int, most: int, accelerator: Accelerator) -> Tensor:
    """Join the results of `work` on parts of at `most` rows, which may run side by side. No gradient is kept."""
    count = -(-rows // most)
    if count > 1:
        count += count % 2  # so that two cores finish together
    # oneDNN builds and keeps a kernel for each shape. So sizes are round, and the last part overlaps to match.
    size = min(-(-rows // (count * _ROUND_SIZE)) * _ROUND_SIZE, most, rows)
    parts = [slice(start, start + size) for start in (*range(0, rows - size, size), rows - size)]
    *earlier, last = accelerator.map(torch.no_grad()(work), parts)
    return torch.cat([*earlier, last[-rows % size :]])


def unroll_critic_memory(
    memory: Memory | None, features: Tensor, experience: Experience, carried: Carryover
) -> tuple[Tensor, Array]:
    """Pass a table's [N, width] features through a critic's memory. Returns its outputs and its [N, M] states.

    A critic does not act, so its memory is worked out here, and `carried` on from the open rows to the next table.
    """
    if memory is None:
        return features, experience.memory
    first = experience.first_rows()
    start = np.zeros((len(first), memory.size), np.float32)
    continued = np.flatnonzero(experience.age[first] > 0)
    for index, state in zip(continued, carried.recall(experience, first[continued]), strict=True):
        start[index] = state
    links = (torch.from_numpy(part).to(features.device) for part in (experience.successor, first, start))
    outputs, states = memory.along_chains(features, *links)
    before, still_open = states.numpy(force=True), experience.open_rows()
    carried.keep(experience, experience.agent[still_open].tolist(), before[still_open])
    return outputs, before


def standardized_advantages(returns: Array, baselines: Array, transitions: Array) -> Array:
    """[N] the mean over streams of [N, S] returns less their baselines, standardised over the transitions."""
    advantages = np.zeros(len(returns), np.float32)
    advantages[transitions] = standardized((returns - baselines)[transitions].mean(axis=1))
    return advantages


@torch.no_grad()
def current_log_prob(policy: Policy, experience: Experience, minibatch: Minibatch) -> Array:
    """[steps, C] the log-probabilities of a minibatch's actions under the policy as it now is."""
    observations = [minibatch.steps(sensor) for sensor in experience.observations]
    masks, memory = minibatch.steps(experience.masks), minibatch.starts(experience.memory)
    now = action_distribution(
        policy, observations, policy.inputs(observations), masks, memory, minibatch.filled
    )
    actions = minibatch.steps(experience.continuous), minibatch.steps(experience.discrete)
    return now.log_prob(*actions).numpy(force=True)


def importance_weights(policy: Policy, experience: Experience, windows: Array) -> tuple[Experience, Array]:
    """The table with the current policy's log-probabilities at its [W, L] windows, and [N] `min(1, pi / mu)`."""
    log_prob, device = experience.log_prob.copy(), next(policy.parameters()).device
    at_once = max(rows_at_once(experience.observations) // windows.shape[1], 1)
    for start in range(0, len(windows), at_once):
        minibatch = Minibatch(windows[start : start + at_once], device)
        log_prob[minibatch.rows] = current_log_prob(policy, experience, minibatch)
    active = active_components(policy.spec, experience.masks, experience.discrete)
    log_ratio = np.where(active, log_prob - experience.log_prob, 0).sum(axis=1)
    return replace(experience, log_prob=log_prob), np.exp(np.minimum(log_ratio, 0))


def vtrace(rollout: RolloutT, importance: Array | None) -> RolloutT:
    """V-trace (Espeholt et al., 2018), for learning on-policy from steps that older weights played.

    With the [N] `importance` weights `w`, the value target is `V + w (G - V)` and the advantage is weighted by `w`.
    `G` is the lambda-return whose traces `w` has cut.
    """
    if importance is None:
        return rollout
    returns = rollout.values + importance[:, None] * (rollout.returns - rollout.values)
    return replace(rollout, returns=returns, advantages=importance * rollout.advantages)


def unseen_share(table: Experience, gamma: Array) -> Array:
    """[S] how much of an episode's first return lies past its time limit: the mean over a table's endings."""
    ages = table.age[table.ending == TRUNCATED, None]
    return (gamma**ages).sum(axis=0) / max(np.count_nonzero(table.ending), 1)


class TargetScaler:
    """Running scales for a critic's targets and for the advantages: `normalize_values` and `steady_advantages`.

    With the first, the critic works in standard units, so its pace does not depend on the size of the rewards.
    Its weights are not corrected when the units move: its estimates then follow growing returns for free.

    With the second, advantages are divided by the widest spread of recent updates and not by their own. Once a
    game is solved they are mostly noise, and standardising would blow that up until it undoes the policy.
    """

    def __init__(
        self, streams: int, *, normalize_values: bool = False, steady_advantages: bool = False
    ) -> None:
        self._values, self._advantages = normalize_values, steady_advantages
        self._mean, self._square = np.zeros(streams), np.ones(streams)
        self._updates, self._spread = 0, 0.0

    def denormalize(self, estimates: Array) -> Array:
        """[N, S] the critic's outputs in the game's units."""
        return (estimates * self._deviation + self._mean).astype(np.float32) if self._values else estimates

    def normalize(self, returns: Array) -> Array:
        """[N, S] returns in the critic's units."""
        return ((returns - self._mean) / self._deviation).astype(np.float32) if self._values else returns

    def shrink_at_time_limits(self, values: Array, table: Experience, gamma: Array) -> Array:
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
    def rescale_trained_critic(self, heads: nn.Linear, rollout: Rollout, transitions: Array) -> None:
        """Before the first update, put a critic that has learned in the game's units into those of these returns.

        Its estimates stay as they are. A new critic, whose biases are still zero, has none to keep.
        """
        returns = rollout.returns[transitions].astype(np.float64)
        if not self._values or self._updates or not heads.bias.any() or not np.isfinite(returns).all():
            return
        self._mean, self._square = returns.mean(axis=0), (returns**2).mean(axis=0)
        mean, deviation = heads.bias.new_tensor(self._mean), heads.bias.new_tensor(self._deviation)
        heads.weight.div_(deviation[:, None])
        heads.bias.sub_(mean).div_(deviation)

    def in_game_units(self, critic: dict[str, Tensor]) -> dict[str, Tensor]:
        """The weights of a critic that gives the same estimates without these scales."""
        weight, bias = critic["heads.weight"], critic["heads.bias"]  # [S, H] and [S]
        mean, deviation = bias.new_tensor(self._mean), bias.new_tensor(self._deviation)
        return critic | {"heads.weight": weight * deviation[:, None], "heads.bias": bias * deviation + mean}

    def update(self, rollout: RolloutT, transitions: Array, unseen: Array | float = 0.0) -> RolloutT:
        """Take a rollout into the running statistics, and return it scaled for the gradient steps.

        The returns are in the new units. The values are the critic's own outputs, which a clip has to centre on.
        `unseen` is the table's `unseen_share`.
        """
        returns = rollout.returns[transitions].astype(np.float64)
        if not (self._values or self._advantages) or not np.isfinite(returns).all():
            return rollout
        outputs = self.normalize(rollout.values)
        self._updates += 1
        share = max(1 / self._updates, _NEWEST_SHARE)
        self._mean += share * (returns.mean(axis=0) - self._mean)
        # `_deviation` adds a share of the mean. What lies past a time limit is never at stake, and is taken out
        # again here: it would only make the units coarse, and the critic's errors large beside the rewards.
        idle = (1 - (1 - unseen) ** 2) * (_MEAN_SHARE * returns.mean(axis=0)) ** 2
        self._square += share * ((returns**2).mean(axis=0) - idle - self._square)
        spread = float((returns - rollout.values[transitions]).mean(axis=1).std())
        self._spread = max(spread, _SPREAD_KEPT * self._spread)
        damping = spread / self._spread if self._advantages and spread else 1.0
        return replace(
            rollout,
            advantages=rollout.advantages * np.float32(damping),
            returns=self.normalize(rollout.returns),
            values=outputs,
        )

    def state_dict(self) -> dict[str, Any]:
        """Entries for the algorithm's `state_dict`; none if both options are off."""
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
