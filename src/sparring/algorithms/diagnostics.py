"""Figures that say how an on-policy update went. They are taken afterwards, so every accelerator has them."""

import numpy as np
import torch

from sparring.algorithms.protocol import Metrics
from sparring.algorithms.vtrace import present_log_prob
from sparring.experience.samples import Samples
from sparring.experience.windows import Minibatch
from sparring.nets.flat import FlatAdam
from sparring.nets.policy import Policy
from sparring.steps import Array

KL = "Policy/Approx KL"
_SHARE_REVISITED = 1 / 32  # of an update's minibatches, which keeps the cost near 1% of it
_MOST_STEPS_REVISITED = 1024
_MOST_STEPS_BETWEEN_SHIFTS = 16_000


class Diagnostics:
    """The policy's shift needs a pass of its own, so with small buffers it is taken about once a summary."""

    def __init__(self, policy: Policy, optimizer: FlatAdam, summary_freq: int) -> None:
        self._policy, self._optimizer = policy, optimizer
        self._interval, self._last_interval = min(summary_freq, _MOST_STEPS_BETWEEN_SHIFTS), -1

    def after(self, samples: Samples, minibatches: Array, epsilon: float, step: int) -> Metrics:
        figures = explained_variance(samples, samples.experience.transitions()) | gradient_norm(
            self._optimizer
        )
        if step // self._interval == self._last_interval:
            return figures
        self._last_interval = step // self._interval
        return figures | policy_shift(self._policy, samples, minibatches, epsilon)


@torch.no_grad()
def policy_shift(policy: Policy, samples: Samples, minibatches: Array, epsilon: float) -> Metrics:
    """How far the policy now is from the one that acted, on the first of [minibatches, W, L] windows.

    KL is the mean over steps of `r - 1 - log r`, summed over an action's components. The clip fraction is the
    share of components whose ratio `r` is further than `epsilon` from 1.
    """
    count = max(
        1, min(int(len(minibatches) * _SHARE_REVISITED), _MOST_STEPS_REVISITED // minibatches[0].size)
    )
    rows = samples.experience
    batch = Minibatch(np.concatenate(minibatches[:count]), next(policy.parameters()).device)
    log_prob = present_log_prob(policy, rows, batch)
    active = samples.active[batch.rows]
    log_ratio = np.where(active, log_prob - rows.log_prob[batch.rows], 0).astype(np.float64)
    change = np.expm1(log_ratio)
    return {
        KL: float((change - log_ratio).sum(axis=1).mean()),
        "Policy/Clip Fraction": float((abs(change) > epsilon).sum() / max(active.sum(), 1)),
    }


def explained_variance(samples: Samples, transitions: Array) -> Metrics:
    """The share of the returns' variance that the critic foresaw: 1 is all, and 0 no more than a constant would."""
    returns, values = (part[transitions].astype(np.float64) for part in (samples.returns, samples.values))
    variance = returns.var(axis=0).sum()
    unexplained = (returns - values).var(axis=0).sum()
    return {"Policy/Explained Variance": float(1 - unexplained / variance)} if variance > 0 else {}


def gradient_norm(optimizer: FlatAdam) -> Metrics:
    """The length of the last step's gradient, actor and critic together."""
    return {"Policy/Gradient Norm": optimizer.gradients.norm().item()}
