"""The part that actors and critics have in common."""

from collections.abc import Sequence

from torch import Tensor, nn

from sparring.config.network import NetworkSettings
from sparring.nets.encoder import SensorEncoder
from sparring.nets.layers import HyperLayer, SwishStack
from sparring.nets.memory import Memory
from sparring.spec import Sensor


class Body(nn.Module):
    """Sensor encoders, hidden layers (the last generated from the goal, if there is one), then memory."""

    def __init__(self, sensors: Sequence[Sensor], settings: NetworkSettings, extra_inputs: int = 0) -> None:
        super().__init__()
        hidden, depth = settings.hidden_units, max(settings.num_layers, 1)
        self.encoder = SensorEncoder(sensors, settings)
        conditioned = settings.goal_conditioning_type == "hyper" and self.encoder.goal_width > 0
        self.stack = SwishStack(self.encoder.width + extra_inputs, hidden, depth - conditioned)
        self.hyper = HyperLayer(self.stack.width, hidden, self.encoder.goal_width) if conditioned else None
        self.memory = None if settings.memory is None else Memory(hidden, settings.memory.memory_size)
        self.width = hidden if self.memory is None else self.memory.width
        self.memory_size = 0 if self.memory is None else self.memory.size

    def forward(
        self, inputs: Sequence[Tensor], memory: Tensor, planes: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """One step for each of N agents: [N, width] features, and their next [N, memory size] memories."""
        features = self.perceive(inputs, planes)
        return (features, memory) if self.memory is None else self.memory.step(features, memory)

    def over_windows(
        self, inputs: Sequence[Tensor], memory: Tensor, filled: Tensor, planes: Tensor | None = None
    ) -> Tensor:
        """[N, width] features of the steps of several windows; see `Memory.over_windows`."""
        features = self.perceive(inputs, planes)
        return features if self.memory is None else self.memory.over_windows(features, memory, filled)

    def perceive(self, inputs: Sequence[Tensor], planes: Tensor | None = None) -> Tensor:
        """[N, hidden units] features of each step alone, before memory. For `planes`, see `SensorEncoder`."""
        return self.digest(*self.encoder(inputs, planes))

    def digest(self, encoding: Tensor, goal: Tensor | None) -> Tensor:
        """The hidden layers alone. Any `extra_inputs` stand after the sensors' encoding."""
        features = self.stack(encoding)
        return features if self.hyper is None else self.hyper(features, goal)
