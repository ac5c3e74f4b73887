"""SAC's mathematics. `N` counts rows, `S` reward streams, `B` branches and `K` the choices of all branches.

An action's *parts* are its continuous values, taken together, and each branch. A part has its own
entropy coefficient. Discrete parts are exact expectations, so only the continuous one is sampled.
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from sparring.ops.distributions import ActionDistribution

DISCRETE_TARGET_SHARE = 0.2  # of a branch's greatest possible entropy
LEAST_VARIANCE = 1e-8  # Targets that vary less leave nothing to explain.
# A step's figures begin with these. Each stream's mean value follows, and then each part's alpha.
FIGURES = (
    "Losses/Policy Loss",
    "Losses/Value Loss",
    "Losses/Q1 Loss",
    "Losses/Q2 Loss",
    "Policy/Entropy",
    "Policy/Explained Variance",
    "Policy/Gradient Norm",
)


class SoftPolicy(NamedTuple):
    """A distribution, with one continuous action drawn from it."""

    action: Tensor  # [N, A] in the game's scale; gradients flow through it
    probabilities: Tensor  # [N, K], or ones of [N, 1] if there is no branch
    entropy: Tensor  # [N, parts]; for the continuous part, minus the drawn action's log-probability
    branches: int

    @classmethod
    def draw(cls, distribution: ActionDistribution, noise: Tensor) -> Self:
        """`noise` is [N, A] and standard normal."""
        gaussian, branches = distribution
        entropies = [branch.entropy() for branch in branches]
        if gaussian is None:
            action = entropies[0][:, :0]
        else:
            sample = gaussian.mean + gaussian.log_std.exp() * noise
            action = gaussian.for_game(sample)
            entropies.insert(0, -gaussian.log_prob(sample).sum(dim=1, keepdim=True))
        shares = [branch.logits.softmax(dim=1) for branch in branches] or [torch.ones_like(entropies[0])]
        return cls(action, torch.cat(shares, dim=1), torch.cat(entropies, dim=1), len(branches))

    def expected(self, q: Tensor) -> Tensor:
        """[N, S] the expectation of [N, S, K] action values, summed over branches."""
        return (q * self.probabilities[:, None]).sum(dim=2)

    def state_value(self, q1: Tensor, q2: Tensor, alpha: Tensor) -> Tensor:
        """[N, S] `min(Q1, Q2) + alpha * entropy`, the discrete terms averaged over branches."""
        continuous, count = self.entropy.shape[1] - self.branches, max(self.branches, 1)
        bonus = self.entropy * alpha
        bonus = bonus[:, :continuous].sum(dim=1) + bonus[:, continuous:].sum(dim=1) / count
        return torch.minimum(self.expected(q1), self.expected(q2)) / count + bonus[:, None]

    def loss(self, q1: Tensor, alpha: Tensor) -> Tensor:
        """The actor's: `-(Q1 + alpha * entropy)`, averaged over rows and streams."""
        return -(self.expected(q1).mean(dim=1) + (self.entropy * alpha).sum(dim=1)).mean()


def taken_value(q: Tensor, discrete: Tensor, branches: tuple[int, ...]) -> Tensor:
    """[N, S] the mean over branches of [N, S, K] action values at the [N, B] choices."""
    if not branches:
        return q[:, :, 0]
    choices = discrete[:, None].expand(-1, q.shape[1], -1).split(1, dim=2)
    taken = [part.gather(2, choice) for part, choice in zip(q.split(branches, dim=2), choices, strict=True)]
    return torch.cat(taken, dim=2).mean(dim=2)


def explained_variance(estimate: Tensor, target: Tensor) -> Tensor:
    """The share of the variance of [N, S] targets, summed over streams, that the estimates account for."""
    total, left = (values.var(dim=0, correction=0).sum() for values in (target, target - estimate))
    return torch.where(total > LEAST_VARIANCE, 1 - left / total, 0.0)


def entropy_targets(continuous: int, branches: tuple[int, ...], masks: Tensor) -> Tensor:
    """[N, parts] the entropy to aim for: `-A`, and a fifth of the logarithm of each branch's choices.

    Only allowed choices count. A target that the mask puts out of reach would drive alpha up without end.
    """
    targets = [torch.full((len(masks),), -float(continuous), device=masks.device)] if continuous else []
    for size, allowed in zip(branches, masks.split(branches, dim=1) if branches else (), strict=True):
        choices = allowed.sum(dim=1)
        targets.append(DISCRETE_TARGET_SHARE * torch.where(choices > 0, choices, size).log())
    return torch.stack(targets, dim=1)
