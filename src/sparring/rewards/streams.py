"""A behavior's reward streams, side by side."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np

from sparring.config.behavior import RewardSettings
from sparring.experience.table import Experience
from sparring.steps import TERMINATED, Array


class RewardSource(Protocol):
    """Where one stream's rewards come from."""

    def reward(self, experience: Experience) -> Array:
        """[N] what each row's action earned, unscaled. Rows without a successor may hold anything finite."""


class Extrinsic:
    """The game's own score: the agent's reward plus its group's."""

    def reward(self, experience: Experience) -> Array:
        return (experience.reward + experience.group_reward)[experience.successor]


class RewardStreams:
    """The S streams of `reward_signals`, each with its own gamma, strength and value head."""

    def __init__(self, signals: Mapping[str, RewardSettings]) -> None:
        self.names = list(signals)
        self._sources: list[RewardSource] = [_SOURCES[name]() for name in signals]
        self._gamma = np.array([signal.gamma for signal in signals.values()], np.float32)
        self._strength = np.array([signal.strength for signal in signals.values()], np.float32)

    def __len__(self) -> int:
        return len(self.names)

    def rewards(self, experience: Experience) -> Array:
        """[N, S] each row's rewards, times their strengths."""
        return np.stack([source.reward(experience) for source in self._sources], axis=1) * self._strength

    def discounts(self, experience: Experience) -> Array:
        """[N, S] gamma, or 0 where the row's action ended the episode. An interruption keeps gamma."""
        return self._gamma * (experience.ending[experience.successor] != TERMINATED)[:, None]


_SOURCES = {"extrinsic": Extrinsic}
