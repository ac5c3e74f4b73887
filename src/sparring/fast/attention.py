"""`AttentionPool` over sets that share their entities, as POCA's groups do, with an explicit way back.

Each of `T` entities is normalised and projected once, however many sets it is in. The sets are packed: `entity`
names the entity in each of `P` places, and set `s` has the places from `starts[s]` to `starts[s + 1]`.
"""

import math

import numpy as np

from sparring.fast.elementwise import add_rows
from sparring.fast.passes import Back, Passes
from sparring.nets.attention import HEADS, AttentionPool
from sparring.ops.compiled import kernel
from sparring.steps import Array

_NORM_EPSILON = np.float32(1e-5)  # PyTorch's


def pool_sets(passes: Passes, pool: AttentionPool, entities: Array, sets: Array) -> tuple[Array, Back]:
    """[S, H] for [T, H] entities, which it overwrites, and [S, G] indices into them, padded with -1."""
    sizes = (sets >= 0).sum(axis=1)
    entity, starts = sets[sets >= 0], np.append(0, sizes.cumsum())
    scales = _normalize(entities)
    projections = [passes.linear(layer, entities) for layer in (pool.query, pool.key, pool.value)]
    query, key, value = (projected for projected, _ in projections)
    weights = np.empty((len(entity), HEADS, sets.shape[1]), np.float32)
    mixed, to_attended = passes.linear(pool.output, _attend(query, key, value, entity, starts, weights))
    add_rows(mixed, np.arange(len(entity)), entities, entity)
    mixed_scales, owner = _normalize(mixed), np.repeat(np.arange(len(sets)), sizes)
    share = (1 / sizes[:, None]).astype(np.float32)
    totals = np.zeros((len(sets), pool.width), np.float32)
    add_rows(totals, owner, mixed, np.arange(len(entity)))

    def back(d_pooled: Array) -> Array:
        d_mixed, d_entities = (d_pooled * share)[owner], np.zeros_like(entities)
        _normalize_back(d_mixed, mixed, mixed_scales)
        add_rows(d_entities, entity, d_mixed, np.arange(len(entity)))
        gradients = _attend_back(to_attended(d_mixed), query, key, value, entity, starts, weights)
        for gradient, (_, to_entities) in zip(gradients, projections, strict=True):
            d_entities += to_entities(gradient)
        _normalize_back(d_entities, entities, scales)
        return d_entities

    return totals * share, back


@kernel
def _dot(left: Array, right: Array) -> np.float32:
    total = np.float32(0)
    for index in range(len(left)):
        total += left[index] * right[index]
    return total


@kernel
def _add(target: Array, factor: np.float32, source: Array) -> None:
    for index in range(len(target)):
        target[index] += factor * source[index]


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
def _normalize_back(gradient: Array, normalized: Array, scales: Array) -> None:
    """Turn the gradient after `_normalize` into the one before it."""
    evenly = np.empty(gradient.shape[1], np.float32)
    evenly[:] = 1 / len(evenly)
    for index in range(len(gradient)):
        row, output, scale = gradient[index], normalized[index], scales[index]
        mean, along = _dot(row, evenly), _dot(row, output) * evenly[0]
        for column in range(len(row)):
            row[column] = (row[column] - mean - along * output[column]) * scale


@kernel
def _attend(query: Array, key: Array, value: Array, entity: Array, starts: Array, weights: Array) -> Array:
    """[P, H] what each place takes from the values of its set. Fills the [P, heads, G] `weights`."""
    attended = np.zeros((len(entity), query.shape[1]), np.float32)
    size, scale = query.shape[1] // HEADS, np.float32(1 / math.sqrt(query.shape[1]))
    for number in range(len(starts) - 1):
        mates = entity[starts[number] : starts[number + 1]]
        for place in range(starts[number], starts[number + 1]):
            for head in range(HEADS):
                part, shares = slice(head * size, (head + 1) * size), weights[place, head]
                top, total = np.float32(-np.inf), np.float32(0)
                for index in range(len(mates)):
                    shares[index] = scale * _dot(query[entity[place], part], key[mates[index], part])
                    top = max(top, shares[index])
                for index in range(len(mates)):
                    shares[index] = np.exp(shares[index] - top)
                    total += shares[index]
                for index in range(len(mates)):
                    shares[index] /= total
                    _add(attended[place, part], shares[index], value[mates[index], part])
    return attended


@kernel
def _attend_back(
    d_attended: Array, query: Array, key: Array, value: Array, entity: Array, starts: Array, weights: Array
) -> Array:
    """[3, T, H] the gradients at the queries, the keys and the values."""
    found, d_shares = np.zeros((3, *query.shape), np.float32), np.empty(weights.shape[2], np.float32)
    size, scale = query.shape[1] // HEADS, np.float32(1 / math.sqrt(query.shape[1]))
    for number in range(len(starts) - 1):
        mates = entity[starts[number] : starts[number + 1]]
        for place in range(starts[number], starts[number + 1]):
            for head in range(HEADS):
                part, shares, own = slice(head * size, (head + 1) * size), weights[place, head], entity[place]
                for index in range(len(mates)):
                    d_shares[index] = _dot(d_attended[place, part], value[mates[index], part])
                mean = _dot(d_shares[: len(mates)], shares)
                for index, mate in enumerate(mates):
                    d_score = scale * shares[index] * (d_shares[index] - mean)
                    _add(found[0, own, part], d_score, key[mate, part])
                    _add(found[1, mate, part], d_score, query[own, part])
                    _add(found[2, mate, part], shares[index], d_attended[place, part])
    return found
