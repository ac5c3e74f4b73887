"""A behavior's two spaces together, and the batching of what its agents report."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import Space

from sparring.engines.python.actions import Controls
from sparring.engines.python.answers import as_dict
from sparring.engines.python.observations import MASK_KEY, Observer
from sparring.spec import BehaviorSpec
from sparring.steps import TERMINATED, TRUNCATED, Steps

# Agent, observation, reward, ending, and mask or None. A plain tuple, because one is made at every step.
Row = tuple[int, Any, float, int, Any]


def last_row(agent: int, observation: Any, reward: float, terminated: bool) -> Row:
    """The end of an episode. The observation is copied: a game may write the next into the same array."""
    kept = observation.copy() if isinstance(observation, np.ndarray) else copy.deepcopy(observation)
    return agent, kept, reward, TERMINATED if terminated else TRUNCATED, None


class Codec:
    """Translates between a game's values and our columns."""

    def __init__(self, behavior: str, observation_space: Space[Any], action_space: Space[Any]) -> None:
        self.spaces = observation_space, action_space
        self.observer = Observer(behavior, observation_space)
        self.controls = Controls(behavior, action_space)
        self.spec = BehaviorSpec(
            self.observer.sensors,
            self.controls.continuous,
            self.controls.branches,
            actions=self.controls.actions,
            one_hots=self.observer.one_hots,
        )

    def find_mask(self, observation: Any, info: Any, what: str = "its info") -> Any:
        """Nothing else reads `info`, so this is where it has to be a dict. Messages call it `what`."""
        if self.observer.holds_mask:
            return self.observer.mask_in(observation)
        return as_dict(info, what).get(MASK_KEY)

    def steps(self, rows: Sequence[Row]) -> Steps:
        agents, observations, rewards, endings, masks = zip(*rows, strict=True)
        return Steps.solo(
            np.array(agents, np.int64),
            self.observer.from_rows(observations),
            np.array(rewards, np.float32),
            np.array(endings, np.int8),
            self.controls.masks(masks),
        )
