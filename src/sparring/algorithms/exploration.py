"""Random actions that are held for several steps (Dabney et al., 2021). `D` counts the agents that decide."""

from typing import TYPE_CHECKING, Any

import numpy as np

from sparring.experience.table import Decisions
from sparring.spec import BehaviorSpec
from sparring.steps import Array

if TYPE_CHECKING:
    from sparring.fast.actors import Actor

_LONGEST_HOLD, _TAIL = 100, 1.5  # The chance of a hold of n steps falls as n ** -_TAIL.
_WEIGHTS = np.arange(1, _LONGEST_HOLD + 1) ** -_TAIL
_CHANCES = _WEIGHTS / _WEIGHTS.sum()
_MEAN_HOLD = float(_CHANCES @ np.arange(1, _LONGEST_HOLD + 1))
_INSIDE = 0.999  # of the range, so that an action has a finite value before `tanh`


class HeldActions:
    """Replaces a `share` of a squashed policy's decisions. Noise that is new at each step cancels, and goes nowhere.

    An actor is not told who decides, so a hold belongs to a row. Most games report their agents in one order.
    """

    def __init__(self, spec: BehaviorSpec, rng: np.random.Generator) -> None:
        self.share = 0.0
        self._spec, self._rng = spec, rng
        self._steps_left = np.zeros(0, np.int64)  # [rows]
        # [rows, A + K] the continuous values, then a liking for each choice, since masks may change meanwhile
        self._held = np.zeros((0, spec.continuous + sum(spec.branches)), np.float32)

    def change(self, decisions: Decisions, masks: Array) -> Decisions:
        """The decisions, with those of the rows that are held replaced in place."""
        if not self.share or not len(rows := self._rows_held(len(masks))):
            return decisions
        (for_game, discrete), count = decisions.actions, self._spec.continuous
        for_game[rows] = self._held[rows, :count]
        decisions.continuous[rows] = np.arctanh(for_game[rows])
        liking, first = np.where(masks[rows], self._held[rows, count:], -np.inf), 0
        for branch, size in enumerate(self._spec.branches):
            discrete[rows, branch] = liking[:, first : first + size].argmax(axis=1)
            first += size
        return decisions

    def state_dict(self) -> dict[str, Any]:
        state = {"share": self.share, "steps_left": self._steps_left.copy(), "held": self._held.copy()}
        return state | {"rng": self._rng.bit_generator.state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.share, self._rng.bit_generator.state = state["share"], state["rng"]
        self._steps_left, self._held = np.array(state["steps_left"]), np.array(state["held"])

    def _rows_held(self, count: int) -> Array:
        """Start new holds among so many rows, and spend a step of each."""
        if (missing := count - len(self._held)) > 0:
            self._steps_left = np.pad(self._steps_left, (0, missing))
            self._held = np.pad(self._held, ((0, missing), (0, 0)))
        left, rng = self._steps_left[:count], self._rng
        chance = self.share / (self.share + _MEAN_HOLD * (1 - self.share))
        if len(new := np.flatnonzero((left == 0) & (rng.random(count) < chance))):
            left[new] = 1 + rng.choice(_LONGEST_HOLD, len(new), p=_CHANCES)
            self._held[new] = rng.uniform(-_INSIDE, _INSIDE, (len(new), self._held.shape[1]))
        rows = left.nonzero()[0]
        left[rows] -= 1
        return rows


class ExploringActor:
    """An actor whose decisions give way to held actions."""

    def __init__(self, actor: "Actor", held: HeldActions) -> None:
        self._actor, self._held, self.name = actor, held, actor.name

    def __call__(self, observations: list[Array], masks: Array, memory: Array) -> Decisions:
        return self._held.change(self._actor(observations, masks, memory), masks)
