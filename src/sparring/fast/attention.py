"""The explicit passes through POCA's attention. `H` is its width, and `G` the size of the largest set."""

import math

import numpy as np

from sparring.fast.layer_kernels import add_rows, exp
from sparring.fast.passes import Backward, Passes
from sparring.nets.attention import HEADS, AttentionPool
from sparring.ops.compiled import kernel
from sparring.steps import Array

_NORM_EPSILON = np.float32(1e-5)  # PyTorch's


def pool_sets(passes: Passes, pool: AttentionPool, entities: Array, sets: Array) -> tuple[Array, Backward]:
    """`AttentionPool` over sets that share their entities, as POCA's groups do: each is projected only once.

    It gives [S, H] for [T, H] entities, which it overwrites, and [S, G] indices into them, padded with -1. The sets
    are packed: `entity` names the one in each of `P` places, and set `s` has those from `starts[s]` to `starts[s + 1]`.
    """
    sizes = (sets >= 0).sum(axis=1)
    entity, starts = sets[sets >= 0], np.append(0, sizes.cumsum())
    scales = _normalize(entities)
    projections = [passes.linear(layer, entities) for layer in (pool.query, pool.key, pool.value)]
    query, key, value = (projected for projected, _ in projections)
    weights = np.empty(HEADS * np.square(sizes).sum(), np.float32)
    mixed, to_attended = passes.linear(pool.output, _attend(query, key, value, entity, starts, weights))
    add_rows(mixed, np.arange(len(entity)), entities, entity)
    mixed_scales, owner = _normalize(mixed), np.repeat(np.arange(len(sets)), sizes)
    share = (1 / sizes[:, None]).astype(np.float32)
    totals = np.zeros((len(sets), pool.width), np.float32)
    add_rows(totals, owner, mixed, np.arange(len(entity)))

    def backward(d_pooled: Array) -> Array:
        d_mixed, d_entities = (d_pooled * share)[owner], np.zeros_like(entities)
        _normalize_backward(d_mixed, mixed, mixed_scales)
        add_rows(d_entities, entity, d_mixed, np.arange(len(entity)))
        gradients = _attend_backward(to_attended(d_mixed), query, key, value, entity, starts, weights)
        for gradient, (_, to_entities) in zip(gradients, projections, strict=True):
            d_entities += to_entities(gradient)
        _normalize_backward(d_entities, entities, scales)
        return d_entities

    return totals * share, backward


@kernel
def _dot(left: Array, right: Array) -> np.float32:
    total = np.float32(0)
    for index in range(len(left)):
        total += left[index] * right[index]
    return total


@kernel
def _normalize(matrix: Array) -> Array:
    """`layer_norm` in place. Returns what each row was multiplied by."""
    scales, evenly = np.empty(len(matrix), np.float32), np.empty(matrix.shape[1], np.float32)
    evenly[:] = 1 / len(evenly)
    for index in range(len(matrix)):
        row = matrix[index]
        mean = _dot(row, evenly)
        for column in range(len(row)):
            row[column] -= mean
        scale = scales[index] = np.float32(1) / np.sqrt(_dot(row, row) * evenly[0] + _NORM_EPSILON)
        for column in range(len(row)):
            row[column] *= scale
    return scales


@kernel
def _normalize_backward(gradient: Array, normalized: Array, scales: Array) -> None:
    """Turn the gradient after `_normalize` into the one before it."""
    evenly = np.empty(gradient.shape[1], np.float32)
    evenly[:] = 1 / len(evenly)
    for index in range(len(gradient)):
        row, output, scale = gradient[index], normalized[index], scales[index]
        mean, along = _dot(row, evenly), _dot(row, output) * evenly[0]
        for column in range(len(row)):
            row[column] = (row[column] - mean - along * output[column]) * scale


