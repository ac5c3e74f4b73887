"""Walking through nested `Dict` and `Tuple` spaces."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from sparring.spec import Leaf
from sparring.steps import Array

Keys = tuple[Any, ...]  # The way from the top of a nested value to one of its leaves.


def leaves(space: Space[Any], keys: Keys = ()) -> Iterator[tuple[Keys, Space[Any]]]:
    """The spaces that hold no other, in order."""
    if isinstance(space, spaces.Dict):
        for key, child in space.spaces.items():
            yield from leaves(child, (*keys, key))
    elif isinstance(space, spaces.Tuple):
        for index, child in enumerate(space.spaces):
            yield from leaves(child, (*keys, index))
    else:
        yield keys, space


def nest(space: Space[Any], values: Iterator[Any]) -> Any:
    """Arrange one value a leaf as `space` does."""
    if isinstance(space, spaces.Dict):
        return {key: nest(child, values) for key, child in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(nest(child, values) for child in space.spaces)
    return next(values)


def pick(value: Any, keys: Keys) -> Any:
    for key in keys:
        value = value[key]
    return value


def leaf_name(keys: Keys, whole: str) -> str:
    """The keys joined by dots. `whole` names a space that is not nested, and starts a tuple's names."""
    return ".".join(map(str, keys if keys and isinstance(keys[0], str) else (whole, *keys)))


def choices(space: Any) -> tuple[Array, Array]:
    """[K] the number of choices of each element of a discrete space, and [K] its first choice."""
    if isinstance(space, spaces.MultiBinary):
        return np.full(math.prod(space.shape), 2), np.zeros(math.prod(space.shape), np.int64)
    counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return counts.reshape(-1).astype("int64"), space.start.reshape(-1).astype("int64")


def described(name: str, space: Any, low: Array, high: Array) -> Leaf:
    """`low` and `high` are flat."""
    shape, discrete = tuple(map(int, space.shape)), not isinstance(space, spaces.Box)
    return Leaf(name, discrete, shape, space.dtype.name, tuple(low.tolist()), tuple(high.tolist()))
