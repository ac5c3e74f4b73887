"""What the learned reward streams have in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from torch import Tensor, nn

from sparring.config.network import NetworkSettings
from sparring.nets.body import Body
from sparring.nets.inputs import Inputs
from sparring.rewards.transitions import Transitions
from sparring.spec import Sensor
from sparring.steps import Array


class RewardModel(nn.Module, ABC):
    """A network that pays for transitions. It has a normaliser of its own, and no memory."""

    # Whether an ending stops the stream. Novelty goes on, or else dying would be the dullest thing to do.
    episodic: ClassVar[bool] = False

    def __init__(self, sensors: Sequence[Sensor], settings: NetworkSettings) -> None:
        super().__init__()
        self.inputs = Inputs(sensors, settings.normalize)

    def observe(self, observations: Sequence[Array], rows: Array) -> None:
        """Take newly played rows into the normaliser."""
        self.inputs.observe(observations, rows)

    @abstractmethod
    def reward(self, batch: Transitions) -> Tensor:
        """[N] before `strength`. Changes nothing."""

    @abstractmethod
    def loss(self, batch: Transitions) -> tuple[Tensor, dict[str, Tensor]]:
        """What one training step minimises, and figures by TensorBoard tag."""


def memoryless_body(sensors: Sequence[Sensor], settings: NetworkSettings, extra_inputs: int = 0) -> Body:
    return Body(sensors, settings.model_copy(update={"memory": None}), extra_inputs)
