"""The three mini-games, simulated many at once: what appears where, and what scores."""

from collections.abc import Mapping
from typing import Any, Final

import numpy as np

from sparring.config.starcraft import MINI_GAMES, UNIT_LAYERS, StarCraftSettings
from sparring.engines.builtin.scene import Variables, load_variables, save_variables
from sparring.engines.starcraft import screen
from sparring.engines.starcraft.games import ATTACK, FUNCTIONS, MOVE, OWN, SELECT_ARMY, Commands, Frames
from sparring.engines.starcraft.units import (
    BEACON,
    BOARD,
    BOTTOM,
    IDLE,
    LEFT,
    LOOPS_A_SECOND,
    MARINE,
    MOST_UNITS,
    NOBODY,
    RADIUS,
    RIGHT,
    ROACH,
    SHARD,
    TOP,
    UNIT,
    Record,
    add,
    advance,
    count,
    nearest_marine,
    remove,
    within_arena,
)
from sparring.ops.compiled import kernel
from sparring.steps import DECIDING, TERMINATED, TRUNCATED, Array

MOVE_TO_BEACON, COLLECT_MINERAL_SHARDS, DEFEAT_ROACHES = range(3)  # as in `MINI_GAMES`
TIME_LIMIT: Final = 120 * LOOPS_A_SECOND

_BEACON_REACH = 1.25
_SHARDS = 20
_FIRST_MARINES, _REINFORCEMENTS, _MARINES_IN_LINE = 9, 5, 9
_ROACH_REWARD, _MARINE_REWARD = 10, -1

_BLANK = len(UNIT_LAYERS)  # one more layer, on which nothing is drawn
_PLAYER_RELATIVE = UNIT_LAYERS.index("player_relative")


class SimulatedGames:
    """Copies of one mini-game, as `Games`. Only the `UNIT_LAYERS` are drawn; any other is zero."""

    def __init__(self, name: str, settings: StarCraftSettings, count: int, rng: np.random.Generator) -> None:
        self.count = count
        self.boards, self.units = np.zeros(count, BOARD), np.zeros((count, MOST_UNITS), UNIT)
        self._script, self._settings, self._rng = MINI_GAMES.index(name), settings, rng
        self._shown = [UNIT_LAYERS.index(each) if each in UNIT_LAYERS else _BLANK for each in settings.layers]

    def restart(self, games: Array) -> Frames:
        _begin(self._script, self.boards, self.units, games, self._rng)
        return self.look(games, self.boards["score"][games])

    def step(self, games: Array, commands: Commands) -> Frames:
        before = self.boards["score"][games]
        self.command(games, commands)
        self.play(games, self._settings.step_mul)
        return self.look(games, before)

    def command(self, games: Array, commands: Commands) -> None:
        """Give each game its command, and let no time pass."""
        width, height = self._settings.screen
        _command(self.boards, self.units, games, np.stack(commands, axis=1), width, height)

    def play(self, games: Array, loops: int) -> None:
        """Play so many loops of each game, or until it ends."""
        _play(self._script, self.boards, self.units, games, loops, self._settings.pickup_range, self._rng)

    def look(self, games: Array, scores_before: Array) -> Frames:
        """What the games show, with the score gained since `scores_before` as the reward."""
        width, height = self._settings.screen
        layers = np.zeros((len(games), _BLANK + 1, height, width), np.int16)
        available = np.ones((len(games), FUNCTIONS), np.bool_)
        _look(self.boards, self.units, games, layers, available)
        own = layers[:, _PLAYER_RELATIVE].reshape(len(games), -1) == OWN
        boards = self.boards[games]
        reward = (boards["score"] - scores_before).astype(np.float32)
        return Frames(layers.take(self._shown, 1), own, available, reward, boards["ending"].astype(np.int8))

    def close(self) -> None:
        """A simulation holds nothing to release."""

    def state_dict(self) -> dict[str, Any]:
        return save_variables(self._variables())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        load_variables(self._variables(), state)

    def _variables(self) -> Variables:
        return {"rng": self._rng, "boards": self.boards, "units": self.units}


@kernel
def _begin(script: int, boards: Array, units: Array, games: Array, rng: np.random.Generator) -> None:
    for game in games:
        _set_up(script, boards[game], units[game], rng)


@kernel
def _command(boards: Array, units: Array, games: Array, commands: Array, width: int, height: int) -> None:
    for index, game in enumerate(games):
        function, mode, x, y = commands[index]
        screen.obey(units[game, : boards[game]["units"]], function, mode, x, y, width, height)


