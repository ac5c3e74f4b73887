"""Cutting Unity's endless play into episodes that have a common start and an end.

In Unity each agent restarts by itself, at its own time. Here an episode is one life of each agent: one
whose life is over idles in the game, unreported, until the next reset.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from gymnasium.error import ResetNeeded

from sparring.engines.wrappers import spaces
from sparring.engines.wrappers.link import Link
from sparring.errors import ConfigError
from sparring.spec import BehaviorSpec
from sparring.steps import DECIDING, TRUNCATED, Actions, Array, Report, Steps

# Exchanges after which `step` returns although no agent has decided, lest idlers keep it from returning.
_PATIENCE = 1000

_Id = tuple[str, int]  # behavior, agent


@dataclass
class Agent:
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
        return spaces.observation(self.spec, self.steps, self.row)

    def mask_info(self) -> dict[str, Any]:
        return {"action_mask": spaces.action_mask(self.spec, self.allowed)} if self.spec.branches else {}


class Episode:
    """Starts by resetting the game. It is over when `live` is empty."""

    def __init__(self, link: Link, seed: int | None = None) -> None:
        self._link = link
        self._live: dict[_Id, Agent] = {}
        self._finished: set[_Id] = set()
        self._headcount: Counter[tuple[str, int]] = Counter()  # by behavior and team
        self._report = link.reset(seed)
        self._admit()
        while not self._live:
            self._report = link.step(self._answers({}))
            self._admit()

    @property
    def live(self) -> list[Agent]:
        return list(self._live.values())

    def step(self, actions: Mapping[str, Any]) -> list[Agent]:
        """Play on until a live agent decides or none is left. Returns those that were live or have joined."""
        if not self._live:
            raise ResetNeeded("The episode is over. Call reset() before step().")
        answers = self._answers(actions)  # First, so that a refused action changes nothing.
        touched = dict(self._live)
        for agent in touched.values():
            agent.deciding, agent.reward, agent.group_reward = False, 0.0, 0.0
        for _ in range(_PATIENCE):
            self._report = self._link.step(answers)
            self._update()
            if self._live:  # Else newcomers would keep a game that respawns its agents from ever ending.
                self._admit()
            if not self._live or any(agent.deciding for agent in self._live.values()):
                break
            answers = self._answers({})
        return list((touched | self._live).values())

    def _answers(self, actions: Mapping[str, Any]) -> dict[str, Actions]:
        """An action for every deciding row of the last report: the caller's, or else an idle one."""
        answers = {}
        for behavior, steps in self._report.steps.items():
            (rows,) = (steps.ending == DECIDING).nonzero()
            if not len(rows):
                continue
            answer = answers[behavior] = spaces.idle_actions(
                self._link.behaviors[behavior], steps.masks[rows]
            )
            for place, number in enumerate(steps.agent[rows].tolist()):
                if agent := self._live.get((behavior, number)):
                    if agent.name not in actions:
                        raise ConfigError(
                            f"{agent.name!r} is deciding, but step() has no action for it. Add one."
                        )
                    chosen = spaces.read_action(agent.spec, agent.name, actions[agent.name])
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
        """Name the strangers that the last report leaves waiting for an action."""
        latest = {key: (steps, row) for key, steps, row in _rows(self._report)}
        # By id, so that the same agents get the same names however the game orders its records.
        for key in sorted(latest.keys() - self._live.keys() - self._finished):
            steps, row = latest[key]
            if steps.ending[row] == DECIDING:
                behavior, team = side = key[0], int(steps.team[row])
                name = f"{behavior}_team{team}_{self._headcount[side]}"
                self._headcount[side] += 1
                self._live[key] = Agent(name, behavior, self._link.behaviors[behavior], steps, row)


def _rows(report: Report) -> Iterator[tuple[_Id, Steps, int]]:
    for behavior, steps in report.steps.items():
        for row, agent in enumerate(steps.agent.tolist()):
            yield (behavior, agent), steps, row
