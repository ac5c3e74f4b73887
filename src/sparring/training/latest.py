"""What a behavior's latest episodes say about the weights that it has now."""

import math
from collections import deque
from itertools import repeat
from typing import NamedTuple

import numpy as np

from sparring.steps import Array

_FEWEST = 5  # episodes from which a change can be seen
_STANDARD_ERRORS = 3  # by which two means must differ; a best model's is the highest of many
_LEAST_GAP = 0.01  # as a share of the reward


class Recent(NamedTuple):
    """The latest episodes, back to where the reward last changed."""

    rewards: Array  # [E]
    lag: float  # about how many steps ago the last few of them began
    outlasted: bool  # Those under way have grown longer than any of these, which therefore tell little.

    def clearly_below(self, reward: float, episodes: int, error: float) -> bool:
        """Than a mean `reward` over so many `episodes`. Its standard `error` is 0 if it was not recorded."""
        variance = self.rewards.var()
        noise = math.sqrt(variance / len(self.rewards) + max(error**2, variance / episodes))
        return bool(reward - self.rewards.mean() > max(_STANDARD_ERRORS * noise, _LEAST_GAP * abs(reward)))


class Latest:
    def __init__(self, most: int) -> None:
        self.ended = 0
        self._episodes: deque[tuple[int, float, int]] = deque(maxlen=max(most, _FEWEST))

    def add(self, step: int, rewards: list[float], lengths: list[int]) -> None:
        self.ended += len(rewards)
        self._episodes.extend(zip(repeat(step), rewards, lengths))

    def recent(self, step: int, agents: int) -> Recent | None:
        """None until there is an episode for every agent: the first to end are the shortest, and no fair sample."""
        if self.ended < max(agents, _FEWEST):
            return None
        ends, rewards, lengths = np.array(self._episodes)[::-1].T  # [E] each, the latest first
        size = _FEWEST
        while size < len(rewards) and not _differ(rewards[:size], rewards[size : 2 * size]):
            size *= 2
        ends, rewards, lengths = ends[:size], rewards[:size], lengths[:size]
        unfinished = step - ends[-1] - lengths[:-1].sum()  # steps since the first ended that are in none
        lag = step - ends[_FEWEST - 1] + agents * lengths.mean()
        return Recent(rewards, float(lag), bool(unfinished > agents * lengths.max()))


def _differ(later: Array, earlier: Array) -> bool:
    error = math.sqrt(later.var() / len(later) + earlier.var() / len(earlier))
    gap = abs(later.mean() - earlier.mean())
    return len(earlier) >= _FEWEST and gap > max(_STANDARD_ERRORS * error, _LEAST_GAP * abs(later.mean()))
