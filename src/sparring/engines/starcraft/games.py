"""What agents need of StarCraft II, real or simulated. `G` counts the games in a call.

Arrays are indexed `[y, x]` and points are `(x, y)`. Both start at the top left.
"""

from collections.abc import Mapping
from typing import Any, Final, NamedTuple, Protocol, runtime_checkable

from sparring.steps import Array

# Values of `Commands.function`. Plain integers, so that compiled loops can read them.
NO_OP: Final = 0
SELECT_POINT: Final = 1
SELECT_ARMY: Final = 2
MOVE: Final = 3
ATTACK: Final = 4
FUNCTIONS: Final = 5

# Values of `Commands.mode`.
REPLACE: Final = 0
TOGGLE: Final = 1
ALL_OF_TYPE: Final = 2
ADD_ALL_OF_TYPE: Final = 3
SELECT_MODES: Final = 4

# Values of the layer player_relative.
OWN: Final = 1
NEUTRAL: Final = 3
ENEMY: Final = 4

CAMERA_WIDTH: Final = 24  # world units


class Commands(NamedTuple):
    """One function call a game. Arguments that the function does not take are ignored."""

    function: Array  # [G] int64
    mode: Array  # [G] int64, of SELECT_POINT
    x: Array  # [G] int64 column, of SELECT_POINT, MOVE and ATTACK
    y: Array  # [G] int64 row


class Frames(NamedTuple):
    """What G games show."""

    screen: Array  # [G, layers, height, width] int16
    own: Array  # [G, height * width] bool, where player_relative is OWN, whether or not that layer is shown
    available: Array  # [G, FUNCTIONS] bool
    reward: Array  # [G] float32, the change in score
    # The map's timer is TRUNCATED, since no layer shows it; a lost army is TERMINATED.
    ending: Array  # [G] int8
    refused: int = 0  # commands that the games did not carry out


class Games(Protocol):
    """Copies of one map. A `games` argument holds their indices; the others stand still."""

    @property
    def count(self) -> int: ...

    def restart(self, games: Array) -> Frames:
        """Begin new episodes."""

    def step(self, games: Array, commands: Commands) -> Frames:
        """Give each a command and play `step_mul` loops. A game that has ended must be restarted first."""

    def close(self) -> None:
        """Release processes. Safe to call twice, and after an error."""


@runtime_checkable
class SaveableGames(Games, Protocol):
    """Games that can be put back as they were. The real ones cannot."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: Mapping[str, Any]) -> None: ...
