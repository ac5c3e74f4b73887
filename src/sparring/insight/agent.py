"""A trained policy in the user's own loop."""

from typing import Any

import numpy as np
from gymnasium import Space

from sparring.envs.python.actions import Controls
from sparring.envs.python.observations import MASK_KEY, Observer
from sparring.errors import CheckpointError
from sparring.insight.models import Model
from sparring.spec import BehaviorSpec


class Agent:
    """Plays one agent, in Gymnasium's terms. Made by `sparring.load`; each agent of a game needs its own."""

    def __init__(self, model: Model, observation_space: Space[Any], action_space: Space[Any]) -> None:
        self._model = model
        self._observer = Observer(model.behavior, observation_space)
        self._controls = Controls(model.behavior, action_space)
        game = BehaviorSpec(self._observer.sensors, self._controls.continuous, self._controls.branches)
        if not _fits(model.spec, game):
            raise CheckpointError(
                f"The model {model.behavior!r} does not fit these spaces.\n  They give: {game.describe()}\n"
                f"  The model takes: {model.spec.describe()}\nPass the spaces of the game that it was trained on."
            )
        self.reset()

    def reset(self) -> None:
        """Clear the memory. Call it at the start of each episode."""
        self._memory = np.zeros((1, self._model.memory_size), np.float32)

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        """An action from the action space. A mask inside a Dict observation is found by itself."""
        if action_mask is None and self._observer.holds_mask:
            action_mask = observation[MASK_KEY]
        columns = zip(self._observer.from_rows([observation]), self._model.spec.sensors, strict=True)
        observations = [values.reshape(1, *sensor.shape) for values, sensor in columns]
        decisions = self._model.actor(observations, self._controls.masks([action_mask]), self._memory)
        self._memory = decisions.memory
        return self._controls.to_rows(decisions.actions)[0]


def _fits(model: BehaviorSpec, game: BehaviorSpec) -> bool:
    """Spaces cannot say "entities" or "small image", so a flat sensor stands for any of its size."""
    sensors = len(model.sensors) == len(game.sensors) and all(
        offered.shape in (wanted.shape, (np.prod(wanted.shape),))
        for wanted, offered in zip(model.sensors, game.sensors, strict=True)
    )
    return sensors and (model.continuous, model.branches) == (game.continuous, game.branches)
