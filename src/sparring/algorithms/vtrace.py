"""V-trace (Espeholt et al., 2018): learning on-policy from steps that older weights played.

With `w = min(1, pi / mu)` for each step, the value target is `V + w (G - V)`, where `G` is the lambda-return whose
trace is also multiplied by the next step's `w`. The advantage is weighted by `w`. PPO's ratio is then taken to the
present policy and not to the one that played, so that lag does not hold the trust region back.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from sparring.algorithms.protocol import Metrics
from sparring.experience.samples import Samples, active_components
from sparring.experience.table import Experience
from sparring.experience.windows import Minibatch
from sparring.nets.inputs import rows_at_once
from sparring.nets.policy import Policy
from sparring.steps import Array


class Lag(NamedTuple):
    """How much each of a table's N rows still says about the present policy."""

    weight: Array | None  # [N] float32, 1 where a row is no transition; None if no correction is made

    def cut(self, trace: Array, outcome: Array) -> Array:
        """[N] traces, shortened where the action at a row's [N] outcome has become less likely."""
        return trace if self.weight is None else trace * self.weight[outcome]

    def weighed(self, samples: Samples) -> Samples:
        if self.weight is None:
            return samples
        returns = samples.values + self.weight[:, None] * (samples.returns - samples.values)
        return samples._replace(returns=returns, advantage=self.weight * samples.advantage)

    def metrics(self, transitions: Array) -> Metrics:
        return (
            {} if self.weight is None else {"Policy/V-trace Weight": float(self.weight[transitions].mean())}
        )


NO_LAG = Lag(None)


@torch.no_grad()
def caught_up(policy: Policy, table: Experience, windows: Array) -> tuple[Experience, Lag]:
    """The table with the present policy's log-probabilities at its [W, L] windows, and its rows' weights."""
    log_prob, device = table.log_prob.copy(), next(policy.parameters()).device
    at_once = max(rows_at_once(table.observations) // windows.shape[1], 1)
    for start in range(0, len(windows), at_once):
        batch = Minibatch(windows[start : start + at_once], device)
        log_prob[batch.rows] = present_log_prob(policy, table, batch)
    active = active_components(policy.spec, table.masks, table.discrete)
    log_ratio = np.where(active, log_prob - table.log_prob, 0).sum(axis=1)
    return replace(table, log_prob=log_prob), Lag(np.exp(np.minimum(log_ratio, 0)))


def present_log_prob(policy: Policy, table: Experience, batch: Minibatch) -> Array:
    """[steps, C] what the policy now makes of a minibatch's actions."""
    inputs = policy.inputs([batch.steps(sensor) for sensor in table.observations])
    now = policy.over_windows(inputs, batch.steps(table.masks), batch.starts(table.memory), batch.filled)
    return now.log_prob(batch.steps(table.continuous), batch.steps(table.discrete)).numpy(force=True)
