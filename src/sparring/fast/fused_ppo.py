"""PPO's gradient steps with an explicit backward pass: one compiled loop an update."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from sparring.experience.samples import Coefficients, Samples
from sparring.fast.elementwise import adam
from sparring.fast.head_kernels import Targets, categorical_gradient, gaussian_gradient, value_gradient
from sparring.fast.layer_kernels import head_backward, head_forward, locate, stack_backward, stack_forward
from sparring.fast.plain import PlainInputs
from sparring.nets.actor_critic import ActorCritic
from sparring.nets.flat import FlatAdam
from sparring.ops.compiled import kernel
from sparring.steps import Array


class _Tower(NamedTuple):
    """A stack of layers with the heads that sit on it, located in the flat buffer."""

    layers: Array  # [depth, 4]
    acts: bool  # whether the action heads sit on it
    judges: bool  # whether the value heads do
    start: int  # its parameters, heads included, fill start:stop
    stop: int
    action_heads: Array  # [4]
    value_heads: Array  # [4]
    log_std: int  # where that parameter starts
    branches: Array  # [B] sizes


class FusedPPO:
    """A `Descent` for a plain actor-critic.

    A separate critic shares no parameter with the actor, and Adam treats each parameter alone. So the two
    run through all minibatches on a thread each, with the result that one thread would get.
    """

    name = "fused CPU kernels"

    def __init__(self, network: ActorCritic, optimizer: FlatAdam) -> None:
        self._inputs = PlainInputs(network.policy)
        self._optimizer = optimizer
        self._towers = _towers(network, len(optimizer.values))

    def __call__(self, samples: Samples, minibatches: Array, coefficients: Coefficients) -> dict[str, float]:
        targets, optimizer = (
            Targets.of(samples, self._inputs(samples.experience.observations)),
            self._optimizer,
        )
        buffers = optimizer.values, optimizer.gradients, optimizer.means, optimizer.squares
        state = tuple(buffer.numpy() for buffer in buffers)
        order = np.ascontiguousarray(minibatches[:, :, 0])

        def descend(tower: _Tower) -> Array:
            return _descend(tower, state, optimizer.steps, targets, order, coefficients)

        before = [buffer.copy() for buffer in state]
        with ThreadPoolExecutor(len(self._towers)) as threads:
            terms = np.sum(list(threads.map(descend, self._towers)), axis=0)
        if all(np.isfinite(buffer).all() for buffer in state):
            optimizer.steps += len(minibatches)
        else:
            optimizer.skipped += 1
            for buffer, earlier in zip(state, before, strict=True):
                buffer[:] = earlier
        return dict(zip(("policy", "value", "entropy"), terms.tolist(), strict=True))


def _towers(network: ActorCritic, size: int) -> list[_Tower]:
    heads = network.policy.heads
    whole = _Tower(
        layers=np.stack([locate(layer) for layer in network.policy.body.stack.layers]),
        acts=True,
        judges=True,
        start=0,
        stop=size,
        action_heads=locate(heads.output),
        value_heads=locate(network.critic.heads),
        log_std=0 if heads.log_std is None else int(heads.log_std.storage_offset()),
        branches=np.array(heads.branches, np.int64),
    )
    if network.critic.body is None:
        return [whole]
    layers = np.stack([locate(layer) for layer in network.critic.body.stack.layers])
    border = int(layers[0, 0])
    return [
        whole._replace(judges=False, stop=border),
        whole._replace(layers=layers, acts=False, start=border),
    ]


@kernel
def _descend(
    tower: _Tower,
    state: tuple[Array, ...],
    steps: int,
    targets: Targets,
    minibatches: Array,
    rates: Coefficients,
) -> Array:
    """Step through [minibatches, N] rows. Returns the means of |policy loss|, value loss and entropy."""
    values, gradients, means, squares = state
    count, depth, width = minibatches.shape[1], len(tower.layers), tower.layers[0, 3]
    inputs = np.empty((count, targets.inputs.shape[1]), np.float32)
    units = np.empty((depth, count, width), np.float32)
    slopes, top, d_top = np.empty_like(units), units[depth - 1], np.empty_like(units[0])
    outputs = np.empty((count, tower.action_heads[3]), np.float32)
    estimates = np.empty((count, tower.value_heads[3]), np.float32)
    d_outputs, d_estimates = np.empty_like(outputs), np.empty_like(estimates)
    spread, own = (
        slice(tower.log_std, tower.log_std + targets.continuous.shape[1]),
        slice(tower.start, tower.stop),
    )
    terms = np.zeros(3)
    for rows in minibatches:
        for index, row in enumerate(rows):
            for column in range(inputs.shape[1]):
                inputs[index, column] = targets.inputs[row, column]
        stack_forward(values, tower.layers, inputs, units, slopes)
        if tower.acts:
            head_forward(values, tower.action_heads, top, outputs)
            gaussian = gaussian_gradient(
                outputs,
                values[spread],
                targets,
                rows,
                rates.epsilon,
                rates.beta,
                d_outputs,
                gradients[spread],
            )
            choices = categorical_gradient(
                outputs, tower.branches, targets, rows, rates.epsilon, rates.beta, d_outputs
            )
            terms[0] += abs(gaussian[0] + choices[0]) / len(minibatches)
            terms[2] += (gaussian[1] + choices[1]) / len(minibatches)
            head_backward(values, gradients, tower.action_heads, top, d_outputs, d_top, not tower.acts)
        if tower.judges:
            head_forward(values, tower.value_heads, top, estimates)
            clip = rates.epsilon if rates.clip_values else np.inf
            terms[1] += value_gradient(estimates, targets, rows, clip, d_estimates) / len(minibatches)
            head_backward(values, gradients, tower.value_heads, top, d_estimates, d_top, tower.acts)
        stack_backward(values, gradients, tower.layers, inputs, units, slopes, d_top)
        steps += 1
        adam(values[own], gradients[own], means[own], squares[own], steps, rates.learning_rate)
    return terms
