"""SAC's losses and their gradients at the networks' outputs. These restate `algorithms/sac.py`, with its letters.

`outputs` is the policy's [N, A + K]: means, then logits. `q` is [N, S * K], stream after stream, where `K` is
1 if there is no branch. `entropy` is [N, parts], with the continuous part first.
"""

import math

import numpy as np

from sparring.algorithms.sac import DISCRETE_TARGET_SHARE, LEAST_VARIANCE
from sparring.fast.head_kernels import log_softmax
from sparring.nets.policy import LOG_STD_RANGE
from sparring.ops.compiled import kernel
from sparring.ops.distributions import HALF_LOG_TAU
from sparring.steps import Array


@kernel
def draw_continuous(outputs: Array, spread: Array, noise: Array, action: Array, entropy: Array) -> None:
    """Fill the [N, A] `action` in the game's scale, and its part of `entropy`."""
    for row in range(len(noise)):
        total = 0.0
        for column in range(noise.shape[1]):
            log_std = min(max(spread[row, column], LOG_STD_RANGE[0]), LOG_STD_RANGE[1])
            value = outputs[row, column] + math.exp(log_std) * noise[row, column]
            tail = math.exp(-2 * abs(value))  # One exponential serves tanh and the logarithm of its slope.
            action[row, column] = math.copysign((1 - tail) / (1 + tail), value)
            log_slope = 2 * (math.log(2 / (1 + tail)) - abs(value))
            total += 0.5 * noise[row, column] ** 2 + log_std + HALF_LOG_TAU + log_slope
        entropy[row, 0] = total


@kernel
def _allowed(masks: Array, row: int, start: int, size: int) -> int:
    """How many choices of one branch are allowed."""
    count = 0
    for choice in range(start, start + size):
        count += masks[row, choice]
    return count


@kernel
def weigh_choices(outputs: Array, masks: Array, branches: Array, shares: Array, entropy: Array) -> None:
    """Fill the [N, K] probabilities, and the branches' parts of `entropy`."""
    first_logit, first_part = outputs.shape[1] - masks.shape[1], entropy.shape[1] - len(branches)
    scratch = np.empty(masks.shape[1])
    for row in range(len(outputs)):
        start = 0
        for branch, size in enumerate(branches):
            log_probs, total = scratch[:size], 0.0
            log_softmax(outputs[row, first_logit + start :][:size], masks[row, start:], log_probs)
            for choice, log_prob in enumerate(log_probs):
                shares[row, start + choice] = share = math.exp(log_prob)
                total -= share * log_prob if share else 0.0
            entropy[row, first_part + branch] = total if _allowed(masks, row, start, size) else 0.0
            start += size


