"""SAC's mathematics. `N` counts rows, `S` reward streams, `B` branches and `K` the choices of all branches.

An action's *parts* are its continuous values, taken together, and each branch. A part has its own
entropy coefficient. Discrete parts are exact expectations, so only the continuous one is sampled.
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from sparring.ops.distributions import ActionDistribution

_DISCRETE_TARGET_SHARE = 0.2  # of a branch's greatest possible entropy


class SoftPolicy(NamedTuple):
    """A distribution, with one continuous action drawn from it."""

    action: Tensor  # [N, A] in the game's scale; gradients flow through it
    probabilities: Tensor  # [N, K], or ones of [N, 1] if there is no branch
    entropy: Tensor  # [N, parts]; for the continuous part, minus the drawn action's log-probability
    branches: int

    @classmethod
    def draw(cls, distribution: ActionDistribution) -> Self:
        gaussian, branches = distribution
        entropies = [branch.entropy() for branch in branches]
        if gaussian is None:
            action = entropies[0][:, :0]
        else:
            sample = gaussian.sample()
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
    starts = discrete.new_tensor([0, *branches[:-1]]).cumsum(dim=0)
    return q.gather(2, (discrete + starts)[:, None].expand(-1, q.shape[1], -1)).mean(dim=2)


def entropy_targets(continuous: int, branches: tuple[int, ...], masks: Tensor) -> Tensor:
    """[N, parts] the entropy to aim for: `-A`, and a fifth of the logarithm of each branch's choices.

    Only allowed choices count. A target that the mask puts out of reach would drive alpha up without end.
    """
    targets = [torch.full((len(masks),), -float(continuous), device=masks.device)] if continuous else []
    for size, allowed in zip(branches, masks.split(branches, dim=1) if branches else (), strict=True):
        choices = allowed.sum(dim=1)
        targets.append(_DISCRETE_TARGET_SHARE * torch.where(choices > 0, choices, size).log())
    return torch.stack(targets, dim=1)
