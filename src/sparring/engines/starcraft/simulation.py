"""Simulated mini-games, many at once."""

import numpy as np

from sparring.config.starcraft import MINI_GAMES, UNIT_LAYERS, StarCraftSettings
from sparring.engines.starcraft import combat, maps, screen
from sparring.engines.starcraft.games import ATTACK, FUNCTIONS, MOVE, OWN, SELECT_ARMY, Commands, Frames
from sparring.engines.starcraft.units import BOARD, MARINE, MOST_UNITS, UNIT, count
from sparring.ops.compiled import kernel
from sparring.steps import DECIDING, Array

_BLANK = len(UNIT_LAYERS)  # one more layer, on which nothing is drawn
_PLAYER_RELATIVE = UNIT_LAYERS.index("player_relative")


class SimulatedGames:
    """`Games`. Only the `UNIT_LAYERS` are drawn; any other is zero."""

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
        width, height = self._settings.screen
        _command(self.boards, self.units, games, np.stack(commands, axis=1), width, height)

    def play(self, games: Array, loops: int) -> None:
        _play(self._script, self.boards, self.units, games, loops, self._settings.pickup_range, self._rng)

    def look(self, games: Array, scores_before: Array) -> Frames:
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


@kernel
def _begin(script: int, boards: Array, units: Array, games: Array, rng: np.random.Generator) -> None:
    for game in games:
        maps.begin(script, boards[game], units[game], rng)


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
                combat.advance(units[game, : board["units"]], rng)
                maps.judge(script, board, units[game], reach, rng)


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
