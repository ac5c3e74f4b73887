"""Running statistics of what one behavior has sent, gathered alike by the doctor and in training."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from sparring.engines.base import Advice
from sparring.experience.roster import Episodes
from sparring.spec import BehaviorSpec, Sensor, SensorKind
from sparring.steps import DECIDING, TERMINATED, Array, Steps

STRIDE = 61  # Training samples one report in so many: a prime, to fall in step with no turns or episodes.
_MOST_BATCHES = 500  # of episodes. Only the first are kept.
_MOST_AGENTS = 100_000


class EpisodeStats(NamedTuple):
    """The returns, lengths and endings of E episodes. Rewards include the group's."""

    returns: Array  # [E]
    lengths: Array  # [E] decisions
    last_rewards: Array  # [E]
    terminated: Array  # [E] bool: ended by the game, and not by a time limit
    births: Array  # [E] how many began before each

    @classmethod
    def of(cls, ended: Episodes) -> Self:
        """Copy what the checks need out of episodes that have ended."""
        steps, rows = ended.steps, ended.rows
        last, terminated = (steps.reward + steps.group_reward)[rows], steps.ending[rows] == TERMINATED
        return cls(ended.returns + ended.group_returns, ended.lengths, last, terminated, ended.births)

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        """Concatenate any number of parts."""
        none = cls(np.zeros(0), np.zeros(0, int), np.zeros(0), np.zeros(0, bool), np.zeros(0, int))
        return cls(*map(np.concatenate, zip(none, *parts, strict=True)))

    @property
    def size(self) -> int:
        return len(self.returns)

    def take(self, rows: Array) -> Self:
        return type(self)(*(column[rows] for column in self))


class SensorRange:
    """The extremes of each of a sensor's values, flattened. Those that are not finite count as 0."""

    def __init__(self, sensor: Sensor) -> None:
        self.sensor = sensor
        self.low, self.high = np.zeros((2, 0), sensor.dtype)
        self.not_finite = 0  # rows
        self.first_not_finite = ""
        # A hash of each input's history: two are equal only if those inputs always were.
        self.fingerprints = np.zeros(sensor.shape[0] if sensor.kind is SensorKind.VECTOR else 0, np.uint64)

    @property
    def constant(self) -> Array:
        return self.low == self.high

    def add(self, observations: Array, salt: Array) -> None:
        """Take in [N, ...] observations. `salt` is [N] uint64, random, and the same for every sensor."""
        values = observations.reshape(len(observations), -1)
        if values.dtype == np.float32 and not (finite := np.isfinite(values)).all():
            row, index = np.argwhere(~finite)[0]
            self.first_not_finite = self.first_not_finite or f"{values[row, index]} at index {index}"
            self.not_finite += int((~finite).any(axis=1).sum())
            values = np.where(finite, values, np.float32(0))
        low, high = values.min(axis=0), values.max(axis=0)
        if len(self.low):
            low, high = np.minimum(low, self.low), np.maximum(high, self.high)
        self.low, self.high = low, high
        if len(self.fingerprints):
            self.fingerprints += salt @ values.view(np.uint32)


