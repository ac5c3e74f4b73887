"""Playing a game with models and scoring their episodes, with 95% confidence intervals."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple, Self

import numpy as np

from sparring.checkpoints.lineups import Lineup
from sparring.checkpoints.models import Model
from sparring.engines.base import Env
from sparring.errors import GameError
from sparring.experience.roster import Arrivals
from sparring.play.collector import Collector
from sparring.play.player import DRAW, INTERRUPTED, LEFT_EARLY, Played, Player
from sparring.play.quarantine import find_faults, is_finite
from sparring.steps import Actions, Array, Report, Stat
from sparring.tools.estimates import Estimate, Interval, difference, mean_interval, one_per_cluster, widened

MAX_EPISODE_STEPS = 100_000
_INFO_PREFIX = "Info/"

# The exchange in which some episodes ended, and their group; or, for an agent without one, its episode and 0.
Match = tuple[int, int]
# By behavior and agent, and then by key: a value for each of the agent's episodes that ended in one report.
FinalInfo = Mapping[tuple[str, int], Mapping[str, list[float]]]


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
        self.first_birth = 0  # of the episodes that count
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

    def counts(self, births: Array) -> Array:
        """Which of the episodes with these numbers are scored."""
        return (births >= self.first_birth) & (births < self.first_birth + self._wanted)

    def count(self, played: Played, info: FinalInfo, exchange: int) -> None:
        """Take in the episodes that ended in an exchange, using up their values in `info`."""
        self._last_seen = exchange
        if (ended := played.episodes) is None:
            return
        scored = self.counts(ended.births)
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
        on_batch: Is shown the rows of each batch, the actions of its behavior, and which rows are scored.
        on_report: Is shown each report.
    """

    def __init__(
        self,
        env: Env,
        episodes: int,
        lineup: Lineup | Callable[[int], Lineup],
        on_batch: Callable[[str, Arrivals, Actions | None, Array], None] | None = None,
        on_report: Callable[[Report], None] = lambda _: None,
    ) -> None:
        self._env, self._episodes, self._lineup, self._on_batch = env, episodes, lineup, on_batch
        self._player = Player(self._seat, by_team=lambda _: callable(lineup))
        self._on_report, self._exchange = on_report, 0
        self.teams: set[int] = set()
        self.cards: dict[Seat, Scorecard] = {}

    @property
    def has_sides(self) -> bool:
        """After `play`: whether the agents are on several teams, or are groupmates in name only."""
        return len(self.teams) > 1 or any(card.zero_sum for card in self.cards.values())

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
            self.teams.update(steps.team.tolist())
        self._on_report(report)
        self._exchange += 1
        actions, played = self._player.answer(report)
        info = _final_info(report.stats)
        for each in played:
            card = self.cards[Seat(each.behavior, each.team)]
            card.first_birth += each.decisions * report.under_way
            card.count(each, info, self._exchange)
            if self._on_batch and (arrivals := card.collector.arrivals):
                self._on_batch(
                    each.behavior, arrivals, actions.get(each.behavior), card.counts(arrivals.life["birth"])
                )
        for card in self.cards.values():
            card.check_progress(self._exchange)
        return actions

    def _seat(self, behavior: str, team: int | None) -> Collector:
        lineup = self._lineup if isinstance(self._lineup, Lineup) else self._lineup(team or 0)
        model = lineup.model_for(behavior, self._env)
        card = self.cards[Seat(behavior, team)] = Scorecard(behavior, model, self._episodes)
        return card.collector


def _final_info(statistics: list[Stat]) -> FinalInfo:
    info: dict[tuple[str, int], dict[str, list[float]]] = {}
    for stat in statistics:
        if stat.key.startswith(_INFO_PREFIX) and stat.behavior is not None and stat.agent is not None:
            values = info.setdefault((stat.behavior, stat.agent), {})
            values.setdefault(stat.key.removeprefix(_INFO_PREFIX), []).append(stat.value)
    return info
