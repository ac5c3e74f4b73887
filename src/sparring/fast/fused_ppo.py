"""PPO's gradient steps with an explicit backward pass: one compiled loop an update."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from sparring.algorithms.advantages import Rollout
from sparring.algorithms.base import ENTROPY, POLICY_LOSS, VALUE_LOSS, Metrics
from sparring.algorithms.on_policy import Critic
from sparring.algorithms.ppo import PPO, Coefficients
from sparring.fast.hardware import ThreadedAccelerator, useful_threads
from sparring.fast.head_kernels import Targets, categorical_gradient, gaussian_gradient, value_gradient
from sparring.fast.inputs import VectorInputs
from sparring.fast.layer_kernels import (
    adam,
    head_backward,
    head_forward,
    locate,
    stack_backward,
    stack_forward,
)
from sparring.nets.policy import Policy
from sparring.ops.compiled import kernel
from sparring.steps import Array


class _Stack(NamedTuple):
    """A stack of layers with the heads that sit on it, located in the flat buffer."""

    layers: Array  # [depth, 4]
    has_actions: bool  # whether the action heads sit on it
    has_values: bool  # whether the value heads do
    start: int  # its parameters, heads included, fill start:stop
    stop: int
    action_heads: Array  # [4]
    value_heads: Array  # [4]
    log_std: int  # where that parameter starts
    branches: Array  # [B] sizes


class FusedPPO(ThreadedAccelerator):
    """`PPO.optimize` for networks that are stacks of Swish layers, without memory.

    A separate critic shares no parameter with the actor, and Adam treats each parameter alone. So the two
    run through all minibatches on a thread each, with the result that one thread would get.
    """

    def __init__(self, ppo: PPO) -> None:
        super().__init__("fused CPU kernels", useful_threads(with_pytorch=True))
        self._inputs, self._optimizer = VectorInputs(ppo.policy), ppo.optimizer
        self._stacks = _stacks(ppo.policy, ppo.critic, len(ppo.optimizer.values))

    def optimize(self, rollout: Rollout, minibatches: Array, coefficients: Coefficients) -> Metrics:
        optimizer = self._optimizer
        targets = Targets.of(rollout, self._inputs(rollout.experience.observations))
        buffers = optimizer.values, optimizer.gradients, optimizer.means, optimizer.squares
        state = tuple(buffer.numpy() for buffer in buffers)
        order = np.ascontiguousarray(minibatches[:, :, 0])

        def descend(stack: _Stack) -> Array:
            return _descend(stack, state, optimizer.steps, targets, order, coefficients)

        before = [buffer.copy() for buffer in state]
        with ThreadPoolExecutor(len(self._stacks)) as threads:
            terms = np.sum(list(threads.map(descend, self._stacks)), axis=0)
        if all(np.isfinite(buffer).all() for buffer in state):
            optimizer.count(steps=len(minibatches))
        else:
            optimizer.count(skipped=1)
            for buffer, earlier in zip(state, before, strict=True):
                buffer[:] = earlier
        return dict(zip((POLICY_LOSS, VALUE_LOSS, ENTROPY), terms.tolist(), strict=True))


def _stacks(policy: Policy, critic: Critic, size: int) -> list[_Stack]:
    heads = policy.heads
    whole = _Stack(
        layers=np.stack([locate(layer) for layer in policy.body.stack.layers]),
        has_actions=True,
        has_values=True,
        start=0,
        stop=size,
        action_heads=locate(heads.output),
        value_heads=locate(critic.heads),
        log_std=0 if heads.log_std is None else int(heads.log_std.storage_offset()),
        branches=np.array(heads.branches, np.int64),
    )
    if critic.body is None:
        return [whole]
    layers = np.stack([locate(layer) for layer in critic.body.stack.layers])
    border = int(layers[0, 0])
    return [
        whole._replace(has_values=False, stop=border),
        whole._replace(layers=layers, has_actions=False, start=border),
    ]


@kernel
def _descend(
    stack: _Stack,
    state: tuple[Array, ...],
    steps: int,
    targets: Targets,
    minibatches: Array,
    coefficients: Coefficients,
) -> Array:
    """Step through [minibatches, N] rows. Returns the means of |policy loss|, value loss and entropy."""
    values, gradients, means, squares = state
    count, depth, width = minibatches.shape[1], len(stack.layers), stack.layers[0, 3]
    inputs = np.empty((count, targets.inputs.shape[1]), np.float32)
    units = np.empty((depth, count, width), np.float32)
    slopes, top, d_top = np.empty_like(units), units[depth - 1], np.empty_like(units[0])
    outputs = np.empty((count, stack.action_heads[3]), np.float32)
    estimates = np.empty((count, stack.value_heads[3]), np.float32)
    d_outputs, d_estimates = np.empty_like(outputs), np.empty_like(estimates)
    log_std = slice(stack.log_std, stack.log_std + targets.continuous.shape[1])
    own, epsilon, beta = slice(stack.start, stack.stop), coefficients.epsilon, coefficients.beta
    terms = np.zeros(3)
    for rows in minibatches:
        for index, row in enumerate(rows):
            for column in range(inputs.shape[1]):
                inputs[index, column] = targets.inputs[row, column]
        stack_forward(values, stack.layers, inputs, units, slopes)
        if stack.has_actions:
            head_forward(values, stack.action_heads, top, outputs)
            gaussian = gaussian_gradient(
                outputs, values[log_std], targets, rows, epsilon, beta, d_outputs, gradients[log_std]
            )
            choices = categorical_gradient(outputs, stack.branches, targets, rows, epsilon, beta, d_outputs)
            terms[0] += abs(gaussian[0] + choices[0]) / len(minibatches)
            terms[2] += (gaussian[1] + choices[1]) / len(minibatches)
            head_backward(values, gradients, stack.action_heads, top, d_outputs, d_top, not stack.has_actions)
        if stack.has_values:
            head_forward(values, stack.value_heads, top, estimates)
            clip = epsilon if coefficients.clip_values else np.inf
            terms[1] += value_gradient(estimates, targets, rows, clip, d_estimates) / len(minibatches)
            head_backward(values, gradients, stack.value_heads, top, d_estimates, d_top, stack.has_actions)
        stack_backward(values, gradients, stack.layers, inputs, units, slopes, d_top)
        steps += 1
        adam(values[own], gradients[own], means[own], squares[own], steps, coefficients.learning_rate)
    return terms