@kernel
def _by_head(matrix: Array, rows: Array) -> Array:
    """[heads, rows, H / heads] some rows of a [T, H] matrix."""
    parts = np.empty((HEADS, len(rows), matrix.shape[1] // HEADS), np.float32)
    for index, row in enumerate(rows):
        for head in range(HEADS):
            source = matrix[row, head * parts.shape[2] :]
            for column in range(parts.shape[2]):
                parts[head, index, column] = source[column]
    return parts


@kernel
def _add_heads(matrix: Array, rows: Array, parts: Array) -> None:
    """Add what is laid out `_by_head` to those rows."""
    for index, row in enumerate(rows):
        for head in range(HEADS):
            target = matrix[row, head * parts.shape[2] :]
            for column in range(parts.shape[2]):
                target[column] += parts[head, index, column]


@kernel
def _softmax_columns(scores: Array, scale: np.float32) -> None:
    """In place, for [keys, queries] scores. Along this axis, no loop has to sum across a vector's lanes."""
    top, total = scores[0].copy(), np.zeros(scores.shape[1], np.float32)
    for row in scores:
        for column in range(len(top)):
            top[column] = row[column] if row[column] > top[column] else top[column]
    for row in scores:
        for column in range(len(top)):
            row[column] = (row[column] - top[column]) * scale
    flat = scores.reshape(-1)
    for index in range(len(flat)):
        flat[index] = exp(flat[index])
    for row in scores:
        for column in range(len(top)):
            total[column] += row[column]
    for row in scores:
        for column in range(len(top)):
            row[column] /= total[column]


@kernel
def _attend(query: Array, key: Array, value: Array, entity: Array, starts: Array, weights: Array) -> Array:
    """[P, H] what each place takes from the values of its set. Fills each set's [heads, keys, queries] `weights`."""
    attended, places = np.zeros((len(entity), query.shape[1]), np.float32), np.arange(len(entity))
    scale, used = np.float32(1 / math.sqrt(query.shape[1])), 0
    for number in range(len(starts) - 1):
        own = slice(starts[number], starts[number + 1])
        mates, size = entity[own], own.stop - own.start
        queries, keys, values = _by_head(query, mates), _by_head(key, mates), _by_head(value, mates)
        for head in range(HEADS):
            shares = weights[used : used + size * size].reshape((size, size))
            np.dot(keys[head], queries[head].T, shares)
            _softmax_columns(shares, scale)
            np.dot(shares.T, values[head], queries[head])  # They are no longer needed.
            used += size * size
        _add_heads(attended, places[own], queries)
    return attended


@kernel
def _attend_backward(
    d_attended: Array, query: Array, key: Array, value: Array, entity: Array, starts: Array, weights: Array
) -> Array:
    """[3, T, H] the gradients at the queries, the keys and the values."""
    found, places = np.zeros((3, *query.shape), np.float32), np.arange(len(entity))
    scale, used = np.float32(1 / math.sqrt(query.shape[1])), 0
    for number in range(len(starts) - 1):
        own = slice(starts[number], starts[number + 1])
        mates, size = entity[own], own.stop - own.start
        queries, keys, values = _by_head(query, mates), _by_head(key, mates), _by_head(value, mates)
        d_outputs, d_scores = _by_head(d_attended, places[own]), np.empty((size, size), np.float32)
        d_parts, means = np.empty((3, *queries.shape), np.float32), np.empty(size, np.float32)
        for head in range(HEADS):
            shares = weights[used : used + size * size].reshape((size, size))
            np.dot(values[head], d_outputs[head].T, d_scores)
            means[:] = 0
            for row in range(size):
                for column in range(size):
                    means[column] += shares[row, column] * d_scores[row, column]
            for row in range(size):
                for column in range(size):
                    d_scores[row, column] = (
                        scale * shares[row, column] * (d_scores[row, column] - means[column])
                    )
            np.dot(d_scores.T, keys[head], d_parts[0, head])
            np.dot(d_scores, queries[head], d_parts[1, head])
            np.dot(shares, d_outputs[head], d_parts[2, head])
            used += size * size
        for part in range(3):
            _add_heads(found[part], mates, d_parts[part])
    return found
