"""What became of one behavior under one strategy."""

import dataclasses
from typing import NamedTuple

import numpy as np

from sparring.experience.roster import Roster
from sparring.health.evidence import EpisodeStats, Evidence
from sparring.steps import DECIDING, Actions, Array, Steps

_MOST_ROWS = 12_000  # that are kept to look for the effects of actions
_MOST_FEATURES = 256  # a sensor
_CELLS = 6  # along each side of a picture


class Rows(NamedTuple):
    """N records, linked as in the experience table."""

    features: Array  # [N, F] the observations, made small
    reward: Array  # [N] with the group's
    ended: Array  # [N] bool
    masks: Array  # [N, sum of branch sizes]
    previous: Array  # [N] the same agent's row before, or -1
    continuous: Array  # [N, A] the action taken; zeros at an ending
    discrete: Array  # [N, branches]


class Trial:
    """Follows the agents' lives. The `Evidence`, which all trials share, gets the episodes of the `main` one."""

    def __init__(self, seen: Evidence, *, main: bool) -> None:
        self.seen, self._main = seen, main
        self.roster = Roster()
        self.decisions = self._rows = 0
        self._has_ended = False
        self._lives: list[EpisodeStats] = []
        self._rewards: list[Array] = []
        self._first_rewards: list[Array] = []
        self._second_rewards: list[Array] = []
        self._kept: list[Rows] = []

    @property
    def lives(self) -> EpisodeStats:
        """The episodes that began before any that is still going. All that ended would favour the short ones."""
        ended = EpisodeStats.join(self._lives)
        self._lives = [ended]
        ordered = ended.take(np.argsort(ended.births))
        unbroken = ordered.take(ordered.births == np.arange(ordered.size))
        # One agent that never ends must not hide a great many that do.
        return ended if ended.size > 100 * (unbroken.size + self.roster.capacity) else unbroken

    @property
    def step_rewards(self) -> Array:
        """What each decision earned, other than an episode's last."""
        return np.concatenate([np.zeros(0), *self._rewards])

    @property
    def earned_rewards(self) -> Array:
        """What each decision earned."""
        return np.concatenate([self.step_rewards, *(part.last_rewards for part in self._lives)])

    @property
    def first_rewards(self) -> Array:
        """What came with each episode's first decision, once any had ended: until then, none can be late."""
        return np.concatenate([np.zeros(0), *self._first_rewards])

    @property
    def second_rewards(self) -> Array:
        """What each episode's first decision earned."""
        return np.concatenate([np.zeros(0), *self._second_rewards])

    @property
    def rows(self) -> Rows:
        """The first records of the main trial."""
        return Rows(*map(np.concatenate, zip(*self._kept, strict=True)))

    def add(self, steps: Steps, actions: Actions) -> None:
        seen, batch = self.seen, len(steps)
        seen.add_steps(steps)
        if seen.rewards_not_finite:
            own, group = np.nan_to_num([steps.reward, steps.group_reward], posinf=0, neginf=0)
            steps = dataclasses.replace(steps, reward=own, group_reward=group)
        (steps, _, life), ended = self.roster.admit(steps, self._rows)
        reward, first = steps.reward + steps.group_reward, life["age"] == 0
        deciding = steps.ending == DECIDING
        self._rewards.append(reward[deciding & ~first])
        self.decisions += len(actions.discrete)
        seen.decisions += len(actions.discrete)
        seen.longest_episode = max(seen.longest_episode, int(life["age"].max(initial=0)))
        self._second_rewards.append(reward[life["age"] == 1])
        if ended is not None:
            self._has_ended = True
            self._lives.append(EpisodeStats.of(ended))
            if self._main:
                seen.add_episodes(ended)
            else:
                seen.endings += len(ended.returns)
        if self._has_ended:
            self._first_rewards.append(reward[first])
        if self._main:
            seen.unplayed += batch - len(steps)
            if self._rows < _MOST_ROWS and len(steps):
                self._keep(steps, reward, life["last_row"], actions)
        self._rows += len(steps)

    def _keep(self, steps: Steps, reward: Array, previous: Array, actions: Actions) -> None:
        deciding = steps.ending == DECIDING
        continuous, discrete = (np.zeros((len(steps), each.shape[1]), each.dtype) for each in actions)
        continuous[deciding], discrete[deciding] = actions
        features = np.column_stack([np.zeros((len(steps), 0), np.float32), *map(_shrunk, steps.observations)])
        self._kept.append(Rows(features, reward, ~deciding, steps.masks, previous, continuous, discrete))


def _shrunk(observations: Array) -> Array:
    """[N, F] sums over the cells of a coarse grid for pictures, and over neighbours for a long vector."""
    values = observations
    for axis in (2, 3) if values.ndim == 4 else ():
        values = _pooled(values, axis, _CELLS)
    values = values.reshape(len(values), -1)
    return _pooled(values, 1, _MOST_FEATURES) if values.shape[1] > _MOST_FEATURES else values


def _pooled(values: Array, axis: int, most: int) -> Array:
    size = values.shape[axis]
    with np.errstate(over="ignore", invalid="ignore"):
        return np.add.reduceat(values, np.arange(0, size, -(-size // most)), axis, np.float32)
