"""From an action space to action heads, from our actions to the game's, and from its masks to ours."""

import logging
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from sparring.envs.python.spaces import Keys, choices, leaf_name, leaves, nest, pick
from sparring.errors import GameError
from sparring.steps import Actions, Array

_log = logging.getLogger(__name__)

_UNBOUNDED = 1e30  # Many games write the largest float where they mean infinity.


class _Leaf(NamedTuple):
    keys: Keys
    space: Space[Any]
    branches: tuple[int, ...]  # empty for a Box
    decode: Callable[[Actions], Array]  # to [D, *space.shape]


class Controls:
    """Drives one action space. Boxes make up the continuous actions, all other leaves the branches."""

    def __init__(self, behavior: str, space: Space[Any]) -> None:
        self._behavior, self._space = behavior, space
        self._nested = isinstance(space, spaces.Dict | spaces.Tuple)
        self.continuous = 0
        self.branches: tuple[int, ...] = ()
        self._leaves = [self._add(keys, leaf) for keys, leaf in leaves(space)]
        self._mask_size = sum(self.branches)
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

    def masks(self, given: Sequence[Any]) -> Array:
        """[N, sum of branch sizes] bool from N masks as the game gives them. None allows everything."""
        allowed = np.empty((len(given), self._mask_size), bool)
        allowed.fill(True)
        if self._mask_size:
            for row, mask in enumerate(given):
                if mask is not None:
                    allowed[row] = self._flat_mask(mask)
        return allowed

    def _add(self, keys: Keys, space: Space[Any]) -> _Leaf:
        name = leaf_name(keys, "action")
        if isinstance(space, spaces.Box):
            return self._add_box(name, keys, space)
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            counts, starts = choices(space)
        elif isinstance(space, spaces.MultiBinary):
            counts = np.full(math.prod(space.shape), 2)
            starts = np.zeros_like(counts)
        else:
            raise GameError(
                f"Action {name!r} of {self._behavior!r} is a {type(space).__name__} space, which a policy "
                "cannot produce. Use Box, Discrete, MultiDiscrete or MultiBinary, alone or in a Dict or "
                "Tuple; gymnasium.wrappers.TransformAction can translate from one of those."
            )
        columns = slice(len(self.branches), len(self.branches) + len(counts))
        branches = tuple(counts.tolist())
        self.branches += branches
        if space.shape == () and space.dtype == np.int64 and not starts.any():
            return _Leaf(keys, space, branches, partial(_column, columns.start))
        return _Leaf(keys, space, branches, partial(_choose, columns, starts, space.shape, space.dtype))

    def _add_box(self, name: str, keys: Keys, box: spaces.Box) -> _Leaf:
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
        return _Leaf(keys, box, (), _Stretch(columns, low, high, box))

    def _flat_mask(self, mask: Any) -> Array:
        if isinstance(mask, np.ndarray) and mask.shape == (self._mask_size,):
            return mask
        try:
            if len(mask) == self._mask_size and all(np.isscalar(value) for value in mask):
                return np.array(mask, bool)
            parts = [_leaf_mask(leaf, pick(mask, leaf.keys)) for leaf in self._leaves if leaf.branches]
            return np.concatenate(parts)
        except (LookupError, TypeError, ValueError):
            raise GameError(
                f"The action mask of {self._behavior!r} does not fit its action space {self._space}: "
                f"{mask!r:.200}. Give {self._mask_size} values, 1 where a choice is allowed, or the mask "
                "that the space's `sample` takes."
            ) from None


class _Stretch:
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


def _column(branch: int, actions: Actions) -> Array:
    """The commonest case, a plain Discrete, needs no arithmetic."""
    return actions.discrete[:, branch].copy()


def _choose(columns: slice, starts: Array, shape: Any, dtype: Any, actions: Actions) -> Array:
    values = actions.discrete[:, columns] + starts
    return values.astype(dtype, copy=False).reshape(len(values), *shape)


def _rows(leaf: _Leaf, actions: Actions) -> list[Any]:
    values = leaf.decode(actions)
    if values.ndim == 1 and not leaf.branches:  # A Box without axes still takes arrays, not scalars.
        return [np.array(value) for value in values]
    return [values[row] for row in range(len(values))]


def _leaf_mask(leaf: _Leaf, mask: Any) -> Array:
    """[sum of the leaf's branch sizes] from a mask in the form that its `sample` takes."""
    size = sum(leaf.branches)
    if mask is None:
        return np.ones(size, bool)
    flat = _unnested(mask)
    if isinstance(leaf.space, spaces.MultiBinary) and len(flat) == len(leaf.branches):
        flat = np.stack([flat != 1, flat != 0], axis=1)  # 0 or 1 fixes a bit, 2 leaves it free.
    return flat.astype(bool).reshape(size)


def _unnested(mask: Any) -> Array:
    if isinstance(mask, tuple | list):
        return np.concatenate([_unnested(part) for part in mask])
    return np.ravel(mask)
