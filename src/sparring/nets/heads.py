"""From a body's features to actions and values."""

import math

import torch
from torch import Tensor, nn

from sparring.nets.layers import he_linear
from sparring.ops.distributions import (
    ACTION_RANGE,
    ActionDistribution,
    Categorical,
    Gaussian,
    SquashedGaussian,
)
from sparring.spec import BehaviorSpec

LOG_STD_RANGE = -20.0, 2.0
_LEAST_SPREAD = 0.05  # With less, a policy that is trained further can hardly explore.
_MEAN_GAIN = 0.2
_LOGIT_GAIN = 0.1
# A spatial head starts out much likelier to point near a unit than at empty ground, where the planes
# are zero. Pointing evenly at a thousand pixels, it can go for very long without a reward to learn from.
_SPATIAL_BIAS = 10.0


class ActionHeads(nn.Module):
    """One layer for all heads: the Gaussian's means, then each branch's logits.

    The Gaussian's spread is a free parameter or, if it is `squashed`, a second layer's output.
    A spatial branch's logits are a 1 x 1 convolution over the screen's planes. Its outputs here are that
    convolution's weights, which is how memory and the other sensors have a say in where it points.
    """

    def __init__(self, width: int, spec: BehaviorSpec, channels: int, squashed: bool) -> None:
        super().__init__()
        continuous = spec.continuous
        self.continuous, self.branches, self._spatial = continuous, spec.branches, spec.spatial
        self._outputs = [channels if at in spec.spatial else size for at, size in enumerate(spec.branches)]
        self.output = he_linear(width, continuous + sum(self._outputs))
        self.output.weight.data[:continuous] *= _MEAN_GAIN
        self.output.weight.data[continuous:] *= _LOGIT_GAIN
        for branch in spec.spatial:
            first = continuous + sum(self._outputs[:branch])
            self.output.bias.data[first : first + channels] = _SPATIAL_BIAS / channels
        self.log_std = nn.Parameter(torch.zeros(continuous)) if continuous and not squashed else None
        self.spread = he_linear(width, continuous, _MEAN_GAIN) if continuous and squashed else None

    def forward(self, features: Tensor, masks: Tensor, planes: Tensor | None = None) -> ActionDistribution:
        """The distribution of N agents.

        Args:
            features: [N, width].
            masks: [N, sum of branches], true or 1.0 where allowed.
            planes: [N, channels, H, W], if there is a spatial branch.
        """
        outputs = self.output(features)
        gaussian: Gaussian | None = None
        if self.log_std is not None:
            mean = outputs[:, : self.continuous]
            # Broadcast by arithmetic: Unity's older importers mishandle Expand.
            gaussian = Gaussian(mean, mean * 0.0 + self.log_std)
        elif self.spread is not None:
            gaussian = SquashedGaussian(
                outputs[:, : self.continuous], self.spread(features).clamp(*LOG_STD_RANGE)
            )
        branches, start, first = [], 0, self.continuous
        for branch, (size, width) in enumerate(zip(self.branches, self._outputs, strict=True)):
            logits = outputs[:, first : first + width]
            if planes is not None and branch in self._spatial:
                logits = (logits.unsqueeze(1) @ planes.flatten(2)).squeeze(1)
            branches.append(Categorical.masked(logits, masks[:, start : start + size].float()))
            start, first = start + size, first + width
        return ActionDistribution(gaussian, branches)

    @torch.no_grad()
    def set_spread(self, deviation: float) -> None:
        """Make sampled actions scatter by about this much in the game's scale, whatever is observed."""
        deviation = max(deviation, _LEAST_SPREAD)
        if self.log_std is not None:
            self.log_std.fill_(math.log(deviation * ACTION_RANGE))
        elif self.spread is not None:
            self.spread.weight.zero_()
            self.spread.bias.fill_(math.log(deviation))

    def for_game(self, continuous: Tensor) -> Tensor:
        """[N, A] stored samples, as the game got them."""
        return (Gaussian if self.spread is None else SquashedGaussian).for_game(continuous)


def value_heads(width: int, streams: int, each: int = 1) -> nn.Linear:
    """`each` outputs for every reward stream, Xavier-initialised as if a stream had a layer of its own."""
    layer = nn.Linear(width, streams * each)
    bound = math.sqrt(6 / (width + each))
    nn.init.uniform_(layer.weight, -bound, bound)
    nn.init.zeros_(layer.bias)
    return layer
