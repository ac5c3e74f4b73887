"""SAC's mathematics. `N` counts rows, `S` reward streams, `B` branches and `K` the choices of all branches.

An action's *parts* are its continuous values, taken together, and each branch. A part has its own
entropy coefficient. Discrete parts are exact expectations, so only the continuous one is sampled.

A branch is *inactive* where nothing is allowed, or where it is an argument that the function does not take. It
then has no entropy and no target, and its choice is not read: a Q answers with the mean of all its choices.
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
    probabilities: Tensor  # [N, K], or ones of [N, 1] if there is no branch; even, as far as one is inactive
    entropy: Tensor  # [N, parts]; for the continuous part, minus the drawn action's log-probability
    branches: int

    @classmethod
    def draw(cls, distribution: ActionDistribution, noise: Tensor, active: Tensor | None = None) -> Self:
        """`noise` is [N, A] and standard normal. `active` is [N, B] from `activity`, by default all ones."""
        gaussian, branches = distribution
        entropies = [branch.entropy() for branch in branches]
        shares = [branch.logits.softmax(dim=1) for branch in branches]
        for at, chance in enumerate(() if active is None else active.T[:, :, None]):
            # Detached, or a function would be paid for merely having arguments.
            entropies[at] = entropies[at] * chance.detach()
            shares[at] = shares[at] * chance + (1 - chance) / shares[at].shape[1]
        if gaussian is None:
            action = entropies[0][:, :0]
        else:
            sample = gaussian.mean + gaussian.log_std.exp() * noise
            action = gaussian.for_game(sample)
            entropies.insert(0, -gaussian.log_prob(sample).sum(dim=1, keepdim=True))
        shares = shares or [torch.ones_like(entropies[0])]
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


def activity(masks: Tensor, branches: tuple[int, ...], called: Tensor | None) -> Tensor:
    """[N, B] the chance that each branch is active.

    Args:
        masks: [N, K].
        branches: their sizes.
        called: [N, B] the chance that the function takes each branch; None if there are no arguments.
    """
    if not branches:
        return masks.float()
    active = torch.stack([allowed.any(dim=1) for allowed in masks.split(branches, dim=1)], dim=1).float()
    return active if called is None else active * called * active[:, :1]


def taken_value(
    q: Tensor, discrete: Tensor, branches: tuple[int, ...], active: Tensor | None = None
) -> Tensor:
    """[N, S] the mean over branches of [N, S, K] action values at the [N, B] choices, of which some are `active`."""
    if not branches:
        return q[:, :, 0]
    choices = discrete[:, None].expand(-1, q.shape[1], -1).split(1, dim=2)
    parts = q.split(branches, dim=2)
    taken = torch.cat([part.gather(2, choice) for part, choice in zip(parts, choices, strict=True)], dim=2)
    if active is not None:
        taken = torch.where(active[:, None] > 0, taken, torch.stack([part.mean(dim=2) for part in parts], 2))
    return taken.mean(dim=2)


def explained_variance(estimate: Tensor, target: Tensor) -> Tensor:
    """The share of the variance of [N, S] targets, summed over streams, that the estimates account for."""
    total, left = (values.var(dim=0, correction=0).sum() for values in (target, target - estimate))
    return torch.where(total > LEAST_VARIANCE, 1 - left / total, 0.0)


def entropy_targets(
    continuous: int, branches: tuple[int, ...], masks: Tensor, active: Tensor | None = None
) -> Tensor:
    """[N, parts] the entropy to aim for: `-A`, and a fifth of the logarithm of each branch's choices.

    Only allowed choices count. A target that the mask puts out of reach would drive alpha up without end.
    A branch's target is weighted like its entropy, by the [N, B] chance that it is `active`.
    """
    targets = [torch.full((len(masks),), -float(continuous), device=masks.device)] if continuous else []
    for at, allowed in enumerate(masks.split(branches, dim=1) if branches else ()):
        target = DISCRETE_TARGET_SHARE * allowed.sum(dim=1).clamp(min=1).log()
        targets.append(target if active is None else target * active[:, at])
    return torch.stack(targets, dim=1)
