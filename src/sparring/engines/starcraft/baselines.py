"""A player that does not learn. It sees and acts through the same behaviors as those that do.

`D` counts deciding rows, and `P` a screen's pixels, row by row.
"""

import numpy as np

from sparring.engines.starcraft.agents import FUNCTION, MASTER, SUB, TARGET
from sparring.engines.starcraft.games import ATTACK, ENEMY, MOVE, NEUTRAL, OWN, SELECT_ARMY
from sparring.errors import ConfigError
from sparring.spec import BehaviorSpec
from sparring.steps import Array

_NEEDED_LAYERS = ("player_relative", "selected")


class ScriptedPlayer:
    """Goes for the middle of a beacon, the nearest shard, or the lowest enemy on the screen.

    As Master it takes the marines in turn. As Flat it selects the army and keeps it together.
    """

    def __init__(self, behavior: str, spec: BehaviorSpec, map_name: str, rng: np.random.Generator) -> None:
        (sensor,) = spec.sensors
        names = [layer.name for layer in sensor.layers]
        if not set(_NEEDED_LAYERS) <= set(names):
            raise ConfigError(
                f"The scripted player needs the layers {' and '.join(_NEEDED_LAYERS)}. "
                "Add them to env_settings.starcraft.layers."
            )
        self._behavior, self._branches, self._rng = behavior, len(spec.branches), rng
        self._one_goal = map_name == "MoveToBeacon"
        self._layers = [names.index(name) for name in _NEEDED_LAYERS]
        _, height, width = sensor.shape
        self._points = np.indices((height, width)).reshape(2, -1).T / (height, width)  # [P, 2]

    def __call__(self, screens: Array, masks: Array) -> Array:
        """[D, branches] choices."""
        side, selected = (screens[:, layer].reshape(len(screens), -1) for layer in self._layers)
        if self._behavior == MASTER:
            lots = self._rng.random(side.shape) + (side == OWN) * (2 - selected)
            return lots.argmax(axis=1, keepdims=True)
        target = self._target(side, selected)
        if self._behavior == SUB:
            return target[:, None]
        choices = np.zeros((len(screens), self._branches), np.int64)
        order = np.where((side == ENEMY).any(axis=1), ATTACK, MOVE)
        choices[:, FUNCTION] = np.where(masks[:, MOVE], order, SELECT_ARMY)
        choices[:, TARGET:] = target[:, None]  # and the victim, if that has a branch
        return choices

    def _target(self, side: Array, selected: Array) -> Array:
        """[D] pixels."""
        goals, enemies = side == NEUTRAL, side == ENEMY
        around = goals if self._one_goal else selected
        middle = around @ self._points / around.sum(axis=1, keepdims=True).clip(min=1)
        distance = np.square(self._points - middle[:, None]).sum(axis=2)
        nearest = np.where(goals, distance, distance + 2).argmin(axis=1)  # No squared distance reaches 2.
        lowest = (enemies * np.arange(side.shape[1])).argmax(axis=1)
        return np.where(enemies.any(axis=1), lowest, nearest)
