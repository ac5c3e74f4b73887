"""Kernels for the heads: choosing an action, and the gradient of each loss at a network's outputs.

They restate `ops/distributions.py` and PPO's loss. `outputs` is [N, A + sum of branch sizes]:
means, then logits.
"""

import math
from typing import NamedTuple

import numpy as np

from sparring.algorithms.advantages import Rollout
from sparring.nets.policy import LOG_STD_RANGE
from sparring.ops.compiled import kernel
from sparring.ops.distributions import ACTION_RANGE, HALF_LOG_TAU
from sparring.steps import Array

_NO_INPUTS = np.empty((0, 0), np.float32)


class Targets(NamedTuple):
    """The columns of `Rollout` that the kernels read, for all rows of the table."""

    inputs: Array  # [rows, F] normalised and joined, for `FusedPPO` alone
    masks: Array
    continuous: Array
    discrete: Array
    log_prob: Array
    active: Array
    advantages: Array
    returns: Array
    values: Array

    @classmethod
    def of(cls, rollout: Rollout, inputs: Array = _NO_INPUTS) -> "Targets":
        rows = rollout.experience
        columns = [inputs, rows.masks, rows.continuous, rows.discrete, rows.log_prob]
        columns += [rollout.active, rollout.advantages, rollout.returns, rollout.values]
        return cls(*map(np.ascontiguousarray, columns))


@kernel
def log_softmax(logits: Array, allowed: Array, log_probs: Array) -> None:
    """Fill one row of one branch: -inf where forbidden, and uniform if nothing is allowed."""
    top, total = -np.inf, 0.0
    for choice in range(len(logits)):
        if allowed[choice]:
            top = max(top, logits[choice])
    for choice in range(len(logits)):
        if allowed[choice]:
            total += math.exp(logits[choice] - top)
    offset = top + math.log(total)
    for choice in range(len(logits)):
        if total == 0:
            log_probs[choice] = -math.log(len(logits))
        else:
            log_probs[choice] = logits[choice] - offset if allowed[choice] else -np.inf


@kernel
def _pick(log_probs: Array, uniform: float) -> int:
    """Invert the cumulative distribution. Rounding cannot lead to a forbidden choice."""
    picked = 0
    for choice in range(len(log_probs)):
        if log_probs[choice] > -np.inf:
            picked = choice
            uniform -= math.exp(log_probs[choice])
            if uniform < 0:
                break
    return picked


@kernel
def choose_continuous(outputs: Array, log_std: Array, noise: Array, log_prob: Array) -> tuple[Array, Array]:
    """Turn [N, A] standard normal noise into samples and the game's values, and fill their `log_prob`."""
    sampled, for_game = np.empty_like(noise), np.empty_like(noise)
    for column in range(noise.shape[1]):
        std = math.exp(log_std[column])
        for row in range(noise.shape[0]):
            value = outputs[row, column] + std * noise[row, column]
            sampled[row, column] = value
            for_game[row, column] = min(max(value, -ACTION_RANGE), ACTION_RANGE) / ACTION_RANGE
            log_prob[row, column] = -0.5 * noise[row, column] ** 2 - log_std[column] - HALF_LOG_TAU
    return sampled, for_game


@kernel
def choose_squashed(outputs: Array, spread: Array, noise: Array, log_prob: Array) -> tuple[Array, Array]:
    """As `choose_continuous`, for a squashed Gaussian whose [N, A] log-deviations are not yet clamped."""
    sampled, for_game = np.empty_like(noise), np.empty_like(noise)
    for row in range(noise.shape[0]):
        for column in range(noise.shape[1]):
            log_std = min(max(spread[row, column], LOG_STD_RANGE[0]), LOG_STD_RANGE[1])
            value = outputs[row, column] + math.exp(log_std) * noise[row, column]
            sampled[row, column], for_game[row, column] = value, math.tanh(value)
            log_slope = 2 * (math.log(2) - abs(value) - math.log1p(math.exp(-2 * abs(value))))
            log_prob[row, column] = -0.5 * noise[row, column] ** 2 - log_std - HALF_LOG_TAU - log_slope
    return sampled, for_game


@kernel
def choose_discrete(
    outputs: Array, masks: Array, branches: Array, uniform: Array, deterministic: bool, log_prob: Array
) -> Array:
    """Turn [N, B] uniform noise into choices, and fill their `log_prob`."""
    first_logit, first_component = outputs.shape[1] - masks.shape[1], log_prob.shape[1] - len(branches)
    chosen = np.empty(uniform.shape, np.int64)
    scratch = np.empty(masks.shape[1])
    for row in range(len(outputs)):
        start = 0
        for branch, size in enumerate(branches):
            log_probs = scratch[:size]
            log_softmax(outputs[row, first_logit + start :][:size], masks[row, start:], log_probs)
            choice = int(log_probs.argmax()) if deterministic else _pick(log_probs, uniform[row, branch])
            chosen[row, branch], log_prob[row, first_component + branch] = choice, log_probs[choice]
            start += size
    return chosen