@kernel
def expected(q: Array, shares: Array) -> Array:
    """[N, S] the expectation of action values, summed over branches."""
    choices = shares.shape[1]
    result = np.empty((len(q), q.shape[1] // choices), np.float32)
    for row in range(len(q)):
        for stream in range(result.shape[1]):
            total = 0.0
            for choice in range(choices):
                total += q[row, stream * choices + choice] * shares[row, choice]
            result[row, stream] = total
    return result


@kernel
def soft_values(q1: Array, q2: Array, entropy: Array, alpha: Array, branches: int) -> tuple[Array, float]:
    """The state value's [N, S] targets and the policy's loss, given each Q's `expected` values."""
    values, loss = np.empty(q1.shape, np.float32), 0.0
    continuous, count = len(alpha) - branches, max(branches, 1)
    for row in range(len(q1)):
        bonus = 0.0
        for part in range(len(alpha)):
            if continuous:
                bonus += alpha[part] * entropy[row, part] / (1 if part < continuous else count)
            loss -= alpha[part] * entropy[row, part] / len(q1)
        for stream in range(q1.shape[1]):
            values[row, stream] = np.minimum(q1[row, stream], q2[row, stream]) / count + bonus
            loss -= q1[row, stream] / q1.size
    return values, loss


@kernel
def regression_gradient(
    q: Array, discrete: Array, masks: Array, branches: Array, targets: Array
) -> tuple[Array, Array]:
    """The gradient at `q` of half the mean squared error of `taken_value`, and the [N, S] errors."""
    d_q, errors = np.zeros(q.shape, np.float32), np.empty(targets.shape, np.float32)
    choices, count = q.shape[1] // targets.shape[1], max(len(branches), 1)
    shares = np.ones(choices)  # of each choice in the value of the action
    for row in range(len(q)):
        start = 0
        for branch, size in enumerate(branches):
            active = _allowed(masks, row, start, size) > 0
            for choice in range(size):
                shares[start + choice] = 1.0 * (choice == discrete[row, branch]) if active else 1 / size
            start += size
        for stream in range(targets.shape[1]):
            taken = 0.0
            for choice in range(choices):
                taken += shares[choice] * q[row, stream * choices + choice]
            errors[row, stream] = error = taken / count - targets[row, stream]
            for choice in range(choices):
                d_q[row, stream * choices + choice] = shares[choice] * error / (count * targets.size)
    return d_q, errors


@kernel
def policy_loss_by_q(shares: Array, streams: int) -> Array:
    """The gradient of the policy's loss at Q1."""
    count, choices = shares.shape
    d_q = np.empty((count, streams * choices), np.float32)
    for row in range(count):
        for stream in range(streams):
            for choice in range(choices):
                d_q[row, stream * choices + choice] = -shares[row, choice] / (count * streams)
    return d_q


@kernel
def continuous_gradient(
    spread: Array, noise: Array, action: Array, d_action: Array, alpha: float, d_outputs: Array
) -> Array:
    """Fill the policy loss's gradient at the means, given Q1's share of it. Returns the one at `spread`."""
    d_spread, weight = np.zeros(spread.shape, np.float32), alpha / len(noise)
    for row in range(len(noise)):
        for column in range(noise.shape[1]):
            squashed, log_std = action[row, column], spread[row, column]
            d_value = d_action[row, column] * (1 - squashed * squashed) + 2 * weight * squashed
            d_outputs[row, column] = d_value
            if LOG_STD_RANGE[0] <= log_std <= LOG_STD_RANGE[1]:
                d_spread[row, column] = d_value * math.exp(log_std) * noise[row, column] - weight
    return d_spread


@kernel
def choice_gradient(
    q1: Array, shares: Array, masks: Array, branches: Array, alpha: Array, d_outputs: Array
) -> None:
    """Fill the policy loss's gradient at the logits."""
    choices = shares.shape[1]
    streams, first_logit = q1.shape[1] // choices, d_outputs.shape[1] - choices
    gains = np.empty(choices)
    for row in range(len(q1)):
        start = 0
        for branch, size in enumerate(branches):
            weight, mean = alpha[len(alpha) - len(branches) + branch], 0.0
            for choice in range(start, start + size):
                gains[choice] = -weight * math.log(shares[row, choice]) if shares[row, choice] else 0.0
                for stream in range(streams):
                    gains[choice] += q1[row, stream * choices + choice] / streams
                mean += shares[row, choice] * gains[choice]
            for choice in range(start, start + size):
                slope = shares[row, choice] * (mean - gains[choice]) / len(q1)
                d_outputs[row, first_logit + choice] = slope * masks[row, choice]
            start += size


@kernel
def alpha_gradient(entropy: Array, masks: Array, branches: Array, continuous: int, d_alpha: Array) -> float:
    """Fill each part's mean entropy above its target. Returns the mean entropy of all parts together."""
    count, parts = entropy.shape
    start, total = 0, 0.0
    for part in range(parts):
        branch, own, target = part - parts + len(branches), 0.0, 0.0
        size = branches[branch] if branch >= 0 else 0
        for row in range(count):
            allowed = _allowed(masks, row, start, size)
            own += entropy[row, part]
            target += DISCRETE_TARGET_SHARE * math.log(max(allowed, 1)) if size else -continuous
        d_alpha[part] = (own - target) / count
        start, total = start + size, total + own
    return total / count


@kernel
def squared_norm(values: Array) -> float:
    """Summed in float32, so that it overflows when `FlatAdam`'s does."""
    total = np.float32(0)
    for index in range(len(values)):
        total += values[index] * values[index]
    return float(total)


@kernel
def column_mean(values: Array, column: int) -> float:
    total = 0.0
    for row in range(len(values)):
        total += values[row, column]
    return total / len(values)


@kernel
def explained_variance(errors: Array, targets: Array) -> float:
    left = total = 0.0
    for stream in range(targets.shape[1]):
        mean_error, mean_target = column_mean(errors, stream), column_mean(targets, stream)
        for row in range(len(targets)):
            left += (errors[row, stream] - mean_error) ** 2
            total += (targets[row, stream] - mean_target) ** 2
    return 1 - left / total if total > LEAST_VARIANCE * len(targets) else 0.0
