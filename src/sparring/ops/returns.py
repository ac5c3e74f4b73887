"""Returns over a linked table. `N` counts rows and `S` reward streams."""

import numpy as np

from sparring.ops.compiled import kernel
from sparring.steps import Array


@kernel
def discounted_sum(term: Array, decay: Array, successor: Array) -> Array:
    """Solve `total[i] = term[i] + decay[i] * total[successor[i]]` for every row.

    Args:
        term: [N, S] what each row contributes.
        decay: [N, S] the weight each row gives to its future.
        successor: [N] the same agent's next row, always later; -1 if it has none.
    """
    total = term.copy()
    for row in range(len(term) - 1, -1, -1):
        if successor[row] >= 0:
            for stream in range(term.shape[1]):
                total[row, stream] += decay[row, stream] * total[successor[row], stream]
    return total


def generalized_advantages(
    reward: Array, value: Array, discount: Array, trace: Array, successor: Array
) -> Array:
    """[N, S] GAE: the sum of `reward + discount * value[successor] - value`, decaying by `discount * trace`.

    A row without a successor only lends its value. Its own advantage is 0.

    Args:
        reward: [N, S] what each row's action earned.
        value: [N, S] the critic's estimate at each row.
        discount: [N, S] gamma, or 0 where the action ended the episode for good.
        trace: [N] lambda, or 0 where the sum is cut after this row.
        successor: [N] the same agent's next row; -1 if it has none.
    """
    td_error = np.where(successor[:, None] >= 0, reward + discount * value[successor] - value, 0)
    decay = discount * trace[:, None]
    return discounted_sum(td_error.astype(np.float32), decay.astype(np.float32), successor)


def standardized(values: Array) -> Array:
    """[N] values shifted to mean 0 and scaled to deviation 1. Equal values give zeros."""
    precise = values.astype(np.float64)
    return ((precise - precise.mean()) / (precise.std() + 1e-10)).astype(np.float32)


@kernel
def n_step_returns(reward: Array, discount: Array, chains: Array, length: int) -> tuple[Array, Array, Array]:
    """Sum up to `n` rewards from each of the first `length` steps of W chains, stopping where a chain does.

    Args:
        reward: [T, S] for the rows that have a successor in their chain, chain after chain.
        discount: [T, S] gamma, or 0 where the episode ends for good.
        chains: [W, length + n] consecutive rows, then -1.
        length: how many steps of each chain to answer for.

    Returns:
        For the R real steps among those, chain after chain: the [R, S] discounted sums, the [R, S] weights of
        the values that follow, and the [R] places in the flattened chains where those values are to be read.
    """
    width, most, streams = chains.shape[1], len(chains) * length, reward.shape[1]
    sums, weights = np.empty((most, streams), np.float32), np.empty((most, streams), np.float32)
    next_places = np.empty(most, np.int64)
    count = first = 0
    for chain in range(len(chains)):
        steps = 0
        while steps + 1 < width and chains[chain, steps + 1] >= 0:
            steps += 1
        for start in range(min(length, steps)):
            stop = min(start + width - length, steps)
            for stream in range(streams):
                total, share = 0.0, 1.0
                for step in range(first + start, first + stop):
                    total += share * reward[step, stream]
                    share *= discount[step, stream]
                sums[count, stream], weights[count, stream] = total, share
            next_places[count] = chain * width + stop
            count += 1
        first += steps
    return sums[:count], weights[:count], next_places[:count]
