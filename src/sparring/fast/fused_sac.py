"""SAC's gradient step with an explicit backward pass. It restates `SAC.gradient_step`, with the same letters.

A *tower* is [D + 1, 4]: the places of D Swish layers in a flat buffer, and last that of their head.
A *scratch* is [3, D, N, H]: the units and slopes of one pass through a tower, and spare room for the backward pass.
"""

import math
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, cast

import numpy as np
from torch import nn

from sparring.algorithms.base import (
    ENTROPY,
    EXPLAINED_VARIANCE,
    GRADIENT_NORM,
    POLICY_LOSS,
    VALUE_LOSS,
    Accelerator,
    Metrics,
)
from sparring.algorithms.sac import Q1_LOSS, Q2_LOSS, SAC, ReplaySample
from sparring.experience.table import Experience
from sparring.fast import sac_kernels as soft
from sparring.fast.inputs import VectorInputs
from sparring.fast.layer_kernels import (
    adam,
    head_backward,
    head_forward,
    locate,
    stack_backward,
    stack_forward,
)
from sparring.nets.body import Body
from sparring.ops.compiled import kernel
from sparring.steps import Array

# The kernels add metrics up in this order. Each stream's mean value follows, and then each part's alpha.
_TAGS = POLICY_LOSS, VALUE_LOSS, Q1_LOSS, Q2_LOSS, ENTROPY, EXPLAINED_VARIANCE, GRADIENT_NORM
_POLICY_LOSS, _VALUE_LOSS, _Q1_LOSS, _Q2_LOSS, _ENTROPY, _EXPLAINED, _NORM = range(len(_TAGS))
_UNITS, _SLOPES, _SPARE = range(3)
_OVERWRITE = cast("bool", np.False_)  # For a literal False, numba would compile its callees once more.
# Rows times weights of the policy. From here on, a step takes far longer than waking a thread.
_WORTH_A_THREAD = 4_000_000


class _Network(NamedTuple):
    tower: Array
    values: Array  # the whole flat buffer that it lies in
    gradients: Array


class _Model(NamedTuple):
    policy: _Network
    q1: _Network
    q2: _Network
    value: _Network
    target: _Network
    spread: Array  # [4] the policy's second head
    log_alpha: Array  # [parts]
    d_log_alpha: Array
    branches: Array  # [B] sizes


class _Arrays(NamedTuple):
    inputs: Array  # [2 N, F] normalised and joined: the steps, then the rows that their rewards lead to
    masks: Array
    taken: Array  # [N, A] in the game's scale
    discrete: Array
    noise: Array
    rewards: Array
    discounts: Array


class FusedSAC(Accelerator):
    """`SAC.optimize` for networks that are stacks of Swish layers, without memory.

    Fitting the Qs writes nothing that the rest of a step reads. So with large networks it has a thread of its
    own, with the result that one thread would get.
    """

    def __init__(self, sac: SAC) -> None:
        super().__init__("fused CPU kernels")
        self._sac, self._inputs, self._model = sac, VectorInputs(sac.policy), _model(sac)
        self._buffers = {
            name: [part.numpy() for part in (each.values, each.gradients, each.means, each.squares)]
            for name, each in sac.optimizer.items()
        }
        target = sac.target_weights
        self._target = target.values.numpy(), target.followed.numpy()
        self._streams = target.network.heads.out_features
        self._sums = len(_TAGS) + self._streams + len(self._model.log_alpha)
        self._scratches: list[Array] = []
        self._helper = ThreadPoolExecutor(1)  # It starts its thread at the first use.
        self._compile(Experience.blank(sac.policy.spec, 0, 1))

    def optimize(self, samples: Iterable[ReplaySample], learning_rate: float) -> Metrics:
        sums, count = np.zeros(self._sums), 0
        for sample in samples:
            self._differentiate(sample, sums)
            for name, (values, gradients, means, squares) in self._buffers.items():
                optimizer, rate = self._sac.optimizer[name], learning_rate * self._sac.rate_factors[name]
                taken = _descend(values, gradients, means, squares, optimizer.steps + 1, rate)
                optimizer.count(taken, not taken)
            _polyak(*self._target, self._sac.target_weights.tau)
            count += 1
        averages, first_alpha = (sums / count if count > 1 else sums).tolist(), len(_TAGS) + self._streams
        levels = self._sac.value_and_alpha_metrics(averages[len(_TAGS) : first_alpha], averages[first_alpha:])
        return dict(zip(_TAGS, averages, strict=False)) | levels

    def _differentiate(self, sample: ReplaySample, sums: Array) -> None:
        """Store the gradients of all three losses, and add to the `sums`."""
        model, rows, steps = self._model, sample.rows, sample.windows[:, 0]
        both = np.concatenate([steps, sample.chains.take(sample.next_places)])
        inputs = self._inputs([sensor.take(both, 0) for sensor in rows.observations])
        taken, discrete = np.tanh(rows.continuous.take(steps, 0)), rows.discrete.take(steps, 0)
        batch = _Arrays(
            inputs, rows.masks.take(steps, 0), taken, discrete, sample.noise, sample.rewards, sample.discounts
        )
        if not self._scratches or self._scratches[0].shape[2] != len(steps):
            tower = model.policy.tower
            self._scratches = list(np.empty((3, 3, len(tower) - 1, len(steps), tower[0, 3]), np.float32))
        own, scratch, helpers = self._scratches
        if len(steps) * len(model.policy.values) < _WORTH_A_THREAD:
            _fit_action_values(model, batch, scratch, sums)
            _improve_policy(model, batch, own, scratch, sums)
        else:
            fitting = self._helper.submit(_fit_action_values, model, batch, helpers, sums)
            _improve_policy(model, batch, own, scratch, sums)
            fitting.result()

    def _compile(self, blank: Experience) -> None:
        """Call each kernel once in a way that moves no weight, so that the first update does not wait."""
        chains, rewards = np.zeros((1, 2), np.int64), np.zeros((1, self._streams), np.float32)
        sample = ReplaySample(blank, chains, chains[:, :1], rewards, rewards, chains[:, 0], blank.continuous)
        self._differentiate(sample, np.zeros(self._sums))
        nothing = np.zeros(0, np.float32)
        _descend(nothing, nothing, nothing, nothing, 1, 0.0)
        _polyak(nothing, nothing, self._sac.target_weights.tau)


