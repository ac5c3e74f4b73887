"""What a scene's rules offer to the simulation that runs them. `A` counts the scene's agents."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np

from sparring.engines.builtin.parameters import Parameter
from sparring.spec import BehaviorSpec
from sparring.steps import Actions, Array, Stat

TICK = 0.02  # seconds in one physics step


class Ledger:
    """Where a scene writes how its agents fare."""

    def __init__(self, agents: int) -> None:
        self.age = np.zeros(agents, np.int64)  # ticks begun in this episode: Unity's StepCount
        self.reward = np.zeros(agents)  # since the last report: `=` is SetReward, `+=` is AddReward
        self.ending = np.zeros(agents, np.int8)  # TERMINATED here is EndEpisode
        self.stats: list[Stat] = []


class Scene(Protocol):
    """The rules of one game. An `agents` argument holds indices."""

    @property
    def behavior(self) -> str: ...

    @property
    def spec(self) -> BehaviorSpec:
        """The sensors as the trainer gets them, that is, stacked."""

    @property
    def count(self) -> int:
        """How many agents there are."""

    @property
    def decision_period(self) -> int:
        """Ticks from one decision to the next."""

    @property
    def max_step(self) -> int:
        """Ticks after which an episode is interrupted; 0 for never."""

    @property
    def parameters(self) -> Mapping[str, Parameter]:
        """The environment parameters that the scene reads, by name."""

    def begin(self, agents: Array) -> None:
        """Set these agents up for a new episode."""

    def observe(self, agents: Array, ledger: Ledger) -> list[Array]:
        """A new array a sensor. Called once for each row of a report, so it may move a stack on."""

    def masks(self, agents: Array) -> Array:
        """[agents, sum of branch sizes] bool, true where allowed."""

    def act(self, actions: Actions, ledger: Ledger) -> None:
        """Apply every agent's action for one tick."""

    def advance(self, ledger: Ledger) -> None:
        """Run physics for one tick."""


class FrameStack:
    """Each agent's latest frames, oldest first, with zeros from before the episode began."""

    def __init__(self, agents: int, depth: int, size: int) -> None:
        self._frames = np.zeros((agents, depth * size), np.float32)
        self._size = size

    def clear(self, agents: Array) -> None:
        self._frames[agents] = 0

    def push(self, agents: Array, frame: Array) -> Array:
        """Add a [agents, size] frame and return the [agents, depth * size] stacks."""
        stacks = np.concatenate([self._frames[agents, self._size :], frame], axis=1, dtype=np.float32)
        self._frames[agents] = stacks
        return stacks
