"""Loss terms. `N` counts rows, `C` action components and `S` reward streams."""

import torch
from torch import Tensor

from sparring.ops.distributions import ActionDistribution


def clipped_policy_loss(
    log_prob: Tensor, old_log_prob: Tensor, advantage: Tensor, active: Tensor, epsilon: float
) -> Tensor:
    """PPO's clipped surrogate, `-mean(min(r A, clip(r, 1 - epsilon, 1 + epsilon) A))`.

    Each component has its own ratio `r`, as in ML-Agents, so `epsilon` means the same for any action size.

    Args:
        log_prob: [N, C] under the policy being trained.
        old_log_prob: [N, C] under the policy that acted.
        advantage: [N].
        active: [N, C] 1.0 for the components that count.
        epsilon: the clip range.
    """
    ratio = (log_prob - old_log_prob).exp()
    advantage = advantage[:, None]
    gain = torch.minimum(ratio * advantage, ratio.clamp(1 - epsilon, 1 + epsilon) * advantage)
    return -(gain * active).sum() / active.sum().clamp(min=1)


def value_loss(value: Tensor, old_value: Tensor, target: Tensor, clip: float | None) -> Tensor:
    """Mean squared error of [N, S] values. With `clip`, moving further than that from `old_value` earns nothing."""
    error = (value - target).square()
    if clip is not None:
        held = old_value + (value - old_value).clamp(-clip, clip)
        error = torch.maximum(error, (held - target).square())
    return error.mean()


def cloning_loss(distribution: ActionDistribution, continuous: Tensor, discrete: Tensor) -> Tensor:
    """Mean squared error of a *sampled* action, which also narrows the spread, plus mean cross-entropy.

    Args:
        distribution: the policy's at N rows.
        continuous: [N, A] demonstrated, in the game's scale.
        discrete: [N, B] demonstrated.
    """
    gaussian, branches = distribution
    loss = continuous.new_zeros(())
    if gaussian is not None:
        loss = loss + (gaussian.in_game_scale(gaussian.sample()) - continuous).square().mean()
    for index, branch in enumerate(branches):
        loss = loss - branch.log_prob(discrete[:, index : index + 1]).mean() / len(branches)
    return loss
