"""What a scene is."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from tests.fake_unity.wire import Record


class Brain(NamedTuple):
    continuous: int = 0
    branches: tuple[int, ...] = ()


class Tick(NamedTuple):
    """One message to the trainer."""

    records: dict[str, list[Record]]  # by "<behavior>?team=<number>"
    returns: Sequence[float] = ()  # of the episodes that these records end, for the game's own score
    side_channel: bytes = b""


class Scene(Protocol):
    brains: dict[str, Brain]

    def reset(self, rng: np.random.Generator) -> Tick:
        """Start all episodes afresh. `rng` has the trainer's seed, and is the same object every time."""

    def step(self, actions: dict[str, tuple[np.ndarray, np.ndarray]]) -> Tick:
        """Take the continuous and discrete actions of the deciding records, by key, if it had any."""


class Scripted:
    """Sends the given ticks over and over, and keeps the actions that it gets."""

    def __init__(self, brains, ticks):
        self.brains, self.ticks, self.actions = brains, ticks, []

    def reset(self, rng):
        self._sent = 0
        return self.ticks[0]

    def step(self, actions):
        self.actions.append(actions)
        self._sent += 1
        return self.ticks[self._sent % len(self.ticks)]
