"""Rewards for exploring: curiosity and random network distillation.

Neither is episodic. If novelty stopped at an ending, dying would be the dullest thing to do, and be shunned.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn

from sparring.config.fields import NonNegative
from sparring.config.network import Activation
from sparring.nets.layers import MLP, he_linear
from sparring.ops.distributions import Categorical
from sparring.rewards.base import RewardNetwork, RewardNetworkSettings, Transitions
from sparring.spec import BehaviorSpec

_HIDDEN_UNITS = 256
_FORWARD_WEIGHT, _INVERSE_WEIGHT = 2.0, 8.0


class CuriositySettings(RewardNetworkSettings):
    """Reward for outcomes that a forward model did not predict."""


class Curiosity(RewardNetwork):
    """Pays the error of a forward model, which predicts the next observation's features (Pathak et al., 2017).

    An inverse model predicts the action between two observations, which keeps the features to what actions affect.
    """

    Settings = CuriositySettings
    episodic = False
    trained: Tensor  # [] false until the first update, while the errors mean nothing

    def __init__(self, spec: BehaviorSpec, settings: CuriositySettings, rng: np.random.Generator) -> None:
        super().__init__(spec, settings, rng)
        # Times its strength, a step pays 1 at most.
        self._ceiling = 1 / abs(settings.strength) if settings.strength else math.inf
        self.body = self.build_body()
        width, actions = self.body.width, spec.continuous + sum(spec.branches)
        self.forward_model = _predictor(width + actions, width, self.body.activation)
        self.inverse_model = _predictor(2 * width, actions, self.body.activation)
        self.register_buffer("trained", torch.tensor(False))

    def reward(self, batch: Transitions) -> Tensor:
        error = self._forward_error(*self._features(batch), batch).clamp(max=self._ceiling)
        return error.nan_to_num(posinf=0) * self.trained  # One huge observation must not end a run.

    def loss(self, batch: Transitions) -> tuple[Tensor, dict[str, Tensor]]:
        self.trained.fill_(True)
        before, after = self._features(batch)
        forward = self._forward_error(before, after, batch).mean()
        inverse = self._inverse_error(before, after, batch).mean()
        metrics = {"Losses/Curiosity Forward Loss": forward, "Losses/Curiosity Inverse Loss": inverse}
        return _FORWARD_WEIGHT * forward + _INVERSE_WEIGHT * inverse, metrics

    def _features(self, batch: Transitions) -> tuple[Tensor, Tensor]:
        """[N, width] before the action, and the same after it."""
        both = [torch.cat(pair) for pair in zip(batch.observations, batch.next_observations, strict=True)]
        before, after = self.body.perceive(self.inputs(both)).chunk(2)
        return before, after

    def _forward_error(self, before: Tensor, after: Tensor, batch: Transitions) -> Tensor:
        """[N] half the squared error of the predicted features."""
        predicted = self.forward_model(torch.cat([before, self.action_vector(batch)], dim=1))
        return 0.5 * (predicted - after).square().sum(dim=1)

    def _inverse_error(self, before: Tensor, after: Tensor, batch: Transitions) -> Tensor:
        """[N] the squared error of the predicted continuous actions, plus the cross-entropy of each branch."""
        predicted = self.inverse_model(torch.cat([before, after], dim=1))
        continuous, *logits = predicted.split([self.spec.continuous, *self.spec.branches], dim=1)
        error = (continuous - batch.continuous).square().sum(dim=1)
        for branch, allowed in enumerate(batch.masks.float().split([0, *self.spec.branches], dim=1)[1:]):
            choice = batch.discrete[:, branch : branch + 1]
            error = error - Categorical.masked(logits[branch], allowed).log_prob(choice)[:, 0]
        return error


def _predictor(inputs: int, outputs: int, activation: Activation) -> nn.Module:
    return nn.Sequential(
        MLP(inputs, _HIDDEN_UNITS, depth=1, activation=activation), he_linear(_HIDDEN_UNITS, outputs)
    )


class RNDSettings(RewardNetworkSettings):
    """Reward for unfamiliar observations, by random network distillation."""

    learning_rate: NonNegative = 1e-4
    """Adam's step size for the predictor."""


class RND(RewardNetwork):
    """Pays the error of a predictor that learns to copy a frozen random network (Burda et al., 2018).

    The error is large on observations that have seldom been seen.
    """

    Settings = RNDSettings
    episodic = False

    def __init__(self, spec: BehaviorSpec, settings: RNDSettings, rng: np.random.Generator) -> None:
        super().__init__(spec, settings, rng)
        self.predictor = self.build_body()
        self.target = self.build_body().requires_grad_(False)

    def reward(self, batch: Transitions) -> Tensor:
        return self._error(batch).nan_to_num(posinf=0)  # One huge observation must not end a run.

    def loss(self, batch: Transitions) -> tuple[Tensor, dict[str, Tensor]]:
        error = self._error(batch).mean()
        return error, {"Losses/RND Loss": error}

    def _error(self, batch: Transitions) -> Tensor:
        inputs = self.inputs(batch.observations)
        return (self.predictor.perceive(inputs) - self.target.perceive(inputs)).square().sum(dim=1)
