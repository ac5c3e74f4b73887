"""Distributions over actions. `N` counts rows, `A` continuous values, `B` branches, and `C` is `A + B`.

They are written out because `torch.distributions` triples the cost of acting.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional as F

HALF_LOG_TAU = 0.5 * math.log(math.tau)
# A sample is clipped to this and divided by it on its way to the game. It is scored unclipped.
ACTION_RANGE = 3.0
# Finite, so that a branch with nothing allowed is uniform rather than NaN.
FORBIDDEN_LOGIT = -1e8


@dataclass(slots=True)
class Gaussian:
    """Independent normal values."""

    mean: Tensor  # [N, A]
    log_std: Tensor  # [N, A]

    def sample(self) -> Tensor:
        return self.mean + self.log_std.exp() * torch.randn_like(self.mean)

    def mode(self) -> Tensor:
        return self.mean

    def log_prob(self, value: Tensor) -> Tensor:
        """[N, A] log-density of each value."""
        return -0.5 * ((value - self.mean) * (-self.log_std).exp()).square() - self.log_std - HALF_LOG_TAU

    def entropy(self) -> Tensor:
        """[N, A] shares that add up to the mean entropy of the values, which `beta` is tuned against."""
        return (self.log_std + (0.5 + HALF_LOG_TAU)) / self.mean.shape[1]

    @staticmethod
    def for_game(value: Tensor) -> Tensor:
        """Map a sample into [-1, 1]."""
        return value.clamp(-ACTION_RANGE, ACTION_RANGE) / ACTION_RANGE

    @staticmethod
    def in_game_scale(value: Tensor) -> Tensor:
        """As `for_game`, without a clip that would stop gradients."""
        return value / ACTION_RANGE


class SquashedGaussian(Gaussian):
    """SAC's: the game gets `tanh` of the sample, and log-probabilities are those of that action."""

    def log_prob(self, value: Tensor) -> Tensor:
        # log(1 - tanh(x)^2), in a form that stays finite where tanh rounds to 1.
        return super().log_prob(value) - 2 * (math.log(2) - value - F.softplus(-2 * value))

    @staticmethod
    def for_game(value: Tensor) -> Tensor:
        return value.tanh()

    in_game_scale = for_game


class Categorical(NamedTuple):
    """One choice among `K`."""

    logits: Tensor  # [N, K], masked already

    @classmethod
    def masked(cls, logits: Tensor, allowed: Tensor) -> Self:
        """Renormalise over the allowed choices. `allowed` is [N, K], 1.0 or 0.0."""
        # Arithmetic, in this order, because Unity's older importers get nothing else right.
        return cls(logits * allowed + (allowed * -1.0 + 1.0) * FORBIDDEN_LOGIT)

    def sample(self) -> Tensor:
        return torch.multinomial(self.logits.softmax(dim=1), 1)

    def mode(self) -> Tensor:
        return self.logits.argmax(dim=1, keepdim=True)

    def log_prob(self, choice: Tensor) -> Tensor:
        """[N, 1] log-probability of the [N, 1] choice."""
        return self.logits.log_softmax(dim=1).gather(1, choice)

    def entropy(self) -> Tensor:
        """[N, 1]."""
        log_probs = self.logits.log_softmax(dim=1)
        return -(log_probs.exp() * log_probs).sum(dim=1, keepdim=True)


class ActionDistribution(NamedTuple):
    """A behavior's heads, in order: the Gaussian if it has continuous actions, then its branches."""

    gaussian: Gaussian | None
    branches: list[Categorical]

    def choose(self, deterministic: bool) -> tuple[Tensor, Tensor]:
        """[N, A] unclipped values and [N, B] choices: a sample, or the most likely action."""
        parts = [head.mode() if deterministic else head.sample() for head in self._heads()]
        nothing = parts[0][:, :0]
        continuous = nothing.float() if self.gaussian is None else parts.pop(0)
        return continuous, torch.cat(parts, dim=1) if parts else nothing.long()

    def log_prob(self, continuous: Tensor, discrete: Tensor) -> Tensor:
        """[N, C] log-probability of each component of an action."""
        values = [] if self.gaussian is None else [continuous]
        values += [discrete[:, branch : branch + 1] for branch in range(len(self.branches))]
        return torch.cat([head.log_prob(value) for head, value in zip(self._heads(), values, strict=True)], 1)

    def entropy(self) -> Tensor:
        """[N, C] each component's share of the entropy."""
        return torch.cat([head.entropy() for head in self._heads()], dim=1)

    def for_game(self, continuous: Tensor) -> Tensor:
        """[N, A] the values that the game is sent."""
        return continuous if self.gaussian is None else self.gaussian.for_game(continuous)

    def _heads(self) -> list[Gaussian | Categorical]:
        return [*self.branches] if self.gaussian is None else [self.gaussian, *self.branches]
