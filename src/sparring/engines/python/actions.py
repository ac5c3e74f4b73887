"""From an action space to action heads, from our actions to the game's, and from its masks to ours."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import accumulate
from operator import length_hint
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from sparring.engines.checks import shown
from sparring.engines.python.spaces import Keys, choices, described, leaf_name, leaves, nest, pick
from sparring.errors import GameError
from sparring.spec import Leaf
from sparring.steps import Actions, Array

_log = logging.getLogger(__name__)

_UNBOUNDED = 1e30  # Many games write the largest float where they mean infinity.

_FREE = 2  # In the mask that `MultiBinary.sample` takes, 0 and 1 fix a bit.


class _ActionLeaf(NamedTuple):
    keys: Keys
    space: Space[Any]
    branches: tuple[int, ...]  # empty for a Box
    decode: Callable[[Actions], Array]  # to [D, *space.shape]


class ActionWriter:
    """Drives one action space. Boxes make up the continuous actions, all other leaves the branches."""

    def __init__(self, behavior: str, space: Space[Any]) -> None:
        self._behavior, self._space = behavior, space
        self._nested = isinstance(space, spaces.Dict | spaces.Tuple)
        self.continuous = 0
        self.branches: tuple[int, ...] = ()
        self.actions: tuple[Leaf, ...] = ()
        self._leaves = [self._add(keys, leaf) for keys, leaf in leaves(space)]
        self.masks = MaskReader(behavior, space, [leaf[:3] for leaf in self._leaves if leaf.branches])
        if not self.continuous and not self.branches:
            raise GameError(f"{behavior!r} has no actions: its action space is {space}. Add an entry.")

    def to_rows(self, actions: Actions) -> list[Any]:
        """One member of the action space for each row."""
        if not self._nested:
            return _rows(self._leaves[0], actions)
        columns = [_rows(leaf, actions) for leaf in self._leaves]
        return [nest(self._space, iter(row)) for row in zip(*columns, strict=True)]

    def to_batch(self, actions: Actions) -> Any:
        """The action of a vector environment."""
        return nest(self._space, (leaf.decode(actions) for leaf in self._leaves))

    def from_row(self, action: Any) -> tuple[Array, Array]:
        """The inverse of `to_rows`, for one row: [continuous size] and [branches]. Raises ValueError for a misfit."""
        continuous, discrete = [np.zeros(0)], [np.zeros(0)]
        for leaf, bounds in zip(self._leaves, self.actions, strict=True):
            low, high = np.array(bounds.low), np.array(bounds.high)
            values = np.asarray(pick(action, leaf.keys), np.float64).reshape(len(low))
            nearest = values.round().clip(low, high) if bounds.discrete else values
            if not np.isfinite(values).all() or (values != nearest).any():
                raise ValueError(action)
            if isinstance(leaf.decode, _Rescale):
                continuous.append(leaf.decode.inverse(values))
            else:
                discrete.append(values - low)
        return np.concatenate(continuous).astype(np.float32), np.concatenate(discrete).astype(np.int64)

    def _add(self, keys: Keys, space: Space[Any]) -> _ActionLeaf:
        name = leaf_name(keys, "action")
        if isinstance(space, spaces.Box):
            return self._add_box(name, keys, space)
        if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
            raise GameError(
                f"Action {name!r} of {self._behavior!r} is a {type(space).__name__} space, which a policy "
                "cannot produce. Use Box, Discrete, MultiDiscrete or MultiBinary, alone or in a Dict or "
                "Tuple; gymnasium.wrappers.TransformAction can translate from one of those."
            )
        counts, starts = choices(space)
        self.actions += (described(name, space, starts, starts + counts - 1),)
        columns = slice(len(self.branches), len(self.branches) + len(counts))
        branches = tuple(counts.tolist())
        self.branches += branches
        if space.shape == () and space.dtype == np.int64 and not starts.any():
            return _ActionLeaf(keys, space, branches, partial(_column, columns.start))
        return _ActionLeaf(keys, space, branches, partial(_choose, columns, starts, space.shape, space.dtype))

    def _add_box(self, name: str, keys: Keys, box: spaces.Box) -> _ActionLeaf:
        low, high = box.low.reshape(-1).astype(np.float64), box.high.reshape(-1).astype(np.float64)
        no_low = ~box.bounded_below.reshape(-1) | (low < -_UNBOUNDED)
        no_high = ~box.bounded_above.reshape(-1) | (high > _UNBOUNDED)
        if (no_low | no_high).any():
            _log.warning(
                "Action %r of %r is unbounded, so the policy gets a range of width 2: from -1 to 1, or next "
                "to the one bound. Give the Box finite bounds to choose the range.",
                name,
                self._behavior,
            )
            low = np.where(no_low, np.where(no_high, -1, high - 2), low)
            high = np.where(no_high, low + 2, high)
        columns = slice(self.continuous, self.continuous + len(low))
        self.continuous += len(low)
        self.actions += (described(name, box, low, high),)
        return _ActionLeaf(keys, box, (), _Rescale(columns, low, high, box))


class _Rescale:
    """Maps [-1, 1] onto a Box's bounds."""

    def __init__(self, columns: slice, low: Array, high: Array, box: spaces.Box) -> None:
        self._columns, self._low, self._high, self._box = columns, low, high, box
        self._whole = not np.issubdtype(box.dtype, np.floating)
        self._middle = (low + high) / 2
        # The extra half gives the two outermost integers as wide a share as the others.
        self._reach = (high - low) / 2 + (0.5 if self._whole else 0)

    def __call__(self, actions: Actions) -> Array:
        values = actions.continuous[:, self._columns] * self._reach + self._middle
        if self._whole:
            values = np.rint(values)
        values = np.minimum(np.maximum(values, self._low), self._high)
        return values.astype(self._box.dtype).reshape(len(values), *self._box.shape)

    def inverse(self, values: Array) -> Array:
        return ((values - self._middle) / np.where(self._reach, self._reach, 1)).clip(-1, 1)


