"""What a reward signal is, and what it reads.

`N` counts transitions, `A` continuous actions and `B` discrete branches.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import torch
from pydantic import model_validator
from torch import Tensor, nn
from torch.nn import functional as F

from sparring.config.fields import NonNegative, PositiveCount, derive
from sparring.config.network import NetworkSettings
from sparring.config.rewards import RewardSettings
from sparring.experience.table import Experience
from sparring.nets.body import Body
from sparring.nets.inputs import Inputs
from sparring.spec import BehaviorSpec
from sparring.steps import TERMINATED, TRUNCATED, Array


class Transitions:
    """N transitions in no particular order, played or demonstrated, as tensors on the signal's device.

    They are the `rows` of `table`. A tensor is copied out of it when it is first asked for.
    """

    def __init__(
        self,
        table: Experience,
        rows: Array,
        device: torch.device,
        scale_actions: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        """`scale_actions` turns the table's continuous actions into those that the game got."""
        self.table, self.rows, self.device = table, rows, device
        self._next_rows, self._scale_actions = table.successor[rows], scale_actions

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def observations(self) -> list[Tensor]:
        """One [N, *shape] tensor for each of `spec.sensors`, as the game sent it. An image may be uint8."""
        return [self._tensor(sensor[self.rows]) for sensor in self.table.observations]

    @cached_property
    def next_observations(self) -> list[Tensor]:
        """The observations after the action. At the end of an episode they are its last, not the next one's first."""
        return [self._tensor(sensor[self._next_rows]) for sensor in self.table.observations]

    @cached_property
    def continuous(self) -> Tensor:
        """[N, A] the continuous actions, from -1 to 1."""
        actions = self._tensor(self.table.continuous[self.rows])
        return actions if self._scale_actions is None else self._scale_actions(actions)

    @cached_property
    def discrete(self) -> Tensor:
        """[N, B] the choice in each branch."""
        return self._tensor(self.table.discrete[self.rows])

    @cached_property
    def masks(self) -> Tensor:
        """[N, sum of branch sizes] true for the choices that were allowed."""
        return self._tensor(self.table.masks[self.rows])

    @cached_property
    def reward(self) -> Tensor:
        """[N] what the game paid for the action, to the agent and to its group."""
        return self._tensor(self.table.reward[self._next_rows] + self.table.group_reward[self._next_rows])

    @cached_property
    def terminated(self) -> Tensor:
        """[N] true where the action ended the episode."""
        return self._tensor(self.table.ending[self._next_rows] == TERMINATED)

    @cached_property
    def truncated(self) -> Tensor:
        """[N] true where the episode was cut short after the action, as by a time limit."""
        return self._tensor(self.table.ending[self._next_rows] == TRUNCATED)

    def _tensor(self, values: Array) -> Tensor:
        return torch.from_numpy(values).to(self.device)


class SignalSettings(RewardSettings):
    """A reward stream other than the game's own."""

    learning_rate: NonNegative = 3e-4
    """Adam's step size, for a signal that learns."""


class RewardSignal(nn.Module, ABC):
    """One stream of rewards, with a discount, a strength and a value head of its own.

    A fixed signal defines `reward` alone. One that keeps counts or other statistics updates them in `observe`.
    One with trainable parameters defines `loss`. Checkpoints hold its `state_dict`: parameters, buffers and
    extra state.
    """

    Settings: ClassVar[type[RewardSettings]] = SignalSettings
    """Validates the signal's entry in `reward_signals`. Subclass it to add keys."""
    episodic: ClassVar[bool] = True
    """Whether the stream's return stops where an episode terminates."""

    def __init__(self, spec: BehaviorSpec, settings: Any, rng: np.random.Generator) -> None:
        """`settings` is an instance of `Settings`, and `rng` the behavior's seeded generator."""
        super().__init__()
        self.spec, self.settings, self.rng = spec, settings, rng

    @abstractmethod
    def reward(self, batch: Transitions) -> Tensor:
        """[N] rewards, before `strength`. It must change nothing: replay asks about a transition many times."""

    def observe(self, batch: Transitions) -> None:
        """See newly played transitions: each once, and before its reward is asked for."""

    def loss(self, batch: Transitions) -> tuple[Tensor, dict[str, Tensor]]:
        """The scalar that one step of Adam minimises, and scalar metrics by TensorBoard tag."""
        raise NotImplementedError("it has trainable parameters but no loss. Define one, or freeze them")


class Extrinsic(RewardSignal):
    """The game's own reward."""

    Settings = RewardSettings

    def reward(self, batch: Transitions) -> Tensor:
        return batch.reward


class RewardNetworkSettings(SignalSettings):
    """A reward stream that comes from one of the built-in networks."""

    encoding_size: PositiveCount | None = None
    """The old name of network_settings.hidden_units; used when network_settings is absent."""

    @model_validator(mode="after")
    def _follow_encoding_size(self) -> Self:
        if self.encoding_size is not None:
            derive(self, "network_settings", NetworkSettings(hidden_units=self.encoding_size))
        return self


class RewardNetwork(RewardSignal):
    """A signal that its `network_settings` shape. It has a normaliser of its own, and no memory."""

    def __init__(self, spec: BehaviorSpec, settings: RewardNetworkSettings, rng: np.random.Generator) -> None:
        super().__init__(spec, settings, rng)
        network = settings.network_settings
        self.inputs = Inputs(
            spec.sensors, network.normalize, boards=list(filter(network.convolves, spec.sensors))
        )

    def observe(self, batch: Transitions) -> None:
        self.inputs.observe(batch.table.observations, batch.rows)

    def build_body(self, extra_inputs: int = 0) -> Body:
        """A freshly initialised body."""
        network = self.settings.network_settings.model_copy(update={"memory": None})
        return Body(self.spec.sensors, network, extra_inputs)

    def action_vector(self, batch: Transitions) -> Tensor:
        """[N, A + sum of branch sizes] the continuous actions, then each choice one-hot."""
        choices = [F.one_hot(batch.discrete[:, at], size) for at, size in enumerate(self.spec.branches)]
        return torch.cat([batch.continuous, *choices], dim=1)
