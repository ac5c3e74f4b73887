"""Playing a game with models and scoring their episodes, with 95% confidence intervals."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple, Self

import numpy as np

from sparring.engines.base import Env
from sparring.errors import GameError
from sparring.experience.roster import Arrivals
from sparring.play.collector import Collector
from sparring.play.player import DRAW, INTERRUPTED, LEFT_EARLY, Played, Player
from sparring.play.quarantine import find_faults, is_finite
from sparring.steps import Actions, Array, Report, Stat
from sparring.tools.models import Lineup, Model

MAX_EPISODE_STEPS = 100_000
_INFO_PREFIX = "Info/"

_CONFIDENCE = 0.95
_RESAMPLES = 999
_MOST_FOR_BCA = 5_000  # Its cost grows with the square of the number of samples.
_VALUES_AT_ONCE = 2**20  # Bounds the bootstrap's memory.

Interval = tuple[float, float]
# The exchange in which some episodes ended, and their group; or, for an agent without one, its episode and 0.
Match = tuple[int, int]
# By behavior and agent, and then by key: a value for each of the agent's episodes that ended in one report.
FinalInfo = Mapping[tuple[str, int], Mapping[str, list[float]]]


@dataclass(frozen=True)
class Estimate:
    """A mean. It has no interval if it rests on one sample."""

    mean: float
    interval: Interval | None

    def differs_from(self, value: float) -> bool:
        return self.interval is not None and not self.interval[0] <= value <= self.interval[1]


@dataclass(frozen=True)
class Score:
    """How one behavior did."""

    mean_reward: float
    std_reward: float
    min_reward: float
    max_reward: float
    mean_group_reward: float
    mean_length: float  # decisions
    episodes: int
    interval: Interval | None = None  # 95%, of mean_reward + mean_group_reward; None after a single episode
    extremes: Interval = (0.0, 0.0)  # the lowest and highest such sum of an episode
    # The mean of each number or boolean in a Python game's final `info`, over the episodes that have it.
    info: dict[str, float] = field(default_factory=dict, hash=False)

    @property
    def total(self) -> Estimate:
        """Own and group reward together, which is what models are compared by."""
        return Estimate(self.mean_reward + self.mean_group_reward, self.interval)

    def lead_over(self, other: Self) -> Estimate:
        """What happened to one model could happen to the other, so a flawless score is not taken as certain."""
        extremes = min(self.extremes[0], other.extremes[0]), max(self.extremes[1], other.extremes[1])
        return difference(*(widened(each.total, each.episodes, extremes) for each in (self, other)))


class Seat(NamedTuple):
    """The agents that one model plays."""

    behavior: str
    team: int | None  # None for all teams


class Scorecard:
    """The first episodes of a seat that *begin*. The first that end would be the short ones."""

    def __init__(self, behavior: str, model: Model, episodes: int) -> None:
        self._behavior, self._wanted = behavior, episodes
        self.collector = Collector(model.spec, model.actor, model.memory_size, record=False)
        self._counted: list[tuple[float, float, int]] = []  # reward, group reward, length
        self._matches: list[Match] = []  # of each counted episode
        self._info: defaultdict[str, list[float]] = defaultdict(list)
        self._last_seen = 0  # exchange
        self.results: dict[Match, float] = {}  # `WIN`, `DRAW` or `LOSS`, if the seat is one team's

    @property
    def complete(self) -> bool:
        return len(self._counted) == self._wanted

    @property
    def totals(self) -> list[float]:
        """Own and group reward of each episode counted so far."""
        return [reward + group_reward for reward, group_reward, _ in self._counted]

    @property
    def zero_sum(self) -> bool:
        """Whether, in most matches that paid anything, what some of a group won the others lost."""
        _, clusters = np.unique(self._matches, axis=0, return_inverse=True)
        net, paid = (np.bincount(clusters.ravel(), each) for each in (self.totals, np.abs(self.totals)))
        return bool(2 * np.count_nonzero(np.abs(net) < 1e-4 * paid) > np.count_nonzero(paid))

    def count(self, played: Played, info: FinalInfo, exchange: int) -> None:
        """Take in the episodes that ended in an exchange, using up their values in `info`."""
        self._last_seen = exchange
        if (ended := played.episodes) is None:
            return
        scored = ended.births < self._wanted
        self._counted += zip(
            ended.returns[scored], ended.group_returns[scored], ended.lengths[scored], strict=True
        )
        groups = ended.steps.group[ended.rows[scored]]
        numbers = np.where(groups, exchange, ended.births[scored])
        matches = list(zip(numbers.tolist(), groups.tolist(), strict=True))
        self._matches += matches
        for agent, is_scored in zip(ended.steps.agent[ended.rows].tolist(), scored, strict=True):
            for key, values in info.get((self._behavior, agent), {}).items():
                if values and is_scored:
                    self._info[key].append(values[0])
                del values[:1]
        if played.team is not None:
            for match, result in zip(matches, played.results[scored].tolist(), strict=True):
                if result != LEFT_EARLY:
                    self.results[match] = DRAW if result == INTERRUPTED else result

    def check_progress(self, exchange: int) -> None:
        """Refuse to wait for ever, for an episode to end or for the seat to appear again."""
        if self.complete:
            return
        if self.collector.roster.oldest_age() > MAX_EPISODE_STEPS:
            raise GameError(
                f"An episode of {self._behavior!r} has not ended after {MAX_EPISODE_STEPS:,} decisions, so it has "
                "no score. Give the game a time limit; if the agent is stuck, leave out --deterministic."
            )
        if exchange - self._last_seen > MAX_EPISODE_STEPS:
            raise GameError(
                f"{self._behavior!r} finished {len(self._counted)} of {self._wanted} episodes, and has not appeared "
                f"in {MAX_EPISODE_STEPS:,} exchanges since. Ask for fewer with --episodes."
            )

    def score(self) -> Score:
        rewards, group_rewards, lengths = np.array(self._counted).T
        # Groupmates share their luck, so those that end together count as one sample.
        _, clusters = np.unique(self._matches, axis=0, return_inverse=True)
        return Score(
            mean_reward=float(rewards.mean()),
            std_reward=float(rewards.std()),
            min_reward=float(rewards.min()),
            max_reward=float(rewards.max()),
            mean_group_reward=float(group_rewards.mean()),
            mean_length=float(lengths.mean()),
            episodes=len(rewards),
            interval=mean_interval(one_per_cluster(rewards + group_rewards, clusters.ravel())),
            extremes=(float(min(self.totals)), float(max(self.totals))),
            info={key: fmean(values) for key, values in sorted(self._info.items())},
        )


class Scorer:
    """Plays a game with models, and keeps a scorecard for each seat that has appeared.

    Args:
        env: The game, which is reset when play starts.
        episodes: How many to score for each seat.
        lineup: That of all teams, or a function that gives a team's.
        on_batch: Is shown the rows of each batch, and the actions of its behavior.
    """

    def __init__(
        self,
        env: Env,
        episodes: int,
        lineup: Lineup | Callable[[int], Lineup],
        on_batch: Callable[[str, Arrivals, Actions | None], None] | None = None,
    ) -> None:
        self._env, self._episodes, self._lineup, self._on_batch = env, episodes, lineup, on_batch
        self._player = Player(self._seat, by_team=lambda _: callable(lineup))
        self._exchange = 0
        self._teams: set[int] = set()
        self.cards: dict[Seat, Scorecard] = {}

    @property
    def has_sides(self) -> bool:
        """After `play`: whether the agents are on several teams, or are groupmates in name only."""
        return len(self._teams) > 1 or any(card.zero_sum for card in self.cards.values())

    def play(self) -> dict[Seat, Scorecard]:
        """Play until every seat has had its episodes."""
        for _ in self.exchanges():
            if self.cards and all(card.complete for card in self.cards.values()):
                break
        return self.cards

    def exchanges(self) -> Iterator[None]:
        """Play without end, pausing each time that a report has been answered."""
        report = self._env.reset()
        while True:
            actions = self._answer(report)
            yield
            report = self._env.step(actions)

    def _answer(self, report: Report) -> dict[str, Actions]:
        # Training goes on without such episodes, but to leave them out would skew a score.
        if report.restarted:
            raise GameError("The game crashed or was stopped, and the lost episodes would skew the score.")
        for name, steps in report.steps.items():
            if not is_finite(steps):
                raise GameError(next(iter(find_faults(name, self._env.behaviors[name], steps).values())))
            self._teams.update(steps.team.tolist())
        self._exchange += 1
        actions, played = self._player.answer(report)
        info = _final_info(report.stats)
        for each in played:
            card = self.cards[Seat(each.behavior, each.team)]
            card.count(each, info, self._exchange)
            if self._on_batch and card.collector.arrivals:
                self._on_batch(each.behavior, card.collector.arrivals, actions.get(each.behavior))
        for card in self.cards.values():
            card.check_progress(self._exchange)
        return actions

    def _seat(self, behavior: str, team: int | None) -> Collector:
        lineup = self._lineup if isinstance(self._lineup, Lineup) else self._lineup(team or 0)
        model = lineup.model_for(behavior, self._env.behaviors)
        card = self.cards[Seat(behavior, team)] = Scorecard(behavior, model, self._episodes)
        return card.collector


def _final_info(statistics: list[Stat]) -> FinalInfo:
    info: dict[tuple[str, int], dict[str, list[float]]] = {}
    for stat in statistics:
        if stat.key.startswith(_INFO_PREFIX) and stat.behavior is not None and stat.agent is not None:
            values = info.setdefault((stat.behavior, stat.agent), {})
            values.setdefault(stat.key.removeprefix(_INFO_PREFIX), []).append(stat.value)
    return info


def mean_interval(samples: Array) -> Interval | None:
    """Student's interval of [N] independent samples, widened to hold the bootstrap's.

    Rewards are rarely normal: a good policy has many full scores and a few failures, and Student's
    interval alone then misses the truth far more often than one time in twenty.
    """
    from scipy import (
        stats,
    )  # It takes most of a second, which `sparring.train` and `load` should not wait for.

    count, mean = len(samples), samples.mean()
    if count < 2:
        return None
    if math.isclose(samples.min(), samples.max()):
        return float(samples.min()), float(samples.max())
    low, high = stats.t.interval(_CONFIDENCE, count - 1, mean, samples.std(ddof=1) / math.sqrt(count))
    bootstrap = stats.bootstrap(
        (samples,),
        np.mean,
        confidence_level=_CONFIDENCE,
        method="BCa" if count <= _MOST_FOR_BCA else "percentile",
        n_resamples=_RESAMPLES,
        batch=_VALUES_AT_ONCE // count + 1,
        random_state=np.random.default_rng(0),
    ).confidence_interval
    return float(min(low, bootstrap.low)), float(max(high, bootstrap.high))


def share_of_points(wins: int, draws: int, losses: int) -> Estimate:
    """The mean result of some matches, a draw being half a point. Without draws its interval is exact."""
    from scipy import stats

    results = np.repeat([1, 0.5, 0], [wins, draws, losses])
    if not len(results):
        return Estimate(0.5, None)
    share = float(results.mean())
    if not draws:
        low, high = stats.binomtest(wins, len(results)).proportion_ci(_CONFIDENCE)
        return Estimate(share, (float(low), float(high)))
    interval = widened(Estimate(share, mean_interval(results)), len(results), (0, 1)).interval
    return Estimate(share, interval and (max(interval[0], 0.0), min(interval[1], 1.0)))


def difference(first: Estimate, second: Estimate) -> Estimate:
    """`first - second`, of independent estimates. Their margins add in squares, each on the side that matters."""
    gap = first.mean - second.mean
    if first.interval is None or second.interval is None:
        return Estimate(gap, None)
    below = math.hypot(first.mean - first.interval[0], second.interval[1] - second.mean)
    above = math.hypot(first.interval[1] - first.mean, second.mean - second.interval[0])
    return Estimate(gap, (gap - below, gap + above))


def widened(estimate: Estimate, count: int, extremes: Interval) -> Estimate:
    """The estimate, allowing for `extremes` that are known to be possible and that `count` samples may have missed."""
    if estimate.interval is None:
        return estimate
    # The highest chance at which an outcome can plausibly stay unseen.
    missed = 1 - ((1 - _CONFIDENCE) / 2) ** (1 / count)
    low, high = (estimate.mean + missed * (extreme - estimate.mean) for extreme in extremes)
    return Estimate(estimate.mean, (min(estimate.interval[0], low), max(estimate.interval[1], high)))


def one_per_cluster(samples: Array, clusters: Array) -> Array:
    """[C] independent values with the mean of the [N] samples, of which those in a cluster may rise together."""
    _, cluster = np.unique(clusters, return_inverse=True)
    deviations = np.bincount(cluster, weights=samples - samples.mean())
    return samples.mean() + deviations * len(deviations) / len(samples)
