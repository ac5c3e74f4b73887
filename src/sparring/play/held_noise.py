"""Exploration that lasts: the random number behind a discrete choice is kept for several decisions.

With a fresh number each time, an undecided agent dithers, and never learns what comes of walking on or of keeping
still. With a held one it repeats its choice, unless the policy's probabilities move away from that.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from sparring.experience.roster import Arrivals
from sparring.experience.table import Decisions
from sparring.play.collector import Collector
from sparring.steps import Array

if TYPE_CHECKING:
    from sparring.fast.actors import PolicyActor
    from sparring.nets.policy import Policy

# Holds follow Zipf's law, as in Dabney et al., 2021: most last one decision, and a few very many.
_ZIPF_EXPONENT, _LONGEST_HOLD = 2.0, 64


class HeldNoiseCollector(Collector):
    """While `holding()`, it keeps a number for each agent and branch. No number outlasts its episode."""

    _actor: "PolicyActor"

    def __init__(
        self,
        policy: "Policy",
        actor: "PolicyActor",
        rng: np.random.Generator,
        holding: Callable[[], bool],
        *,
        record: bool,
    ) -> None:
        super().__init__(policy.spec, actor, policy.memory_size, record=record)
        self._rng, self._holding = rng, holding
        self._uniform = np.zeros((0, len(policy.spec.branches)))  # [slots, branches]
        self._uses_left = np.zeros(self._uniform.shape, np.int64)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"uniform": self._uniform.copy(), "uses_left": self._uses_left.copy()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if "uniform" in state:  # Older checkpoints hold none.
            self._uniform, self._uses_left = np.array(state["uniform"]), np.array(state["uses_left"])

    def _decide(self, arrivals: Arrivals, rows: Array | slice, memory: Array) -> Decisions:
        if not self._holding():
            return super()._decide(arrivals, rows, memory)
        steps, uniform = arrivals.steps, self._draw(arrivals.slot[rows], arrivals.life["age"][rows] == 0)
        return self._actor(
            [sensor[rows] for sensor in steps.observations], steps.masks[rows], memory, uniform
        )

    def _draw(self, slots: Array, newborn: Array) -> Array:
        """[D, branches] numbers between 0 and 1 for the agents in D slots."""
        if missing := self.roster.capacity - len(self._uniform):
            self._uniform = np.pad(self._uniform, ((0, missing), (0, 0)))
            self._uses_left = np.pad(self._uses_left, ((0, missing), (0, 0)))
        uniform, uses_left = self._uniform[slots], self._uses_left[slots]
        spent = (uses_left == 0) | newborn[:, None]
        if count := np.count_nonzero(spent):
            uniform[spent] = self._rng.random(count)
            uses_left[spent] = np.minimum(self._rng.zipf(_ZIPF_EXPONENT, count), _LONGEST_HOLD)
        self._uniform[slots], self._uses_left[slots] = uniform, uses_left - 1
        return uniform