def _column(branch: int, actions: Actions) -> Array:
    """The commonest case, a plain Discrete, needs no arithmetic."""
    return actions.discrete[:, branch].copy()


def _choose(columns: slice, starts: Array, shape: Any, dtype: Any, actions: Actions) -> Array:
    values = actions.discrete[:, columns] + starts
    return values.astype(dtype, copy=False).reshape(len(values), *shape)


def _rows(leaf: _ActionLeaf, actions: Actions) -> list[Any]:
    values = leaf.decode(actions)
    if values.ndim == 1 and not leaf.branches:  # A Box without axes still takes arrays, not scalars.
        return [np.array(value) for value in values]
    return [values[row] for row in range(len(values))]


class _AmbiguousMask(Exception):
    """What is wrong with a mask, and what to give instead."""


class MaskReader:
    """Reads the masks of one action space, and refuses one that could mean two things."""

    def __init__(
        self, behavior: str, space: Space[Any], leaves: Sequence[tuple[Keys, Space[Any], tuple[int, ...]]]
    ) -> None:
        """`leaves` holds the keys, the space and the branch sizes of the space's discrete leaves."""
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
        except _AmbiguousMask as error:
            remedy = str(error)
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
        rows = _mask_rows(mask)
        values = np.concatenate(rows)
        if isinstance(space, spaces.MultiBinary) and len(values) == len(branches):
            return self._of_bits(values, keys)
        if not _lines_up(lengths := [len(row) for row in rows], branches):
            raise _AmbiguousMask(f"Its rows have the lengths {lengths}. Give one a branch: {list(branches)}.")
        return self._allowed(values).reshape(sum(branches))

    def _allowed(self, values: Array) -> Array:
        if not values.min() >= 0:  # NaN too
            raise _AmbiguousMask(
                "It holds a negative value or NaN. Give 1 where a choice is allowed, and 0 elsewhere."
            )
        # Later on, counts such as the sizes of heaps may run 0, 1, 2 by chance.
        if self._first and len(values) > 2 and (values == np.arange(len(values))).all():
            raise _AmbiguousMask(
                "It looks like a list of the allowed choices. Give a 1 or a 0 for every choice."
            )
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
            raise _AmbiguousMask(
                "A 1 could allow its bit or force it on. Give booleans, where True leaves a bit free and False "
                "keeps it off; or 2 for free, 0 for off and 1 for on, with a 2 in the first mask; or two "
                "values a bit, for whether it may be off and whether on."
            )
        return np.stack([values != 1, values != 0], axis=1).ravel()


def split_masks(behavior: str, masks: Any, count: int, present: Array | None = None) -> list[Any]:
    """A batch of `count` masks as one a row. A row gets None if there are no masks, or it is not `present`."""
    try:
        return [
            _unbatched(masks, row, count) if present is None or present[row] else None for row in range(count)
        ]
    except ValueError:
        raise GameError(
            f"The action mask of {behavior!r} is {shown(masks)}. Give {count} rows, one a sub-environment."
        ) from None


def _unbatched(masks: Any, row: int, count: int) -> Any:
    if masks is None:
        return None
    if isinstance(masks, Mapping):
        return {key: _unbatched(part, row, count) for key, part in masks.items()}
    if isinstance(masks, tuple):
        return tuple(_unbatched(part, row, count) for part in masks)
    if length_hint(masks) != count:
        raise ValueError
    return masks[row]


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


def _mask_rows(mask: Any) -> list[Array]:
    """The innermost runs of numbers, in order."""
    if not isinstance(mask, tuple | list):
        mask = np.atleast_1d(mask)
    if _is_flat(mask):
        return [_numbers(mask)]
    if any(part is None or isinstance(part, Mapping | set) for part in mask):
        raise TypeError
    return [row for part in mask for row in _mask_rows(part)]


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
