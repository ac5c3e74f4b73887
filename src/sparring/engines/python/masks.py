"""Reading a game's action masks. One that could mean two things is refused."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from sparring.engines.python.spaces import Keys, pick
from sparring.errors import GameError
from sparring.steps import Array

_FREE = 2  # In the mask that `MultiBinary.sample` takes, 0 and 1 fix a bit.


class _Unclear(Exception):
    """What is wrong with a mask, and what to give instead."""


class MaskReader:
    """For one action space. `leaves` holds the keys, the space and the branch sizes of its discrete leaves."""

    def __init__(
        self, behavior: str, space: Space[Any], leaves: Sequence[tuple[Keys, Space[Any], tuple[int, ...]]]
    ) -> None:
        self._behavior, self._space, self._leaves = behavior, space, leaves
        self._size = sum(sum(branches) for *_, branches in leaves)
        self._seen_free: set[Keys] = set()  # the MultiBinary leaves whose masks are known to be `sample`'s
        self._first = True

    def __call__(self, given: Sequence[Any]) -> Array:
        """[N, sum of branch sizes] bool from N masks as the game gives them. None allows everything."""
        allowed = np.empty((len(given), self._size), bool)
        allowed.fill(True)
        if self._size:
            for row, mask in enumerate(given):
                if mask is not None:
                    allowed[row], self._first = self._flat(mask), False
        return allowed

    def _flat(self, mask: Any) -> Array:
        if not self._first and _is_usual(mask, self._size):
            return np.asarray(mask)
        try:
            if not isinstance(mask, Mapping) and len(mask) == self._size and _is_flat(mask):
                return self._allowed(_numbers(mask))
            return np.concatenate([self._of_leaf(pick(mask, leaf[0]), *leaf) for leaf in self._leaves])
        except _Unclear as unclear:
            remedy = str(unclear)
        except (LookupError, TypeError, ValueError):
            remedy = (
                f"Give {self._size} values, 1 where a choice is allowed, or the mask that the space's "
                "`sample` takes."
            )
        raise GameError(
            f"The action mask of {self._behavior!r} does not fit its action space {self._space}: "
            f"{mask!r:.200}. {remedy}"
        )

    def _of_leaf(self, mask: Any, keys: Keys, space: Space[Any], branches: tuple[int, ...]) -> Array:
        """[sum of the leaf's branch sizes]"""
        if mask is None:
            return np.ones(sum(branches), bool)
        rows = _rows(mask)
        values = np.concatenate(rows)
        if isinstance(space, spaces.MultiBinary) and len(values) == len(branches):
            return self._of_bits(values, keys)
        if not _lines_up(lengths := [len(row) for row in rows], branches):
            raise _Unclear(f"Its rows have the lengths {lengths}. Give one a branch: {list(branches)}.")
        return self._allowed(values).reshape(sum(branches))

    def _allowed(self, values: Array) -> Array:
        if not values.min() >= 0:  # NaN too
            raise _Unclear(
                "It holds a negative value or NaN. Give 1 where a choice is allowed, and 0 elsewhere."
            )
        # Later on, counts such as the sizes of heaps may run 0, 1, 2 by chance.
        if self._first and len(values) > 2 and (values == np.arange(len(values))).all():
            raise _Unclear("It looks like a list of the allowed choices. Give a 1 or a 0 for every choice.")
        return values != 0

    def _of_bits(self, values: Array, keys: Keys) -> Array:
        """[2 * bits], whether each may be off and whether on, from one value a bit."""
        if values.dtype == bool:
            values = values * _FREE
        elif (values == _FREE).any():
            self._seen_free.add(keys)
        if not np.isin(values, (0, 1, _FREE)).all() or (
            values.any() and _FREE not in values and keys not in self._seen_free
        ):
            raise _Unclear(
                "A 1 could allow its bit or force it on. Give booleans, where True leaves a bit free and False "
                "keeps it off; or 2 for free, 0 for off and 1 for on, with a 2 in the first mask; or two "
                "values a bit, for whether it may be off and whether on."
            )
        return np.stack([values != 1, values != 0], axis=1).ravel()


def _is_usual(mask: Any, size: int) -> bool:
    """A quick test for [size] booleans or bytes, none of them negative: such bytes are ASCII."""
    flat = isinstance(mask, np.ndarray) and mask.shape == (size,)
    return flat and mask.itemsize == 1 and mask.tobytes().isascii()


def _is_flat(mask: Any) -> bool:
    return (
        mask.ndim == 1 and mask.dtype != object
        if isinstance(mask, np.ndarray)
        else all(map(np.isscalar, mask))
    )


def _rows(mask: Any) -> list[Array]:
    """The innermost runs of numbers, in order."""
    if not isinstance(mask, tuple | list):
        mask = np.atleast_1d(mask)
    if _is_flat(mask):
        return [_numbers(mask)]
    if any(part is None or isinstance(part, Mapping | set) for part in mask):
        raise TypeError
    return [row for part in mask for row in _rows(part)]


def _numbers(mask: Any) -> Array:
    values = np.asarray(mask)
    if values.dtype.kind not in "biuf":
        raise TypeError
    return values


def _lines_up(lengths: list[int], branches: tuple[int, ...]) -> bool:
    """Whether each row is a run of whole branches or a part of one, and the mask is not their transpose."""
    if tuple(lengths) == branches:
        return True
    transposed = set(lengths) == {len(branches)} and set(branches) == {len(lengths)}
    row_ends, branch_ends = set(accumulate(lengths)), set(accumulate(branches))
    return min(len(lengths), len(branches)) == 1 or (
        not transposed and (row_ends <= branch_ends or branch_ends <= row_ends)
    )
