"""Ways to play without looking."""

from typing import NamedTuple

import numpy as np

from sparring.spec import BehaviorSpec
from sparring.steps import Actions, Array

_MOST_CHOICES_HELD = 7


class Strategy(NamedTuple):
    """Random actions, or the same ones every time. A masked choice gives way to a random one."""

    value: float | None = None  # of every continuous action
    choice: int | None = None  # in every branch that has so many

    def describe(self, spec: BehaviorSpec) -> str:
        parts = [f"every continuous action at {self.value:g}"] if spec.continuous else []
        return " and ".join(parts + [f"discrete action {self.choice}"] * bool(spec.branches))

    def act(self, spec: BehaviorSpec, masks: Array, rng: np.random.Generator) -> Actions:
        shape = len(masks), spec.continuous
        continuous = rng.uniform(-1, 1, shape) if self.value is None else np.full(shape, self.value)
        discrete, start = np.zeros((len(masks), len(spec.branches)), np.int64), 0
        for branch, size in enumerate(spec.branches):
            lots = rng.random((len(masks), size))
            if self.choice is not None:
                lots[:, self.choice % size] = 1
            discrete[:, branch] = (lots + 2 * masks[:, start : start + size]).argmax(axis=1)
            start += size
        return Actions(continuous.astype(np.float32), discrete)


RANDOM = Strategy()
STILL = Strategy(0.0, 0)  # By Unity's convention, action 0 of a branch does nothing.


def constant_strategies(specs: list[BehaviorSpec]) -> list[Strategy]:
    """Standing still, then both ends of the continuous actions, and the first few choices."""
    widest = max((size for spec in specs for size in spec.branches), default=1)
    count = max(min(widest, _MOST_CHOICES_HELD), 3 if any(spec.continuous for spec in specs) else 1)
    return [Strategy((0.0, 1.0, -1.0)[choice % 3], choice) for choice in range(count)]
