"""Acting on the CPU while learning on a GPU."""

import copy

import numpy as np

from sparring.experience.table import Decisions
from sparring.fast.fused_actor import FusedActor
from sparring.nets.policy import Policy
from sparring.steps import Array


class CopyActor:
    """An `Actor` for a small policy on a GPU, where a decision would wait longer for transfers than for sums.

    It acts with a copy on the CPU, which it refreshes when PyTorch has counted a change to the original.
    """

    def __init__(self, policy: Policy, deterministic: bool, rng: np.random.Generator) -> None:
        self._policy, self._copy = policy, copy.deepcopy(policy).cpu()
        self._watched = [*policy.parameters(), *policy.buffers()]
        self._changes = self._count_changes()
        self._actor = FusedActor(self._copy, deterministic, rng)
        self.name = f"{self._actor.name} on a copy"

    def __call__(self, observations: list[Array], masks: Array, memory: Array) -> Decisions:
        if (changes := self._count_changes()) != self._changes:
            self._copy.load_state_dict(self._policy.state_dict())
            self._changes = changes
        return self._actor(observations, masks, memory)

    def _count_changes(self) -> int:
        return sum(tensor._version for tensor in self._watched)
