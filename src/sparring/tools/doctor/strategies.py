"""Ways to play without looking."""

from typing import NamedTuple

import numpy as np

from sparring.spec import BehaviorSpec
from sparring.steps import Actions, Array

_MOST_CHOICES_HELD, _MOST_SINGLES = 7, 12


class Strategy(NamedTuple):
    """Random actions, or the same ones every time. A masked choice gives way to a random one."""

    value: float | None = None  # of every continuous action
    choice: int | None = None  # in every branch that has so many
    only: int | None = None  # the one component that is held so, while the others are at 0

    def describe(self, spec: BehaviorSpec) -> str:
        if self.only is not None and self.only < spec.continuous:
            return f"only continuous action {self.only} at {self.value:g}"
        if self.only is not None:
            return f"only action {self.choice} of branch {self.only - spec.continuous}"
        parts = [f"every continuous action at {self.value:g}"] if spec.continuous else []
        return " and ".join(parts + [f"discrete action {self.choice}"] * bool(spec.branches))

    def act(self, spec: BehaviorSpec, masks: Array, rng: np.random.Generator) -> Actions:
        shape = len(masks), spec.continuous
        continuous = rng.uniform(-1, 1, shape) if self.value is None else np.full(shape, self.value)
        if self.only is not None:
            continuous[:, np.arange(spec.continuous) != self.only] = 0
        discrete, start = np.zeros((len(masks), len(spec.branches)), np.int64), 0
        for branch, size in enumerate(spec.branches):
            lots = rng.random((len(masks), size))
            if self.choice is not None:
                lots[:, self.choice % size if self.only in (None, spec.continuous + branch) else 0] = 1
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


def single_strategies(spec: BehaviorSpec) -> list[Strategy]:
    """What `constant_strategies` leaves out: full throttle with no steering, say, and the later choices."""
    if spec.components == 1:
        later = range(_MOST_CHOICES_HELD, max(spec.branches, default=0))
        return [Strategy(0.0, choice) for choice in later[:_MOST_SINGLES]]
    singles = [Strategy(value, 0, index) for index in range(spec.continuous) for value in (1.0, -1.0)]
    for index, size in enumerate(spec.branches, spec.continuous):
        singles += [Strategy(0.0, choice, index) for choice in range(1, min(size, _MOST_CHOICES_HELD))]
    return singles[:_MOST_SINGLES]