class Evidence:
    """All that the checks know of one behavior. `add_steps` may be given just a sample of its batches."""

    def __init__(self, spec: BehaviorSpec, advice: Advice, *, untrained: bool, patience: int) -> None:
        self.spec, self.advice = spec, advice
        self.untrained = untrained  # A skilled player's episodes say little about how hard learning is.
        self.patience = patience  # decisions after which a reward that has not come is taken to be missing
        self.decisions = 0
        self.longest_episode = 0  # decisions, in one that may still be going
        self.sensors = [SensorRange(sensor) for sensor in spec.sensors]
        self.rows = self.deciding_rows = self.endings = 0
        self.unplayed = 0  # episodes that ended before their first decision
        self.largest_reward = 0.0
        self.step_extremes = np.zeros(2)  # the largest gain and loss that came with no ending
        self.rewards_not_finite = 0
        self.agents: set[int] = set()
        self.teams: set[int] = set()
        self.largest_batch = self.largest_group = 0  # records that came together
        self.earns_group_reward = self.gains_alone = self.loses_alone = False
        self.mixed_with: set[str] = set()  # other behaviors that have members in its groups
        self.nothing_allowed = np.zeros(len(spec.branches), int)  # deciding rows, by branch
        self.log_choices = np.zeros(len(spec.branches))  # summed over them: the entropy of random play
        self._episodes: list[EpisodeStats] = []
        self._branch_starts = np.cumsum([0, *spec.branches[:-1]])
        self._rng = np.random.default_rng(0)

    @property
    def episodes(self) -> EpisodeStats:
        """The first episodes that ended."""
        return EpisodeStats.join(self._episodes)

    @property
    def scored(self) -> bool:
        """Whether any episode has earned or lost something, even one whose steps were not sampled."""
        return self.gains_alone or self.loses_alone or self.earns_group_reward

    @property
    def grouped(self) -> bool:
        return self.largest_group > 0

    @property
    def random_entropy(self) -> float:
        """The mean entropy of choosing uniformly in every branch, among what the masks allow."""
        return float(self.log_choices.sum()) / max(self.deciding_rows, 1)

    def add_steps(self, steps: Steps) -> None:
        """Take in a batch's observations, rewards, masks, teams and groups."""
        salt = self._rng.bit_generator.random_raw(len(steps))
        for sensor, observations in zip(self.sensors, steps.observations, strict=True):
            sensor.add(observations, salt)
        rewards = steps.reward + steps.group_reward
        finite, deciding = np.isfinite(rewards), steps.ending == DECIDING
        self.rewards_not_finite += len(steps) - int(np.count_nonzero(finite))
        self.largest_reward = float(np.abs(rewards).max(where=finite, initial=self.largest_reward))
        midway = rewards[finite & deciding]
        self.step_extremes = np.maximum(self.step_extremes, (midway.max(initial=0), -midway.min(initial=0)))
        self.rows += len(steps)
        self.largest_batch = max(self.largest_batch, len(steps))
        self.deciding_rows += int(np.count_nonzero(deciding))
        self.teams.update(steps.team.tolist())
        if groups := [group for group in steps.group.tolist() if group]:
            self.largest_group = max(self.largest_group, *Counter(groups).values())
        self.earns_group_reward = self.earns_group_reward or bool(np.count_nonzero(steps.group_reward))
        if len(self.agents) < _MOST_AGENTS:
            self.agents.update(steps.agent.tolist())
        if self.spec.branches:
            allowed = np.add.reduceat(steps.masks[deciding], self._branch_starts, axis=1, dtype=int)
            self.nothing_allowed += (allowed == 0).sum(axis=0)
            self.log_choices += np.log(np.maximum(allowed, 1)).sum(axis=0)

    def add_decisions(self, count: int, episode_length: int) -> None:
        """Count decisions, sampled or not, and note how long an episode has lasted."""
        self.decisions += count
        self.longest_episode = max(self.longest_episode, episode_length)

    def add_endings(self, count: int) -> None:
        """Count episodes whose returns are not to be judged."""
        self.endings += count

    def add_unplayed(self, count: int) -> None:
        """Count episodes that ended before their first decision."""
        self.unplayed += count

    def add_episodes(self, ended: Episodes) -> None:
        """Take in episodes that have ended."""
        self.endings += len(ended.returns)
        self.earns_group_reward = self.earns_group_reward or any(ended.group_returns.tolist())
        own = ended.returns.tolist()
        self.gains_alone = self.gains_alone or max(own, default=0) > 0
        self.loses_alone = self.loses_alone or min(own, default=0) < 0
        if len(self._episodes) < _MOST_BATCHES:
            self._episodes.append(EpisodeStats.of(ended))

    def add_groupmate(self, behavior: str) -> None:
        """Note that another behavior has a member in one of its groups."""
        self.mixed_with.add(behavior)


def note_mixed_groups(batches: dict[str, Steps], evidence: dict[str, Evidence]) -> None:
    """Tell each behavior's evidence of the others with which it shares a group in these batches."""
    owners: dict[int, str] = {}
    for name, steps in batches.items() if len(batches) > 1 else ():
        for group in set(steps.group.tolist()) - {0}:
            if (other := owners.setdefault(group, name)) != name:
                evidence[name].add_groupmate(other)


def has_several_teams(behaviors: Iterable[Evidence]) -> bool:
    """Whether the agents of these behaviors are on more than one team."""
    return len({team for evidence in behaviors for team in evidence.teams}) > 1


def standard_error(values: Array) -> float:
    """The standard error of the mean of `values`. Infinite if there are too few to tell."""
    return float(values.std(ddof=1)) / math.sqrt(len(values)) if len(values) > 1 else math.inf


def is_higher(these: Array, those: Array, standard_errors: float) -> bool:
    """Whether the mean of `these` is above that of `those` by so many standard errors of the difference."""
    error = math.hypot(standard_error(these), standard_error(those))
    return math.isfinite(error) and bool(these.mean() - those.mean() > standard_errors * error)
