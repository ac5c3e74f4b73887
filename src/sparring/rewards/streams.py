"""A behavior's reward streams, side by side. `R` counts the transitions asked about."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np

from sparring.config.behavior import RewardSettings
from sparring.experience.table import Experience
from sparring.steps import TERMINATED, Array


class RewardSource(Protocol):
    """Where one stream's rewards come from."""

    def reward(self, table: Experience, rows: Array, score: Array) -> Array:
        """[R] what the action at each of the `rows` earned, unscaled. `score` is what the game paid for it."""


class Extrinsic:
    """The game's own score."""

    def reward(self, table: Experience, rows: Array, score: Array) -> Array:
        return score


_SOURCES = {"extrinsic": Extrinsic}


class RewardStreams:
    """The S streams of `reward_signals`, each with its own gamma, strength and value head."""

    def __init__(self, signals: Mapping[str, RewardSettings]) -> None:
        self.names = list(signals)
        self._sources: list[RewardSource] = [_SOURCES[name]() for name in signals]
        self._gamma = np.array([signal.gamma for signal in signals.values()], np.float32)
        self._strength = np.array([signal.strength for signal in signals.values()], np.float32)

    def __len__(self) -> int:
        return len(self.names)

    def for_agents(self, table: Experience, rows: Array) -> tuple[Array, Array]:
        """`for_outcomes` of agents that each learn alone: they are paid their own reward and their group's."""
        after = table.successor[rows]
        score = table.reward[after] + table.group_reward[after]
        return self.for_outcomes(table, rows, score, table.ending[after] == TERMINATED)

    def for_outcomes(self, table: Experience, rows: Array, score: Array, over: Array) -> tuple[Array, Array]:
        """[R, S] rewards times their strengths, and [R, S] discounts: gamma, or 0 where all is `over`."""
        rewards = np.stack([source.reward(table, rows, score) for source in self._sources], axis=1)
        return rewards * self._strength, self._gamma * ~over[:, None]

    def tags(self, pattern: str, values: Array) -> dict[str, float]:
        """Each stream's mean of [R, S] values, under a tag such as `Policy/{} Value`."""
        means = values.mean(axis=0).tolist()
        return {pattern.format(name.capitalize()): mean for name, mean in zip(self.names, means, strict=True)}
