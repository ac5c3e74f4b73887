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
    CAMERA_WIDTH,
    ENEMY,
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
# The flat agent's branches. It has the last only if it attacks nothing but enemies.
FUNCTION, MODE, UNIT, TARGET, VICTIM = range(5)


class _Agents:
    """What both ways of playing share."""

    def __init__(self, games: Games, settings: StarCraftSettings) -> None:
        self.games, self._settings = games, settings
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

    def _sides(self, frames: Frames) -> Array:
        """[G, pixels] the layer player_relative."""
        layer = frames.screen[:, self._settings.layers.index("player_relative")]
        return layer.reshape(-1, self._pixels)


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
        pixels = self._selection(games, actions[MASTER]) if selecting else actions[SUB].discrete[:, 0]
        y, x = np.divmod(pixels, self._width)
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
        screen, masks = self._master_view(games, frames) if name == MASTER else self._sub_view(games, frames)
        return Steps.solo(games.copy(), [screen], reward, frames.ending, masks)

    def _selection(self, games: Array, master: Actions) -> Array:
        """[G] the pixels to click on."""
        return master.discrete[:, 0]

    def _master_view(self, games: Array, frames: Frames) -> tuple[Array, Array]:
        """Its screens, and [G, pixels] where it may point."""
        return frames.screen, frames.own

    def _sub_view(self, games: Array, frames: Frames) -> tuple[Array, Array]:
        return frames.screen, frames.available[:, [MOVE]].repeat(self._pixels, 1)

    def _report(self, rows: dict[str, list[Steps]], stats: list[Stat]) -> Report:
        steps = {name: Steps.join(parts) for name, parts in rows.items() if parts}
        for part in steps.values():
            if (deciding := part.ending == DECIDING).any():
                self._deciding, self._able = part.agent[deciding], part.masks.max(axis=1)[deciding]
        return Report(steps, stats)


class FocusThenMove(SelectThenMove):
    """`Master` picks a goal: a pixel of another side's unit. Its own unit that is nearest to that is selected.

    Besides its own units, `Sub` sees only what is within `focus` of the goal. So a `Sub` that has learned on a map with
    one thing to go to can serve on a map with many, where the choice among them is left to `Master`.
    """

    def __init__(self, games: Games, settings: StarCraftSettings) -> None:
        super().__init__(games, settings)
        width, height = settings.screen
        y, x = np.divmod(np.arange(self._pixels), width)
        self._x, self._y = x * CAMERA_WIDTH / width, y * CAMERA_WIDTH / height  # [pixels] in world units
        self._own = np.zeros((games.count, self._pixels), np.bool_)  # as Master last saw them
        self._goals = np.zeros(games.count, np.int64)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"own": self._own.copy(), "goals": self._goals.copy()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._own, self._goals = state["own"].copy(), state["goals"].copy()

    def _selection(self, games: Array, master: Actions) -> Array:
        self._goals[games] = master.discrete[:, 0]
        return np.where(self._own[games], self._distances(games), np.inf).argmin(axis=1)

    def _master_view(self, games: Array, frames: Frames) -> tuple[Array, Array]:
        self._own[games] = frames.own
        others = self._others(frames)
        others |= ~others.any(axis=1, keepdims=True)  # With nothing in sight, the goal may be anywhere.
        return frames.screen, others & frames.own.any(axis=1, keepdims=True)

    def _sub_view(self, games: Array, frames: Frames) -> tuple[Array, Array]:
        screen, masks = super()._sub_view(games, frames)
        # A game step has passed, so the goal may have moved or gone. What is nearest to it takes its place.
        self._goals[games] = np.where(self._others(frames), self._distances(games), np.inf).argmin(axis=1)
        shown = frames.own | (self._distances(games) <= self._settings.focus)
        return screen * shown.reshape(-1, 1, *screen.shape[2:]), masks

    def _others(self, frames: Frames) -> Array:
        """[G, pixels] where other sides' units are."""
        return (self._sides(frames) != 0) & ~frames.own

    def _distances(self, games: Array) -> Array:
        """[G, pixels] from each game's goal."""
        goals = self._goals[games, None]
        return np.hypot(self._x - self._x[goals], self._y - self._y[goals])


class Flat(_Agents):
    """One behavior that picks an available function and its arguments at every game step.

    A pixel that is good to attack is bad to move to, so a branch that serves both learns to shun the enemy before it
    has learned to fight. With `attacks: enemies`, an attack has its own branch, masked to the enemy's pixels.
    """

    def __init__(self, games: Games, settings: StarCraftSettings) -> None:
        super().__init__(games, settings)
        self._aim = VICTIM if settings.attacks == "enemies" else TARGET  # the branch of an attack's pixel
        spatial = tuple(range(UNIT, self._aim + 1))
        takes = {SELECT_POINT: (MODE, UNIT), MOVE: (TARGET,), ATTACK: (self._aim,)}
        spec = BehaviorSpec(
            (screen_sensor(settings),),
            branches=(FUNCTIONS, SELECT_MODES, *(self._pixels for _ in spatial)),
            spatial=spatial,
            arguments=tuple(takes.get(function, ()) for function in range(FUNCTIONS)),
        )
        self.behaviors = {FLAT: spec}

    def reset(self) -> Report:
        self._deciding = np.arange(self.games.count)
        return Report({FLAT: self._rows(self._deciding, self.games.restart(self._deciding))})

    def step(self, actions: Mapping[str, Actions]) -> Report:
        chosen = np.ascontiguousarray(actions[FLAT].discrete.T)  # [branches, G]
        function, games = chosen[FUNCTION], self._deciding
        pixels = np.select(
            [function == SELECT_POINT, function == ATTACK], [chosen[UNIT], chosen[self._aim]], chosen[TARGET]
        )
        y, x = np.divmod(pixels, self._width)
        frames = self.games.step(games, Commands(function, chosen[MODE], x, y))
        steps = self._rows(games, frames)
        if len(ended := games[frames.ending != DECIDING]):
            steps = Steps.join([steps, self._rows(ended, self.games.restart(ended))])
            self._deciding = steps.agent[steps.ending == DECIDING]
        return Report({FLAT: steps}, _refusals(frames))

    def _rows(self, games: Array, frames: Frames) -> Steps:
        functions = frames.available.copy()
        functions[:, SELECT_POINT] &= frames.own.any(axis=1)
        branches = [
            functions,
            np.ones((len(games), SELECT_MODES), np.bool_),
            frames.own,
            np.ones_like(frames.own),
        ]
        if self._aim == VICTIM:
            branches.append(self._sides(frames) == ENEMY)
            functions[:, ATTACK] &= branches[VICTIM].any(axis=1)
        masks = np.concatenate(branches, axis=1)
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