@kernel
def _play(
    script: int, boards: Array, units: Array, games: Array, loops: int, reach: float, rng: np.random.Generator
) -> None:
    for game in games:
        board = boards[game]
        for _ in range(loops):
            if board["ending"] == DECIDING:
                advance(units[game, : board["units"]], rng)
                _judge(script, board, units[game], reach, rng)


@kernel
def _look(boards: Array, units: Array, games: Array, layers: Array, available: Array) -> None:
    for index, game in enumerate(games):
        living = units[game, : boards[game]["units"]]
        screen.draw(living, layers[index])
        selected = 0
        for unit in living:
            selected += unit["selected"]
        available[index, SELECT_ARMY] = count(boards[game], units[game], MARINE) > 0
        available[index, MOVE] = available[index, ATTACK] = selected > 0


@kernel
def _set_up(script: int, board: Record, units: Array, rng: np.random.Generator) -> None:
    board["units"], board["loop"], board["score"], board["ending"] = 0, 0, 0, DECIDING
    if script == DEFEAT_ROACHES:
        _line_up(board, units, _FIRST_MARINES, rng)
        return
    for _ in range(1 if script == MOVE_TO_BEACON else 2):
        x, y = within_arena(rng.uniform(LEFT, RIGHT), rng.uniform(BOTTOM, TOP), RADIUS[MARINE])
        add(board, units, MARINE, x, y)
    _replenish(script, board, units, rng)


@kernel
def _judge(script: int, board: Record, units: Array, pickup_range: float, rng: np.random.Generator) -> None:
    """Score the loop that was just played, replace what it used up, and look for an ending."""
    board["loop"] += 1
    reach = _BEACON_REACH if script == MOVE_TO_BEACON else pickup_range
    for index in range(board["units"] - 1, -1, -1):
        unit = units[index]
        if unit["health"] <= 0:
            board["score"] += _ROACH_REWARD if unit["kind"] == ROACH else _MARINE_REWARD
            remove(board, units, index)
        elif unit["kind"] >= BEACON and nearest_marine(board, units, unit["x"], unit["y"]) <= reach:
            board["score"] += 1
            remove(board, units, index)
    marines = count(board, units, MARINE)
    if not marines:
        board["ending"] = TERMINATED
        return
    if marines == board["units"]:
        _replenish(script, board, units, rng)
    if board["loop"] >= TIME_LIMIT:
        board["ending"] = TRUNCATED


@kernel
def _replenish(script: int, board: Record, units: Array, rng: np.random.Generator) -> None:
    """Give the marines, who are alone, something to do."""
    marines = board["units"]
    if script == MOVE_TO_BEACON:
        while board["units"] == marines:
            x, y = rng.uniform(23.5, 42.5), rng.uniform(21.5, 34.5)
            if np.hypot(x - 33, y - 28) > 4 and nearest_marine(board, units, x, y) >= 5:
                add(board, units, BEACON, x, y)
    elif script == COLLECT_MINERAL_SHARDS:
        while board["units"] < marines + _SHARDS:
            x, y = rng.uniform(23.0, 43.0), rng.uniform(21.0, 35.0)
            if nearest_marine(board, units, x, y) >= 2:
                add(board, units, SHARD, x, y)
    else:
        _line_up(board, units, _REINFORCEMENTS, rng)


@kernel
def _line_up(board: Record, units: Array, recruits: int, rng: np.random.Generator) -> None:
    """Set all marines, selected and without orders, against four roaches on the other side."""
    ours, theirs = rng.uniform(24.0, 28.0), rng.uniform(38.0, 42.0)
    if rng.random() < 0.5:
        ours, theirs = theirs, ours
    our_y, their_y = rng.uniform(25.0, 31.0), rng.uniform(25.0, 31.0)
    for _ in range(recruits):
        add(board, units, MARINE, ours, our_y)
    for index in range(board["units"]):
        line, place = divmod(index, _MARINES_IN_LINE)
        x = ours + line * np.sign(ours - theirs)
        y = our_y + (place + 1) // 2 * (1 if place % 2 else -1)  # 0, +1, -1, +2, ...
        marine = units[index]
        marine["x"], marine["y"] = within_arena(x, y, RADIUS[MARINE])
        marine["selected"], marine["order"], marine["target"] = 1, IDLE, NOBODY
    for offset in (-1.5, -0.5, 0.5, 1.5):
        add(board, units, ROACH, theirs, their_y + offset)
