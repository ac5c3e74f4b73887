"""The network that acts, and the only one that is exported."""

import copy
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from sparring.config.network import NetworkSettings
from sparring.errors import GameError
from sparring.nets.body import Body
from sparring.nets.heads import ActionHeads
from sparring.nets.inputs import Inputs
from sparring.ops.distributions import ActionDistribution
from sparring.spec import BehaviorSpec


class Policy(nn.Module):
    """Observations, masks and memory in; a distribution and memory out. It keeps no per-agent state."""

    def __init__(self, spec: BehaviorSpec, settings: NetworkSettings, *, squashed: bool = False) -> None:
        super().__init__()
        _check_usable(spec)
        self.spec = spec
        own = [each for each in spec.sensors if each.name not in settings.encoders]
        self.inputs = Inputs(spec.sensors, settings.normalize, own if settings.standardize_images else ())
        self.body = Body(spec.sensors, settings)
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
