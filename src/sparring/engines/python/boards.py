"""Which observation spaces are boards, and how their values lie on the grid."""

import math

from gymnasium import spaces

from sparring.spec import Board
from sparring.steps import Array

SMALLEST_PICTURE = 20  # pixels a side, which the default image encoder needs. Smaller planes are boards.
_SMALLEST_SIDE = 3  # of a board. A convolution would see all of a narrower one at once.
_MOST_CODES = 16  # that get a plane each, counting 0

_Grid = tuple[int, int, int, int]  # as `Board.shape`


def board_of_values(space: spaces.Box | spaces.MultiBinary) -> Board | None:
    """Of a space whose sensor is its values, flattened."""
    if (grid := _grid(space.shape)) is None:
        return None
    if isinstance(space, spaces.MultiBinary):
        return Board(grid)
    # Stacked vectors and tables of entities also have two axes, but their columns are different quantities.
    measured = len(space.shape) == 2 and space.dtype.kind == "f" and not space.is_bounded()
    if measured or not (_same_in_every_cell(space.low, grid) and _same_in_every_cell(space.high, grid)):
        return None
    return _board(grid, float(space.low.min()), float(space.high.max()), whole=space.dtype.kind != "f")


def board_of_choices(space: spaces.Discrete | spaces.MultiDiscrete) -> Board | None:
    """Of a space whose sensor is one-hot, element after element."""
    if isinstance(space, spaces.Discrete) or (grid := _grid(space.shape)) is None:
        return None
    first, height, width, last = grid
    counts = space.nvec.reshape(first, height * width, last)
    if not (counts == counts[0, 0]).all():
        return None
    return Board((first, height, width, int(counts[0, 0].sum())))


def board_of_bytes(shape: tuple[int, int, int]) -> Board | None:
    """Of an image of bytes, [channels, height, width]. A small one may well hold codes, as MiniGrid's does."""
    if min(shape[1:]) < _SMALLEST_SIDE or max(shape[1:]) >= SMALLEST_PICTURE:
        return None
    return _board((*shape, 1), 0, 255, whole=True)


def _grid(shape: tuple[int, ...]) -> _Grid | None:
    """Stacked frames come first, and count as channels."""
    if not 2 <= len(shape) <= 4 or not math.prod(shape):
        return None
    *first, height, width, last = shape if _has_channels_last(shape) else (*shape, 1)
    return (math.prod(first), height, width, last) if min(height, width) >= _SMALLEST_SIDE else None


def _has_channels_last(shape: tuple[int, ...]) -> bool:
    if len(shape) == 2:
        return False
    first, middle, last = shape[-3:]
    # Two equal sides are a square board, which may have more channels than rows: chess is [8, 8, 111].
    return first == middle or (middle != last and last <= first)


def _same_in_every_cell(bounds: Array, grid: _Grid) -> bool:
    cells = bounds.reshape(grid)
    return bool((cells == cells[:, :1, :1]).all())


def _board(grid: _Grid, low: float, high: float, *, whole: bool) -> Board:
    large = low < -1 or high > 1
    if high - low <= 1 or (high - low >= _MOST_CODES and not whole):
        return Board(grid, large=large)
    # Games often declare far more than they use, so of a wide range, the codes are the numbers from -1 up.
    first = math.ceil(max(low, min(-1, high - _MOST_CODES + 1)))
    codes = range(first, math.floor(min(high, first + _MOST_CODES - 1)) + 1)
    return Board(grid, tuple(code for code in codes if code), large)
