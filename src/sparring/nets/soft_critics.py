"""SAC's critics. `N` counts rows, `S` reward streams and `A` continuous actions.

With memory, a critic starts a window from the *policy's* stored memory. Replay holds none of its own, and
that one tells it the episode so far, which zeros would not.
"""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sparring.config.network import NetworkSettings
from sparring.nets.body import Body
from sparring.nets.flat import FlatAdam
from sparring.nets.heads import value_heads
from sparring.nets.layers import SwishStack
from sparring.nets.policy import Policy
from sparring.spec import BehaviorSpec


class StateValue(nn.Module):
    """V(s)."""

    def __init__(self, spec: BehaviorSpec, settings: NetworkSettings, streams: int) -> None:
        super().__init__()
        self.body = Body(spec.sensors, settings)
        self.heads = value_heads(self.body.width, streams)

    def forward(self, inputs: Sequence[Tensor], memory: Tensor, filled: Tensor) -> Tensor:
        """[N, S] at the steps of several windows."""
        return self.heads(self.body.over_windows(inputs, memory, filled))


class ActionValue(nn.Module):
    """Q(s, a): continuous actions are an input, and each discrete choice has an output.

    Without memory the actions join the sensors. With it they join afterwards, in a layer of their own, so
    that asking about another action does not rewrite the history of later steps.
    """

    def __init__(self, spec: BehaviorSpec, settings: NetworkSettings, streams: int) -> None:
        super().__init__()
        early = spec.continuous if settings.memory is None else 0
        late = spec.continuous - early
        self.body = Body(spec.sensors, settings, extra_inputs=early)
        self.late = SwishStack(self.body.width + late, settings.hidden_units, depth=1 if late else 0)
        self._shape = streams, max(sum(spec.branches), 1)
        self.heads = value_heads(self.late.width, streams, self._shape[1])

    def forward(
        self, inputs: Sequence[Tensor], memory: Tensor, filled: Tensor, candidates: Sequence[Tensor]
    ) -> list[Tensor]:
        """[N, S, choices] for each of several [N, A] actions in the game's scale. The sensors are encoded once."""
        if not candidates[0].shape[1]:
            return [self._judge(self.body.over_windows(inputs, memory, filled))] * len(candidates)
        if self.body.memory is None:
            encoding, goal = self.body.encoder(inputs)
            return [
                self._judge(self.body.digest(torch.cat([encoding, each], dim=1), goal)) for each in candidates
            ]
        state = self.body.over_windows(inputs, memory, filled)
        return [self._judge(self.late(torch.cat([state, each], dim=1))) for each in candidates]

    def _judge(self, features: Tensor) -> Tensor:
        return self.heads(features).unflatten(1, self._shape)


class SoftCritics(nn.Module):
    """Everything that SAC fits by regression: twin action values, and the state value."""

    def __init__(self, spec: BehaviorSpec, settings: NetworkSettings, streams: int) -> None:
        super().__init__()
        self.q1, self.q2 = (ActionValue(spec, settings, streams) for _ in range(2))
        self.value = StateValue(spec, settings, streams)


class Target:
    """A copy of the state value that trails it. Its weights are one flat buffer, laid out like the original's."""

    def __init__(self, critics: SoftCritics, optimizer: FlatAdam, tau: float) -> None:
        self.network, self.tau = copy.deepcopy(critics.value), tau
        trained = [parameter for parameter in critics.value.parameters() if parameter.requires_grad]
        start = int(trained[0].storage_offset())
        self.followed = optimizer.values[start:]  # The state value is the last of the critics.
        self.values = self.followed.clone()
        copies = (parameter for parameter in self.network.parameters() if parameter.requires_grad)
        for own, original in zip(copies, trained, strict=True):
            offset = original.storage_offset() - start
            own.data = self.values.as_strided(original.shape, original.stride(), offset)
        self.network.requires_grad_(False)

    def move(self) -> None:
        self.values.lerp_(self.followed, self.tau)


class SoftNetworks(NamedTuple):
    """All that a gradient step changes."""

    policy: Policy
    critics: SoftCritics
    target: Target
    optimizers: dict[str, FlatAdam]  # of "policy", "critics" and "alphas", which holds their logarithms
