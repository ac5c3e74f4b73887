"""From an action space to action heads, and from our actions to the game's."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from sparring.engines.python.masks import MaskReader
from sparring.engines.python.spaces import Keys, choices, described, leaf_name, leaves, nest
from sparring.errors import GameError
from sparring.spec import Leaf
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

    def _add(self, keys: Keys, space: Space[Any]) -> _Leaf:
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
        self.actions += (described(name, box, low, high),)
        return _Leaf(keys, box, (), _Stretch(columns, low, high, box))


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
