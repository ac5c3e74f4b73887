"""The magnet of magnetic mirror descent (Sokota et al., 2023), for on-policy self-play."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from sparring.algorithms.advantages import RolloutT, importance_weights
from sparring.nets.policy import Policy
from sparring.steps import Array

_RATE = 0.2  # the share of the way to the policy's weights that it moves at each update


class Magnet:
    """Pulls a policy towards a running average of its own weights.

    Two sides that each climb their own gradient circle around the equilibrium, as in rock, paper, scissors. The
    pull damps that. An entropy bonus does too, but it also moves the equilibrium, and a magnet that follows does not.
    """

    def __init__(self, policy: Policy, strength: float) -> None:
        self._policy, self._strength = policy, strength
        self._average: Policy | None = None
        self._weights: Tensor | None = None  # They start as the policy's, which may yet be loaded.

    @torch.no_grad()
    def pull(self, rollout: RolloutT, windows: Array) -> RolloutT:
        """Lower the advantages by `strength * log(policy / magnet)`, which gives the gradient of that KL penalty."""
        if not self._strength:
            return rollout
        present = parameters_to_vector(self._policy.parameters())
        self._weights = present if self._weights is None else self._weights.to(present).lerp(present, _RATE)
        self._average = self._average or copy.deepcopy(self._policy)
        self._average.load_state_dict(self._policy.state_dict())  # for the normalisers
        vector_to_parameters(self._weights.clone(), self._average.parameters())
        magnet, _ = importance_weights(self._average, rollout.experience, windows)
        log_ratio = np.where(rollout.active, rollout.experience.log_prob - magnet.log_prob, 0).sum(axis=1)
        return replace(rollout, advantages=rollout.advantages - np.float32(self._strength) * log_ratio)

    def state_dict(self) -> dict[str, Any]:
        return {} if self._weights is None else {"magnet": self._weights.cpu()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._weights = state.get("magnet")
