"""Curiosity (Pathak et al., 2017): reward for outcomes that a forward model did not foresee."""

import math

import torch
from torch import Tensor, nn

from sparring.config.behavior import CuriositySettings
from sparring.nets.layers import SwishStack, he_linear
from sparring.ops.distributions import Categorical
from sparring.rewards.model import RewardModel, memoryless_body
from sparring.rewards.transitions import Transitions
from sparring.spec import BehaviorSpec

_HIDDEN_UNITS = 256
_FORWARD_WEIGHT, _INVERSE_WEIGHT = 2.0, 8.0


class Curiosity(RewardModel):
    """The inverse model, which names the action between two encodings, keeps them to what actions affect."""

    trained: Tensor

    def __init__(self, spec: BehaviorSpec, settings: CuriositySettings) -> None:
        super().__init__(spec.sensors, settings.network_settings)
        self._spec = spec
        # A step pays 1 at most.
        self._ceiling = 1 / abs(settings.strength) if settings.strength else math.inf
        self.body = memoryless_body(spec.sensors, settings.network_settings)
        width, actions = self.body.width, spec.continuous + sum(spec.branches)
        self.forward_model = _predictor(width + actions, width)
        self.inverse_model = _predictor(2 * width, actions)
        self.register_buffer("trained", torch.tensor(False))

    def reward(self, batch: Transitions) -> Tensor:
        before, after = self._encode(batch)
        return self._surprise(before, after, batch).clamp(max=self._ceiling) * self.trained

    def loss(self, batch: Transitions) -> tuple[Tensor, dict[str, Tensor]]:
        self.trained.fill_(True)
        before, after = self._encode(batch)
        forward = self._surprise(before, after, batch).mean()
        inverse = self._action_error(self.inverse_model(torch.cat([before, after], dim=1)), batch).mean()
        figures = {"Losses/Curiosity Forward Loss": forward, "Losses/Curiosity Inverse Loss": inverse}
        return _FORWARD_WEIGHT * forward + _INVERSE_WEIGHT * inverse, figures

    def _encode(self, batch: Transitions) -> tuple[Tensor, ...]:
        """[N, width] before the action, and the same after it."""
        both = [torch.cat(pair) for pair in zip(batch.observations, batch.next_observations, strict=True)]
        return self.body.perceive(self.inputs(both)).chunk(2)

    def _surprise(self, before: Tensor, after: Tensor, batch: Transitions) -> Tensor:
        """[N]."""
        foreseen = self.forward_model(torch.cat([before, batch.action_vector(self._spec.branches)], dim=1))
        return 0.5 * (foreseen - after).square().sum(dim=1)

    def _action_error(self, guess: Tensor, batch: Transitions) -> Tensor:
        """[N] squared error of the values plus cross-entropy of the branches, from [N, A + choices] guesses."""
        values, *logits = guess.split([self._spec.continuous, *self._spec.branches], dim=1)
        error = (values - batch.continuous).square().sum(dim=1)
        for branch, allowed in enumerate(batch.masks.float().split([0, *self._spec.branches], dim=1)[1:]):
            choice = batch.discrete[:, branch : branch + 1]
            error = error - Categorical.masked(logits[branch], allowed).log_prob(choice)[:, 0]
        return error


def _predictor(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(SwishStack(inputs, _HIDDEN_UNITS, depth=1), he_linear(_HIDDEN_UNITS, outputs))
