"""Unity's endless play as episodes with a common start and an end, and its agents' values in Gymnasium's spaces."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from gymnasium.error import ResetNeeded

from sparring.engines.base import Env
from sparring.errors import ConfigError
from sparring.spec import BehaviorSpec, Sensor
from sparring.steps import DECIDING, TRUNCATED, Actions, Array, Report, Stat, Steps

# Exchanges after which `step` returns although no live agent has decided: finished ones may go on for ever.
_MOST_EXCHANGES = 1000

_Id = tuple[str, int]  # behavior, agent


@dataclass
class EpisodeAgent:
    """An agent's latest record, and what it has earned in the current step."""

    name: str
    behavior: str
    spec: BehaviorSpec
    steps: Steps
    row: int
    ending: int = DECIDING
    deciding: bool = True
    reward: float = 0.0  # with the group's
    group_reward: float = 0.0

    @property
    def allowed(self) -> Array:
        """[sum of branch sizes] bool."""
        return self.steps.masks[self.row].copy()

    def observation(self) -> Any:
        return observation_of(self.spec, [column[self.row] for column in self.steps.observations])

    def mask_info(self) -> dict[str, Any]:
        return {"action_mask": _action_mask(self.spec, self.allowed)} if self.spec.branches else {}


class Episode:
    """One Unity episode of each agent. It starts by resetting the game, and is over when `live` is empty.

    In Unity each agent restarts by itself, at its own time. One whose episode is over idles in the game,
    unreported, until the next reset.
    """

    def __init__(self, game: Env, keep_stats: Callable[[list[Stat]], None]) -> None:
        self._game, self._keep_stats = game, keep_stats
        self._live: dict[_Id, EpisodeAgent] = {}
        self._finished: set[_Id] = set()
        self._headcount: Counter[tuple[str, int]] = Counter()  # by behavior and team
        self._receive(game.reset())
        self._admit()
        while not self._live:
            self._receive(game.step(self._answers({})))
            self._admit()

    @property
    def live(self) -> list[EpisodeAgent]:
        return list(self._live.values())

    def step(self, actions: Mapping[str, Any]) -> list[EpisodeAgent]:
        """Play on until a live agent decides or none is left. Returns those that were live or have joined."""
        if not self._live:
            raise ResetNeeded("The episode is over. Call reset() before step().")
        answers = self._answers(actions)  # First, so that a refused action changes nothing.
        touched = dict(self._live)
        for agent in touched.values():
            agent.deciding, agent.reward, agent.group_reward = False, 0.0, 0.0
        for _ in range(_MOST_EXCHANGES):
            self._receive(self._game.step(answers))
            self._update()
            if self._live:  # Else newcomers would keep a game that respawns its agents from ever ending.
                self._admit()
            if not self._live or any(agent.deciding for agent in self._live.values()):
                break
            answers = self._answers({})
        return list((touched | self._live).values())

    def _receive(self, report: Report) -> None:
        self._report = report
        self._keep_stats(report.stats)

    def _answers(self, actions: Mapping[str, Any]) -> dict[str, Actions]:
        """An action for every deciding row of the last report: the caller's, or else an idle one."""
        answers = {}
        for behavior, steps in self._report.steps.items():
            (rows,) = (steps.ending == DECIDING).nonzero()
            if not len(rows):
                continue
            answer = answers[behavior] = _idle_actions(self._game.behaviors[behavior], steps.masks[rows])
            for place, number in enumerate(steps.agent[rows].tolist()):
                if agent := self._live.get((behavior, number)):
                    if agent.name not in actions:
                        raise ConfigError(
                            f"{agent.name!r} is deciding, but step() has no action for it. Add one."
                        )
                    chosen = _read_action(agent.spec, agent.name, actions[agent.name])
                    answer.continuous[place], answer.discrete[place] = chosen
        return answers

    def _update(self) -> None:
        """Apply the last report to the agents that are live."""
        if self._report.restarted:  # The player crashed, and this report is from its successor.
            for lost in self._live.values():
                lost.ending = TRUNCATED
            self._live.clear()
        for key, steps, row in _rows(self._report):
            if agent := self._live.get(key):
                agent.steps, agent.row, agent.ending = steps, row, int(steps.ending[row])
                agent.deciding = agent.ending == DECIDING
                agent.reward += float(steps.reward[row]) + float(steps.group_reward[row])
                agent.group_reward += float(steps.group_reward[row])
                if not agent.deciding:
                    self._finished.add(key)
                    del self._live[key]

    def _admit(self) -> None:
        """Name the new agents that the last report leaves waiting for an action."""
        latest = {key: (steps, row) for key, steps, row in _rows(self._report)}
        # By id, so that the same agents get the same names however the game orders its records.
        for key in sorted(latest.keys() - self._live.keys() - self._finished):
            steps, row = latest[key]
            if steps.ending[row] == DECIDING:
                behavior, team = side = key[0], int(steps.team[row])
                name = f"{behavior}_team{team}_{self._headcount[side]}"
                self._headcount[side] += 1
                self._live[key] = EpisodeAgent(name, behavior, self._game.behaviors[behavior], steps, row)


