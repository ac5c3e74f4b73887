"""Acting with BLAS products and compiled element-wise kernels."""

import numpy as np
import torch
from torch import nn

from sparring.experience.table import Decisions
from sparring.fast.head_kernels import choose_continuous, choose_discrete, choose_squashed
from sparring.fast.layer_kernels import affine, swish_layer
from sparring.fast.lstm import step_once
from sparring.fast.plain import PlainInputs, is_dense
from sparring.fast.sensors import TensorInputs
from sparring.nets.policy import Policy
from sparring.steps import Actions, Array


class FusedActor:
    """An `Actor` on the CPU. It reads the weights through views, so build it after the optimiser.

    What comes before the memory is left to PyTorch, unless it is a plain stack.
    """

    def __init__(self, policy: Policy, deterministic: bool, rng: np.random.Generator) -> None:
        self._body = body = policy.body
        self._plain = PlainInputs(policy) if is_dense(body) else None
        self.name = "PyTorch's encoders and fused CPU kernels" if self._plain is None else "fused CPU kernels"
        self._inputs = TensorInputs(policy)
        self._layers = [_views(layer) for layer in body.stack.layers]
        self._lstm = None if body.memory is None else _views(body.memory)
        self._heads = _views(policy.heads.output)
        self._log_std = None if policy.heads.log_std is None else policy.heads.log_std.detach().numpy()
        self._spread = None if policy.heads.spread is None else _views(policy.heads.spread)
        self._continuous = policy.spec.continuous
        self._branches = np.array(policy.spec.branches, np.int64)
        self._components = policy.spec.components
        self._deterministic = deterministic
        self._rng = rng

    def __call__(self, observations: list[Array], masks: Array, memory: Array) -> Decisions:
        units = self._perceive(observations)
        if self._lstm is not None:
            units, memory = self._remember(units, memory, *self._lstm)
        outputs = affine(units, *self._heads)

        count = len(outputs)
        log_prob = np.empty((count, self._components), np.float32)
        continuous = for_game = outputs[:, :0]
        discrete = np.empty((count, 0), np.int64)
        if self._log_std is not None:
            continuous, for_game = choose_continuous(outputs, self._log_std, self._noise(count), log_prob)
        elif self._spread is not None:
            spread = affine(units, *self._spread)
            continuous, for_game = choose_squashed(outputs, spread, self._noise(count), log_prob)
        if len(self._branches):
            uniform = self._rng.random((count, len(self._branches)))
            masks = np.ascontiguousarray(masks)
            discrete = choose_discrete(outputs, masks, self._branches, uniform, self._deterministic, log_prob)
        return Decisions(Actions(for_game, discrete), continuous, log_prob, memory)

    def _perceive(self, observations: list[Array]) -> Array:
        if self._plain is None:
            with torch.inference_mode():
                return self._body.perceive(self._inputs(observations)).contiguous().numpy()
        units = self._plain(observations)
        for weight, bias in self._layers:
            units = swish_layer(units, weight, bias)
        return units

    @staticmethod
    def _remember(units: Array, memory: Array, *lstm: Array) -> tuple[Array, Array]:
        """`Memory.step`."""
        input_weight, state_weight, input_bias, state_bias = lstm
        width = state_weight.shape[1]
        gates = affine(units, input_weight, input_bias)
        gates += affine(memory[:, :width].copy(), state_weight, state_bias)
        after = step_once(gates, np.ascontiguousarray(memory))
        return after[:, :width].copy(), after

    def _noise(self, count: int) -> Array:
        shape = count, self._continuous
        return (
            np.zeros(shape, np.float32)
            if self._deterministic
            else self._rng.standard_normal(shape, np.float32)
        )


def _views(layer: nn.Module) -> list[Array]:
    return [parameter.detach().numpy() for parameter in layer.parameters()]