@kernel
def _surrogate(log_ratio: float, advantage: float, epsilon: float) -> tuple[float, float]:
    """PPO's clipped gain for one component, and its derivative by the log-probability."""
    ratio = math.exp(log_ratio)
    free, clipped = ratio * advantage, min(max(ratio, 1 - epsilon), 1 + epsilon) * advantage
    return (clipped, 0.0) if clipped < free else (free, free)


@kernel
def active_count(targets: Targets, rows: Array) -> float:
    """What the policy loss is averaged over."""
    count = 0.0
    for row in rows:
        for component in range(targets.active.shape[1]):
            count += targets.active[row, component]
    return max(count, 1.0)


@kernel
def gaussian_gradient(
    outputs: Array,
    log_std: Array,
    targets: Targets,
    rows: Array,
    epsilon: float,
    beta: float,
    d_outputs: Array,
    d_log_std: Array,
) -> tuple[float, float]:
    """Fill the gradients at the means and `log_std`. Returns their shares of the policy loss and entropy."""
    loss = entropy = 0.0
    loss_weight, entropy_weight = 1 / active_count(targets, rows), 1 / (len(rows) * max(len(log_std), 1))
    for column in range(len(log_std)):
        precision, d_total = math.exp(-log_std[column]), 0.0
        for index, row in enumerate(rows):
            active = targets.active[row, column]
            distance = (targets.continuous[row, column] - outputs[index, column]) * precision
            log_prob = -0.5 * distance**2 - log_std[column] - HALF_LOG_TAU
            gain, slope = _surrogate(
                log_prob - targets.log_prob[row, column], targets.advantages[row], epsilon
            )
            d_log_prob = -slope * active * loss_weight
            d_outputs[index, column] = d_log_prob * distance * precision
            d_total += d_log_prob * (distance**2 - 1) - beta * active * entropy_weight
            loss -= gain * active * loss_weight
            entropy += (log_std[column] + 0.5 + HALF_LOG_TAU) * active * entropy_weight
        d_log_std[column] = d_total
    return loss, entropy


@kernel
def categorical_gradient(
    outputs: Array,
    branches: Array,
    targets: Targets,
    rows: Array,
    epsilon: float,
    beta: float,
    d_outputs: Array,
) -> tuple[float, float]:
    """Fill the gradients at the logits. Returns their shares of the policy loss and entropy."""
    loss = entropy = 0.0
    loss_weight, continuous = 1 / active_count(targets, rows), targets.continuous.shape[1]
    scratch = np.empty(targets.masks.shape[1])
    for index, row in enumerate(rows):
        start = 0
        for branch, size in enumerate(branches):
            active, taken = targets.active[row, continuous + branch], targets.discrete[row, branch]
            log_probs, first = scratch[:size], continuous + start
            log_softmax(outputs[index, first : first + size], targets.masks[row, start:], log_probs)
            log_ratio = log_probs[taken] - targets.log_prob[row, continuous + branch]
            gain, slope = _surrogate(log_ratio, targets.advantages[row], epsilon)
            branch_entropy = 0.0
            for log_prob in log_probs:
                branch_entropy -= math.exp(log_prob) * log_prob if log_prob > -np.inf else 0.0
            for choice, log_prob in enumerate(log_probs):
                probability = math.exp(log_prob)
                d_gain = slope * ((choice == taken) - probability)
                d_entropy = -probability * (log_prob + branch_entropy) if probability else 0.0
                d_outputs[index, first + choice] = -active * (
                    d_gain * loss_weight + beta * d_entropy / len(rows)
                )
            loss -= gain * active * loss_weight
            entropy += branch_entropy * active / len(rows)
            start += size
    return loss, entropy


@kernel
def value_gradient(values: Array, targets: Targets, rows: Array, clip: float, d_values: Array) -> float:
    """Fill the gradient of half the value loss at [N, S] values. Returns the loss. `clip` may be infinite."""
    loss = 0.0
    for index, row in enumerate(rows):
        for stream in range(values.shape[1]):
            value, old = values[index, stream], targets.values[row, stream]
            target = targets.returns[row, stream]
            error = slope = value - target
            if abs(value - old) > clip:
                held_error = old + math.copysign(clip, value - old) - target
                if abs(held_error) > abs(error):
                    error, slope = held_error, 0.0
            loss += error**2 / values.size
            d_values[index, stream] = slope / values.size
    return loss
