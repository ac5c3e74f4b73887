"""Keeping NaN and infinity, which would spread through normalisers and weights, away from the learners."""

import dataclasses
import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from sparring.engines.base import Env, Forwarding
from sparring.errors import GameUnusable
from sparring.ops.compiled import kernel
from sparring.spec import BehaviorSpec
from sparring.steps import DECIDING, GAME_SHIFT, Actions, Array, Report, Steps

logger = logging.getLogger(__name__)

_MAX_WITHHELD = 1000  # records after which an episode that will not end counts as a new one
# The run ends when this share is lost, in a mean over about that many batches.
_MEMORY, _MAX_LOST = 2000, 0.5
_MIN_FAULTS = 10  # Fewer never end it, however long their episodes.
_ADVICE = "Look for a division by zero in the game, or physics that has blown up."


def is_finite(steps: Steps) -> bool:
    """Whether all of a batch's rewards and observations are finite."""
    columns = steps.reward, steps.group_reward, *steps.observations
    return all(all_finite(column) for column in columns if column.dtype == np.float32)


def find_faults(name: str, spec: BehaviorSpec, steps: Steps) -> dict[int, str]:
    """Return a message for each row that has a value that is not finite, by row."""
    sources = [("the reward", steps.reward), ("the group reward", steps.group_reward)]
    sensors = zip(spec.sensors, steps.observations, strict=True)
    faults: dict[int, str] = {}
    for source, values in sources + [(f"sensor {sensor.name!r}", values) for sensor, values in sensors]:
        for row in np.flatnonzero(~np.isfinite(values).reshape(len(steps), -1).all(axis=1)).tolist():
            index = np.argwhere(~np.isfinite(values[row]))[0].tolist()
            game, agent = divmod(int(steps.agent[row]), 1 << GAME_SHIFT)
            what = f"{source} is {values[row, *index]}" + (f" at index {index}" if index else "")
            faults.setdefault(row, f"Behavior {name!r}, agent {agent} of game {game}: {what}. {_ADVICE}")
    return faults


class Quarantined(Forwarding):
    """An `Env` that withholds an episode from its first bad record on, and meanwhile keeps that agent idle."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._withheld: dict[str, dict[int, int]] = {}  # by behavior and agent, the count of records
        # By behavior, the masks of the last report's deciding rows, and which of those rows were passed on.
        self._deciding: dict[str, tuple[Array, Array]] = {}
        self._lost: dict[str, float] = {}  # by behavior, the recent share of withheld records
        self._faults, self._last_fault = 0, ""

    def reset(self) -> Report:
        self._withheld.clear()
        return self._filter(self._env.reset())

    def step(self, actions: Mapping[str, Actions]) -> Report:
        return self._filter(self._env.step(self._completed(actions)))

    def send(self, actions: Mapping[str, Actions]) -> None:
        """Start the next `step`, of a game that can do so."""
        self._call("send", self._completed(actions))

    def state_dict(self) -> dict[str, Any]:
        """The game's state, which it must be able to give, and what is being withheld."""
        return {
            "env": super().state_dict(),
            "stays": {name: dict(withheld) for name, withheld in self._withheld.items()},
            "asked": {name: list(columns) for name, columns in self._deciding.items()},
            "lost": dict(self._lost),
            "episodes": self._faults,
            "last_fault": self._last_fault,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state["env"])
        self._withheld = {name: dict(withheld) for name, withheld in state["stays"].items()}
        self._deciding = {name: (masks, passed) for name, (masks, passed) in state["asked"].items()}
        self._lost = dict(state["lost"])
        self._faults, self._last_fault = state["episodes"], state["last_fault"]

    def _completed(self, actions: Mapping[str, Actions]) -> Mapping[str, Actions]:
        if not self._deciding:
            return actions
        return {
            **actions,
            **{name: self._with_idle_actions(name, actions.get(name)) for name in self._deciding},
        }

    def _filter(self, report: Report) -> Report:
        self._deciding = {}
        for name, steps in report.steps.items():
            if self._withheld.get(name) or not is_finite(steps):
                report = self._withhold(name, report)
            elif name in self._lost:
                self._note_loss(name, 0.0)
        return report

    def _withhold(self, name: str, report: Report) -> Report:
        steps, withheld = report.steps[name], self._withheld.setdefault(name, {})
        faults, dropped = find_faults(name, self.behaviors[name], steps), []
        passed = np.ones(len(steps), bool)
        for row, agent in enumerate(steps.agent.tolist()):
            if row in faults and agent not in withheld:
                withheld[agent] = 0
                dropped.append(agent)
                self._warn(faults[row])
            # The learner forgets a dropped agent after this batch, so it must not see it start again within it.
            passed[row] = agent not in withheld and agent not in dropped
            if agent in withheld:
                withheld[agent] += 1
                if steps.ending[row] != DECIDING or withheld[agent] >= _MAX_WITHHELD:
                    del withheld[agent]
        self._note_loss(name, 1 - passed.mean())
        if (deciding := steps.ending == DECIDING).any():
            self._deciding[name] = steps.masks[deciding], passed[deciding]
        others = {other: each for other, each in report.steps.items() if other != name}
        kept = report.steps | {name: steps.take(passed)} if passed.any() else others
        return dataclasses.replace(report, steps=kept, dropped=report.dropped | {name: dropped})

    def _with_idle_actions(self, name: str, chosen: Actions | None) -> Actions:
        """Add zeros and first allowed choices for the withheld rows."""
        (masks, passed), spec = self._deciding[name], self.behaviors[name]
        continuous = np.zeros((len(masks), spec.continuous), np.float32)
        discrete = np.zeros((len(masks), len(spec.branches)), np.int64)
        for branch, allowed in enumerate(np.split(masks, np.cumsum(spec.branches, dtype=int), axis=1)[:-1]):
            discrete[:, branch] = allowed.argmax(axis=1)
        if chosen is not None:
            continuous[passed], discrete[passed] = chosen
        return Actions(continuous, discrete)

    def _note_loss(self, name: str, share: float) -> None:
        lost = self._lost.get(name, 0.0)
        self._lost[name] = lost + (share - lost) / _MEMORY
        if self._lost[name] > _MAX_LOST and self._faults >= _MIN_FAULTS:
            raise GameUnusable(
                f"Most of what {name!r} sends is lost to values that are NaN or infinite, so the run ends here. "
                f"The last of {self._faults:,} such episodes: {self._last_fault}"
            )

    def _warn(self, fault: str) -> None:
        self._faults, self._last_fault = self._faults + 1, fault
        if self._faults.bit_count() == 1:  # the 1st, 2nd, 4th, 8th and so on
            logger.warning("%s That episode is dropped (%d so far).", fault, self._faults)


@kernel
def all_finite(values: Array) -> bool:
    """Whether every value is finite. Compiled, since on a small batch NumPy's calls are the whole cost."""
    flat, finite = values.ravel(), 0
    for index in range(len(flat)):  # With no early exit, this vectorises.
        finite += abs(flat[index]) < np.float32(np.inf)
    return finite == len(flat)