def _model(sac: SAC) -> _Model:
    policy, critics, target, optimizers = sac.policy, sac.critics, sac.target_weights, sac.optimizer
    own, shared, alphas = (
        (optimizers[name].values.numpy(), optimizers[name].gradients.numpy())
        for name in ("policy", "critics", "alphas")
    )
    trailing, parts = target.values.numpy(), bool(policy.spec.continuous) + len(policy.spec.branches)
    return _Model(
        _Network(_tower(policy.body, policy.heads.output), *own),
        _Network(_tower(critics.q1.body, critics.q1.heads), *shared),
        _Network(_tower(critics.q2.body, critics.q2.heads), *shared),
        _Network(_tower(critics.value.body, critics.value.heads), *shared),
        _Network(_tower(target.network.body, target.network.heads), trailing, trailing[:0]),
        spread=np.zeros(4, np.int64) if policy.heads.spread is None else locate(policy.heads.spread),
        log_alpha=alphas[0][:parts],
        d_log_alpha=alphas[1][:parts],
        branches=np.array(policy.spec.branches, np.int64),
    )


def _tower(body: Body, head: nn.Module) -> Array:
    return np.stack([locate(layer) for layer in (*body.stack.layers, head)])


@kernel
def _fit_action_values(model: _Model, batch: _Arrays, scratch: Array, sums: Array) -> None:
    """Store the gradients that draw both Qs to the rewards and the target's value of what follows them."""
    count, streams = batch.rewards.shape
    targets = _forward(model.target, batch.inputs[count:], scratch)
    for row in range(count):
        for stream in range(streams):
            targets[row, stream] *= batch.discounts[row, stream]
            targets[row, stream] += batch.rewards[row, stream]
    taken = _beside(batch.inputs[:count], batch.taken)
    _, errors, q1_loss = _fit(model.q1, taken, batch, model.branches, targets, scratch)
    _, _, q2_loss = _fit(model.q2, taken, batch, model.branches, targets, scratch)
    sums[_Q1_LOSS] += q1_loss
    sums[_Q2_LOSS] += q2_loss
    sums[_EXPLAINED] += soft.explained_variance(errors, targets)


