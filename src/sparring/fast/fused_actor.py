"""Acting without PyTorch: BLAS products and compiled element-wise kernels."""

import numpy as np
from torch import nn

from sparring.experience.table import Decisions
from sparring.fast.elementwise import swish
from sparring.fast.head_kernels import choose_continuous, choose_discrete, choose_squashed
from sparring.fast.plain import PlainInputs
from sparring.nets.policy import Policy
from sparring.steps import Actions, Array


class FusedActor:
    """An `Actor` for a plain policy. It reads the weights through views, so build it after the optimiser."""

    name = "fused CPU kernels"

    def __init__(self, policy: Policy, deterministic: bool, rng: np.random.Generator) -> None:
        self._inputs = PlainInputs(policy)
        self._layers = [_views(layer) for layer in policy.body.stack.layers]
        self._heads = _views(policy.heads.output)
        self._log_std = None if policy.heads.log_std is None else policy.heads.log_std.detach().numpy()
        self._spread = None if policy.heads.spread is None else _views(policy.heads.spread)
        self._continuous = policy.spec.continuous
        self._branches = np.array(policy.spec.branches, np.int64)
        self._components = policy.spec.components
        self._deterministic = deterministic
        self._rng = rng

    def __call__(self, observations: list[Array], masks: Array, memory: Array) -> Decisions:
        units = self._inputs(observations)
        for weight, bias in self._layers:
            units = units.dot(weight)
            swish(units, bias)
        outputs = units.dot(self._heads[0])
        outputs += self._heads[1]

        count = len(outputs)
        log_prob = np.empty((count, self._components), np.float32)
        continuous = for_game = outputs[:, :0]
        discrete = np.empty((count, 0), np.int64)
        if self._log_std is not None:
            continuous, for_game = choose_continuous(outputs, self._log_std, self._noise(count), log_prob)
        elif self._spread is not None:
            spread = units.dot(self._spread[0]) + self._spread[1]
            continuous, for_game = choose_squashed(outputs, spread, self._noise(count), log_prob)
        if len(self._branches):
            uniform = self._rng.random((count, len(self._branches)))
            masks = np.ascontiguousarray(masks)
            discrete = choose_discrete(outputs, masks, self._branches, uniform, self._deterministic, log_prob)
        return Decisions(Actions(for_game, discrete), continuous, log_prob, memory)

    def _noise(self, count: int) -> Array:
        shape = count, self._continuous
        return (
            np.zeros(shape, np.float32)
            if self._deterministic
            else self._rng.standard_normal(shape, np.float32)
        )


def _views(layer: nn.Module) -> tuple[Array, Array]:
    """[inputs, outputs] weights and [outputs] biases."""
    weight, bias = (parameter.detach().numpy() for parameter in layer.parameters())
    return weight.T, bias