def _rows(report: Report) -> Iterator[tuple[_Id, Steps, int]]:
    for behavior, steps in report.steps.items():
        for row, agent in enumerate(steps.agent.tolist()):
            yield (behavior, agent), steps, row


def observation_space(spec: BehaviorSpec) -> Space[Any]:
    boxes = [_box(sensor) for sensor in spec.sensors]
    return boxes[0] if len(boxes) == 1 else spaces.Dict(list(zip(_keys(spec), boxes, strict=True)))


def observation_of(spec: BehaviorSpec, sensors: list[Array]) -> Any:
    """A member of `observation_space`, from one row of each sensor."""
    values = [row.copy() for row in sensors]
    return values[0] if len(values) == 1 else dict(zip(_keys(spec), values, strict=True))


def action_space(spec: BehaviorSpec) -> Space[Any]:
    if not spec.branches:
        return spaces.Box(-1, 1, (spec.continuous,))
    several = len(spec.branches) > 1
    discrete = spaces.MultiDiscrete(list(spec.branches)) if several else spaces.Discrete(spec.branches[0])
    if not spec.continuous:
        return discrete
    return spaces.Dict({"continuous": spaces.Box(-1, 1, (spec.continuous,)), "discrete": discrete})


def _action_mask(spec: BehaviorSpec, allowed: Array) -> Any:
    """[sum of branch sizes] bool in the form that the action space's `sample` takes."""
    branches = tuple(_by_branch(spec, allowed.astype(np.int8)))
    discrete = branches[0] if len(branches) == 1 else branches
    return {"continuous": None, "discrete": discrete} if spec.continuous else discrete


def _idle_actions(spec: BehaviorSpec, masks: Array) -> Actions:
    """For each row of `masks`: zeros, and the first allowed choice of each branch."""
    discrete = np.zeros((len(masks), len(spec.branches)), np.int64)
    for branch, allowed in enumerate(_by_branch(spec, masks)):
        discrete[:, branch] = allowed.argmax(axis=1)
    return Actions(np.zeros((len(masks), spec.continuous), np.float32), discrete)


def _read_action(spec: BehaviorSpec, agent: str, action: Any) -> tuple[Array, Array]:
    """[continuous size] clipped to [-1, 1], and [branches], from a member of the action space."""
    try:
        if spec.continuous and spec.branches:
            parts = action["continuous"], action["discrete"]
        else:
            parts = (action, ()) if spec.continuous else ((), action)
        continuous = np.asarray(parts[0], np.float64).reshape(spec.continuous)
        discrete = np.asarray(parts[1], np.float64).reshape(len(spec.branches))
        within = (discrete >= 0) & (discrete < spec.branches) & (discrete == np.floor(discrete))
        if within.all() and np.isfinite(continuous).all():
            return continuous.clip(-1, 1), discrete
    except (LookupError, TypeError, ValueError):
        pass
    raise ConfigError(f"The action for {agent!r} is {action!r:.200}. Give a member of {action_space(spec)}.")


def _box(sensor: Sensor) -> spaces.Box:
    if sensor.dtype == "uint8":
        return spaces.Box(0, 255, sensor.shape, np.uint8)
    return spaces.Box(-np.inf, np.inf, sensor.shape)  # Unity declares no bounds.


def _keys(spec: BehaviorSpec) -> list[str]:
    """Sensor names, with their position added where that is needed to tell them apart."""
    names = [sensor.name for sensor in spec.sensors]
    return [name if name and names.count(name) == 1 else f"{name}#{at}" for at, name in enumerate(names)]


def _by_branch(spec: BehaviorSpec, masks: Array) -> list[Array]:
    return np.split(masks, np.cumsum(spec.branches, dtype=int), axis=-1)[:-1]