@kernel
def _improve_policy(model: _Model, batch: _Arrays, own: Array, scratch: Array, sums: Array) -> None:
    """Store the gradients of the policy, which works in its `own` scratch, the state value and the alphas."""
    (count, continuous), streams = batch.noise.shape, batch.rewards.shape[1]
    inputs, branches, policy = batch.inputs[:count], model.branches, model.policy
    alpha = np.empty(len(model.log_alpha))
    for part in range(len(alpha)):
        alpha[part] = math.exp(model.log_alpha[part])
        sums[_NORM + 1 + streams + part] += alpha[part]

    # The policy samples an action.
    outputs, top, d_top = _forward(policy, inputs, own), own[_UNITS, -1], own[_SPARE, 0]
    spread, action = np.empty((count, continuous), np.float32), np.empty((count, continuous), np.float32)
    shares = np.ones((count, max(batch.masks.shape[1], 1)), np.float32)
    entropy = np.empty((count, len(alpha)), np.float32)
    if continuous:
        head_forward(policy.values, model.spread, top, spread)
        soft.draw_continuous(outputs, spread, batch.noise, action, entropy)
    soft.weigh_choices(outputs, batch.masks, branches, shares, entropy)

    # Both Qs value it, and the policy follows the first.
    drawn, d_outputs = _beside(inputs, action), np.empty(outputs.shape, np.float32)
    q2 = _forward(model.q2, drawn, scratch)
    q1 = _forward(model.q1, drawn, scratch)
    if continuous:
        d_action = _input_gradient(model.q1, scratch, soft.policy_loss_by_q(shares, streams), continuous)
        d_spread = soft.continuous_gradient(spread, batch.noise, action, d_action, alpha[0], d_outputs)
        head_backward(policy.values, policy.gradients, model.spread, top, d_spread, d_top, _OVERWRITE)
    soft.choice_gradient(q1, shares, batch.masks, branches, alpha, d_outputs)
    _backward(policy, inputs, own, d_outputs, continuous > 0)
    sums[_NORM] += math.sqrt(soft.squared_norm(policy.gradients))
    sums[_ENTROPY] += soft.alpha_gradient(entropy, batch.masks, branches, continuous, model.d_log_alpha)

    # The state value is fitted to what they expect.
    q1, q2 = soft.expected(q1, shares), soft.expected(q2, shares)
    soft_values, policy_loss = soft.soft_values(q1, q2, entropy, alpha, len(branches))
    values, _, value_loss = _fit(model.value, inputs, batch, branches[:0], soft_values, scratch)
    sums[_POLICY_LOSS] += policy_loss
    sums[_VALUE_LOSS] += value_loss
    for stream in range(streams):
        sums[_NORM + 1 + stream] += soft.column_mean(values, stream)


@kernel
def _forward(network: _Network, inputs: Array, scratch: Array) -> Array:
    """The head's outputs. Leaves units and slopes in the `scratch`."""
    outputs = np.empty((len(inputs), network.tower[-1, 3]), np.float32)
    stack_forward(network.values, network.tower[:-1], inputs, scratch[_UNITS], scratch[_SLOPES])
    head_forward(network.values, network.tower[-1], scratch[_UNITS, -1], outputs)
    return outputs


@kernel
def _backward(network: _Network, inputs: Array, scratch: Array, d_outputs: Array, add: bool) -> None:
    """Store the gradients of the last `_forward`. `add` says that the spare matrix holds another head's share."""
    (tower, values, gradients), d_top = network, scratch[_SPARE, 0]
    head_backward(values, gradients, tower[-1], scratch[_UNITS, -1], d_outputs, d_top, add)
    stack_backward(values, gradients, tower[:-1], inputs, scratch[_UNITS], scratch[_SLOPES], d_top)


@kernel
def _input_gradient(network: _Network, scratch: Array, d_outputs: Array, last: int) -> Array:
    """[N, last] the gradient at the last inputs of the last `_forward`. The weights get none."""
    d_sums, d_units = d_outputs, scratch[_SPARE, 0]
    for depth in range(len(network.tower) - 1, 0, -1):
        np.dot(d_sums, _weights(network, depth), d_units)
        d_sums = scratch[_SLOPES, depth - 1]
        for row in range(d_sums.shape[0]):
            for column in range(d_sums.shape[1]):
                d_sums[row, column] *= d_units[row, column]
    first = _weights(network, 0)
    return np.dot(d_sums, first[:, first.shape[1] - last :].copy())


@kernel
def _weights(network: _Network, depth: int) -> Array:
    start, inputs, outputs = network.tower[depth, 0], network.tower[depth, 2], network.tower[depth, 3]
    return network.values[start : start + inputs * outputs].reshape((outputs, inputs))


@kernel
def _fit(
    network: _Network, inputs: Array, batch: _Arrays, branches: Array, targets: Array, scratch: Array
) -> tuple[Array, Array, float]:
    """Store a critic's gradients. Returns its outputs, its [N, S] errors and half their mean square."""
    outputs = _forward(network, inputs, scratch)
    d_outputs, errors = soft.regression_gradient(outputs, batch.discrete, batch.masks, branches, targets)
    _backward(network, inputs, scratch, d_outputs, _OVERWRITE)
    return outputs, errors, 0.5 * soft.squared_norm(errors.reshape(-1)) / errors.size


@kernel
def _beside(inputs: Array, action: Array) -> Array:
    """[N, F + A] what a Q reads."""
    width = inputs.shape[1]
    joined = np.empty((len(inputs), width + action.shape[1]), np.float32)
    for row in range(len(inputs)):
        for column in range(width):
            joined[row, column] = inputs[row, column]
        for column in range(action.shape[1]):
            joined[row, width + column] = action[row, column]
    return joined


@kernel
def _descend(values: Array, gradients: Array, means: Array, squares: Array, step: int, rate: float) -> bool:
    """Take Adam's step, unless the gradient is not finite. Returns whether it was taken."""
    if not math.isfinite(soft.squared_norm(gradients)):
        return False
    adam(values, gradients, means, squares, step, rate)
    return True


@kernel
def _polyak(target: Array, followed: Array, tau: float) -> None:
    share = np.float32(tau)
    for index in range(len(target)):
        target[index] += share * (followed[index] - target[index])
