"""A user's function as a player: it is shown one agent's observation, and returns its action, in the game's terms."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from sparring.engines.base import Env, declared_spaces
from sparring.engines.python.actions import ActionWriter
from sparring.engines.python.observations import ObservationReader
from sparring.engines.wrappers.episode import action_space, observation_of
from sparring.errors import ConfigError
from sparring.steps import Actions, Array


class FunctionPlayer:
    """Calls `function(observation)`, or `function(observation, action_mask)` if it needs two arguments.

    A Python game's values are in its own spaces. Those of any other game are as `UnityGymEnv` has them.
    """

    def __init__(self, function: Callable[..., Any], name: str, behavior: str, env: Env) -> None:
        self._function, self._name, spec = function, name, env.behaviors[behavior]
        self._takes_mask = _needs_two_arguments(function)
        self._observe: Callable[[list[Array], Array], Any] = lambda sensors, _: observation_of(spec, sensors)
        self._space = action_space(spec)
        if (spaces := declared_spaces(env, behavior)) is not None:
            self._observe, self._space = ObservationReader(behavior, spaces[0]).to_row, spaces[1]
        self._actions = ActionWriter(behavior, self._space)
        self._first_choices = np.cumsum((0, *spec.branches))[:-1]

    def __call__(self, observations: list[Array], masks: Array) -> Actions:
        chosen = [self._decide([each[row] for each in observations], mask) for row, mask in enumerate(masks)]
        return Actions(*map(np.stack, zip(*chosen, strict=True)))

    def _decide(self, sensors: list[Array], mask: Array) -> tuple[Array, Array]:
        action = self._function(self._observe(sensors, mask), *[mask.astype(np.int8)] * self._takes_mask)
        try:
            continuous, discrete = self._actions.from_row(action)
        except (LookupError, TypeError, ValueError):
            raise ConfigError(
                f"{self._name} returned {action!r:.200}. Return a member of {self._space}."
            ) from None
        # In a branch with nothing allowed, any choice will do.
        if (
            len(mask)
            and (mask[self._first_choices + discrete] < np.maximum.reduceat(mask, self._first_choices)).any()
        ):
            raise ConfigError(
                f"{self._name} returned {action!r:.200}, which the action mask {mask.astype(int).tolist()!s:.200} "
                "forbids. Give the function a second argument, action_mask, and choose where that is 1."
            )
        return continuous, discrete


def _needs_two_arguments(function: Callable[..., Any]) -> bool:
    """`Agent.act` and its like take the mask as an option."""
    parameters = list(inspect.signature(function).parameters.values())[1:2]
    return any(
        each.kind is each.POSITIONAL_OR_KEYWORD and (each.default is each.empty or each.name == "action_mask")
        for each in parameters
    )
