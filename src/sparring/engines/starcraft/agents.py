"""Two ways to play `Games`, each an `Env`. A game's index is the id of its agents."""

import logging
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from sparring.config.parameters import Sampler
from sparring.config.starcraft import SCREEN_LAYERS, StarCraftSettings
from sparring.engines.starcraft.games import (
    ATTACK,
    FUNCTIONS,
    MOVE,
    NO_OP,
    REPLACE,
    SELECT_MODES,
    SELECT_POINT,
    Commands,
    Frames,
    Games,
    SaveableGames,
)
from sparring.spec import BehaviorSpec, Layer, Sensor
from sparring.steps import DECIDING, Actions, Aggregation, Array, Report, Stat, Steps

logger = logging.getLogger(__name__)

MASTER, SUB, FLAT = "Master", "Sub", "Flat"
# The flat agent's branches, and those that each function takes.
FUNCTION, MODE, UNIT, TARGET = range(4)
_TAKES = {SELECT_POINT: (MODE, UNIT), MOVE: (TARGET,), ATTACK: (TARGET,)}


class _Agents:
    """What both ways of playing share."""

    def __init__(self, games: Games, settings: StarCraftSettings) -> None:
        self.games = games
        self._width, height = settings.screen
        self._pixels = self._width * height
        self._deciding = np.arange(games.count)  # the games that wait for an action, in the report's order

    @property
    def saveable(self) -> bool:
        """Whether `state_dict` works, as it does only over simulated games."""
        return isinstance(self.games, SaveableGames)

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        if parameters:
            logger.warning(
                "StarCraft II has no environment parameters, and ignores %s.", ", ".join(parameters)
            )

    def close(self) -> None:
        self.games.close()

    def state_dict(self) -> dict[str, Any]:
        assert isinstance(self.games, SaveableGames)
        return {"games": self.games.state_dict(), "deciding": self._deciding}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        assert isinstance(self.games, SaveableGames)
        self.games.load_state_dict(state["games"])
        self._deciding = state["deciding"]


class SelectThenMove(_Agents):
    """`Master` picks a pixel of one of its units, and a game step later `Sub` picks where that unit goes.

    Each is paid the two game steps from its action to its next. With no unit in sight, or no move on
    offer, the mask is empty: the game gets a no-op, and the learner leaves the choice out of its loss.
    All games take these turns together. One that ends between them sits out Sub's turn.
    """

    def __init__(self, games: Games, settings: StarCraftSettings) -> None:
        super().__init__(games, settings)
        spec = BehaviorSpec((screen_sensor(settings),), branches=(self._pixels,), spatial=(0,))
        self.behaviors = {MASTER: spec, SUB: spec}
        self._owed = {name: np.zeros(games.count, np.float32) for name in self.behaviors}
        self._able = np.zeros(0, np.bool_)  # for each deciding game, whether its mask allows anything
        self._sitting_out: list[Steps] = []  # Master's first rows of the games that ended after a select

    def reset(self) -> Report:
        for owed in self._owed.values():
            owed[:] = 0
        self._sitting_out = []
        return self._report({MASTER: [self._restart(np.arange(self.games.count))]}, [])

    def step(self, actions: Mapping[str, Actions]) -> Report:
        selecting, games = MASTER in actions, self._deciding
        y, x = np.divmod(actions[MASTER if selecting else SUB].discrete[:, 0], self._width)
        function = np.where(self._able, SELECT_POINT if selecting else MOVE, NO_OP)
        frames = self.games.step(games, Commands(function, np.full(len(games), REPLACE), x, y))
        for owed in self._owed.values():
            owed[games] += frames.reward

        rows: dict[str, list[Steps]] = {MASTER: [], SUB: []}
        ended = frames.ending != DECIDING
        if ended.any():
            for name, parts in rows.items():
                parts.append(self._rows(name, games[ended], _take(frames, ended)))
            self._sitting_out.append(self._restart(games[ended]))
        going = _take(frames, ~ended) if ended.any() else frames
        if selecting and not ended.all():
            rows[SUB].append(self._rows(SUB, games[~ended], going))
        else:
            rows[MASTER] += [self._rows(MASTER, games[~ended], going), *self._sitting_out]
            self._sitting_out = []
        return self._report(rows, _refusals(frames))

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "owed": {name: owed.copy() for name, owed in self._owed.items()},
            "able": self._able,
            "sitting_out": [asdict(steps) for steps in self._sitting_out],
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._owed = {name: state["owed"][name].copy() for name in self._owed}
        self._able, self._sitting_out = state["able"], [Steps(**columns) for columns in state["sitting_out"]]

    def _restart(self, games: Array) -> Steps:
        return self._rows(MASTER, games, self.games.restart(games))

    def _rows(self, name: str, games: Array, frames: Frames) -> Steps:
        """What one behavior sees of these games. The rewards that it is owed are handed over."""
        reward = self._owed[name][games]
        self._owed[name][games] = 0
        masks = frames.own if name == MASTER else frames.available[:, [MOVE]].repeat(frames.own.shape[1], 1)
        return Steps.solo(games.copy(), [frames.screen], reward, frames.ending, masks)

    def _report(self, rows: dict[str, list[Steps]], stats: list[Stat]) -> Report:
        steps = {name: Steps.join(parts) for name, parts in rows.items() if parts}
        for part in steps.values():
            if (deciding := part.ending == DECIDING).any():
                self._deciding, self._able = part.agent[deciding], part.masks.max(axis=1)[deciding]
        return Report(steps, stats)


