"""The network that acts, and the only one that is exported."""

import copy
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from sparring.config.network import NetworkSettings
from sparring.errors import ConfigError, GameError
from sparring.nets.body import Body
from sparring.nets.inputs import Inputs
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
_LEAST_STD = 0.05  # With less, a policy that is trained further can hardly explore.
_MEAN_GAIN = 0.2
_LOGIT_GAIN = 0.1
# A spatial head starts out much likelier to point near a unit than at empty ground, where the planes
# are zero. Pointing evenly at a thousand pixels, it can go for very long without a reward to learn from.
_SPATIAL_BIAS = 10.0


class ActionHeads(nn.Module):
    """One layer for all heads: the Gaussian's means, then each branch's logits.

    The Gaussian's log standard deviation is a free parameter or, if it is `squashed`, a second layer's output.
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
        deviation = max(deviation, _LEAST_STD)
        if self.log_std is not None:
            self.log_std.fill_(math.log(deviation * ACTION_RANGE))
        elif self.spread is not None:
            self.spread.weight.zero_()
            self.spread.bias.fill_(math.log(deviation))

    @torch.no_grad()
    def apply_temperature(self, temperature: float) -> None:
        """Raise every probability and density to the power `1 / temperature`. Forbidden choices stay so."""
        self.output.weight[self.continuous :] /= temperature
        self.output.bias[self.continuous :] /= temperature
        if (log_std := self.log_std if self.spread is None else self.spread.bias) is not None:
            log_std.add_(math.log(temperature) / 2)

    def for_game(self, continuous: Tensor) -> Tensor:
        """[N, A] stored samples, as the game got them."""
        return (Gaussian if self.spread is None else SquashedGaussian).for_game(continuous)


class Policy(nn.Module):
    """Observations, masks and memory in; a distribution and memory out. It keeps no per-agent state."""

    _body_class: ClassVar[type[Body]] = Body

    def __init__(self, spec: BehaviorSpec, settings: NetworkSettings, *, squashed: bool = False) -> None:
        super().__init__()
        _check_usable(spec)
        self.spec = spec
        # The user's own networks get pixels from 0 to 1.
        standardizes = settings.standardize_images and settings.body is None
        standardized = [each for each in spec.sensors if standardizes and each.name not in settings.encoders]
        boards = list(filter(settings.convolves, spec.sensors))
        self.inputs = Inputs(spec.sensors, settings.normalize, standardized, boards)
        self.body = self._body_class(spec.sensors, settings)
        self.heads = ActionHeads(self.body.width, spec, settings.convolutions[-1].channels, squashed)
        self.memory_size = self.body.memory_size

    def forward(
        self, observations: Sequence[Tensor], masks: Tensor, memory: Tensor
    ) -> tuple[ActionDistribution, Tensor]:
        """One step for each of N agents.

        Args:
            observations: one [N, *shape] tensor a sensor, raw; an image as bytes or as floats.
            masks: [N, sum of branches], true or 1.0 where allowed.
            memory: [N, memory size], zeros at the start of an episode.
        """
        inputs = self.inputs(observations)
        planes = self.body.encoder.planes(inputs)
        features, memory = self.body(inputs, memory, planes)
        return self.heads(features, masks, planes), memory

    def copied_weights(self) -> dict[str, Any]:
        """A `state_dict` that stands alone. `deepcopy` would copy the flat buffer behind it, the critic's part too."""
        return {
            key: value.to("cpu", copy=True) if isinstance(value, Tensor) else copy.deepcopy(value)
            for key, value in self.state_dict().items()
        }

    def over_windows(
        self, inputs: Sequence[Tensor], masks: Tensor, memory: Tensor, filled: Tensor
    ) -> ActionDistribution:
        """The distributions at the steps of windows, given the result of `self.inputs`; see `Memory.over_windows`."""
        planes = self.body.encoder.planes(inputs)
        return self.heads(self.body.over_windows(inputs, memory, filled, planes), masks, planes)


@torch.no_grad()
def check_forward(policy: Policy) -> None:
    """Try a subclass's own `forward`, and refuse a result that agents could not act on."""
    if type(policy).forward is Policy.forward:
        return
    spec, name, device = policy.spec, f"{type(policy).__name__}.forward", next(policy.parameters()).device
    for rows in (2, 1):  # Code that squeezes, or that broadcasts across rows, works for one of these only.
        observations = [
            torch.zeros(rows, *sensor.shape, dtype=getattr(torch, sensor.dtype), device=device)
            for sensor in spec.sensors
        ]
        masks = torch.ones(rows, sum(spec.branches), dtype=torch.bool, device=device)
        match policy(observations, masks, torch.zeros(rows, policy.memory_size, device=device)):
            case ActionDistribution(Gaussian() | None as gaussian, [*branches]), memory if all(
                isinstance(branch, Categorical) for branch in branches
            ):
                found = {
                    "mean": gaussian and _shape(gaussian.mean),
                    "log_std": gaussian and _shape(gaussian.log_std),
                    "logits": [_shape(branch.logits) for branch in branches],
                    "memory": _shape(memory),
                }
            case _:
                raise ConfigError(
                    f"{name} must return two things: ActionDistribution(a Gaussian or None, a list with a "
                    "Categorical for each branch), and the next memory. Take those classes from sparring.extend."
                )
        values = [rows, spec.continuous] if spec.continuous else None
        logits = [[rows, size] for size in spec.branches]
        needed = {"mean": values, "log_std": values, "logits": logits, "memory": [rows, policy.memory_size]}
        for part, shape in needed.items():
            if found[part] != shape:
                raise ConfigError(
                    f"{name} returned {found[part]} as the shape of its {part} for a batch of {rows}. "
                    f"Make that {shape} ({spec.describe()})."
                )


def _shape(value: object) -> list[int] | str:
    return list(value.shape) if isinstance(value, Tensor) else f"a {type(value).__name__}"


def _check_usable(spec: BehaviorSpec) -> None:
    if not any(all(sensor.shape) for sensor in spec.sensors):
        raise GameError(
            f"The agents observe nothing ({spec.describe()}). "
            "Set the observation size in Behavior Parameters, or add a sensor."
        )
    if not spec.components or 0 in spec.branches:
        raise GameError(
            f"The agents have no actions, or a branch has size 0 ({spec.describe()}). "
            "Set the actions in Behavior Parameters."
        )
    pixels = 0 if spec.screen is None else spec.screen.shape[1] * spec.screen.shape[2]
    if any(spec.branches[branch] != pixels for branch in spec.spatial):
        raise GameError(
            f"A spatial branch must have one choice for each pixel of the feature layers ({spec.describe()})."
        )
