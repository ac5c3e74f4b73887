"""A trained policy in the user's own loop."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import Space

from sparring.engines.python.codec import Codec
from sparring.spec import BehaviorSpec
from sparring.tools.models import Model


class Agent:
    """Plays one agent, in Gymnasium's terms. Made by `sparring.load`; each agent of a game needs its own."""

    def __init__(self, model: Model, observation_space: Space[Any], action_space: Space[Any]) -> None:
        codec = Codec(model.behavior, observation_space, action_space)
        self._observer, self._controls = codec.observer, codec.controls
        self._model = model.fitted(_shaped_like(model.spec, codec.spec), "these spaces")
        self.reset()

    def reset(self) -> None:
        """Clear the memory. Call it at the start of each episode."""
        self._memory = np.zeros((1, self._model.memory_size), np.float32)

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        """An action from the action space. A mask inside a Dict observation is found by itself."""
        if action_mask is None and self._observer.holds_mask:
            action_mask = self._observer.mask_in(observation)
        columns = zip(self._observer.from_rows([observation]), self._model.spec.sensors, strict=True)
        observations = [values.reshape(1, *sensor.shape) for values, sensor in columns]
        decisions = self._model.actor(observations, self._controls.masks([action_mask]), self._memory)
        self._memory = decisions.memory
        return self._controls.to_rows(decisions.actions)[0]


def _shaped_like(model: BehaviorSpec, game: BehaviorSpec) -> BehaviorSpec:
    """Spaces cannot say "entities" or "small image", so a flat sensor stands for any of its size."""
    by_name = {sensor.name: sensor for sensor in model.sensors}
    sensors = list(game.sensors)
    for index, (offered, in_its_place) in enumerate(zip(game.sensors, model.sensors, strict=False)):
        wanted = by_name.get(offered.name, in_its_place)
        if offered.shape in (wanted.shape, (math.prod(wanted.shape),)):
            sensors[index] = replace(offered, shape=wanted.shape, layers=wanted.layers)
    return replace(game, sensors=tuple(sensors), spatial=model.spatial, arguments=model.arguments)