class Flat(_Agents):
    """One behavior that picks an available function and its arguments at every game step."""

    def __init__(self, games: Games, settings: StarCraftSettings) -> None:
        super().__init__(games, settings)
        spec = BehaviorSpec(
            (screen_sensor(settings),),
            branches=(FUNCTIONS, SELECT_MODES, self._pixels, self._pixels),
            spatial=(UNIT, TARGET),
            arguments=tuple(_TAKES.get(function, ()) for function in range(FUNCTIONS)),
        )
        self.behaviors = {FLAT: spec}

    def reset(self) -> Report:
        self._deciding = np.arange(self.games.count)
        return Report({FLAT: self._rows(self._deciding, self.games.restart(self._deciding))})

    def step(self, actions: Mapping[str, Actions]) -> Report:
        function, mode, unit, target = np.ascontiguousarray(actions[FLAT].discrete.T)
        y, x = np.divmod(np.where(function == SELECT_POINT, unit, target), self._width)
        games = self._deciding
        frames = self.games.step(games, Commands(function, mode, x, y))
        steps = self._rows(games, frames)
        if len(ended := games[frames.ending != DECIDING]):
            steps = Steps.join([steps, self._rows(ended, self.games.restart(ended))])
            self._deciding = steps.agent[steps.ending == DECIDING]
        return Report({FLAT: steps}, _refusals(frames))

    def _rows(self, games: Array, frames: Frames) -> Steps:
        functions = frames.available.copy()
        functions[:, SELECT_POINT] &= frames.own.any(axis=1)
        modes = np.ones((len(games), SELECT_MODES), np.bool_)
        masks = np.concatenate([functions, modes, frames.own, np.ones_like(frames.own)], axis=1)
        return Steps.solo(games.copy(), [frames.screen], frames.reward, frames.ending, masks)


def screen_sensor(settings: StarCraftSettings) -> Sensor:
    """The feature layers that the settings ask for, as one sensor."""
    width, height = settings.screen
    layers = tuple(Layer(name, SCREEN_LAYERS[name]) for name in settings.layers)
    return Sensor("screen", (len(layers), height, width), "int16", layers=layers)


def _take(frames: Frames, rows: Array) -> Frames:
    screen, own, available, reward, ending, _ = frames
    return Frames(screen[rows], own[rows], available[rows], reward[rows], ending[rows])


def _refusals(frames: Frames) -> list[Stat]:
    return [Stat("StarCraft/Refused Actions", frames.refused, Aggregation.SUM)] if frames.refused else []
