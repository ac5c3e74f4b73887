"""Models playing a game, and the count of how their episodes went."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from sparring.engines.protocol import Env
from sparring.errors import GameError
from sparring.experience.roster import Episodes
from sparring.play.bouts import merge_teams
from sparring.play.collector import Collector
from sparring.play.quarantine import find_faults, is_finite
from sparring.steps import TERMINATED, Actions, Report, Steps
from sparring.tools.intervals import (
    Estimate,
    Interval,
    difference,
    mean_interval,
    one_per_cluster,
    widened,
)
from sparring.tools.models import Model, match_model

MAX_EPISODE_STEPS = 100_000

# The exchange in which some episodes ended, and their group; or, for an agent without one, its episode and 0.
Match = tuple[int, int]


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


class Trial:
    """The first episodes of a seat that *begin*. The first that end would be the short ones."""

    def __init__(self, name: str, model: Model, episodes: int) -> None:
        self._name, self._spec, self._wanted = name, model.spec, episodes
        self._collector = Collector(model.spec, model.actor, model.memory_size, record=False)
        self._counted: list[tuple[float, float, int]] = []  # reward, group reward, length
        self._matches: list[Match] = []  # of each counted episode
        self._last_seen = 0  # exchange
        self.results: dict[Match, float] = {}  # 1 for a win, 0.5 for a draw, 0 for a loss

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

    def act(self, steps: Steps, exchange: int) -> Actions | None:
        if not is_finite(steps):  # Leaving such episodes out would skew the score.
            raise GameError(next(iter(find_faults(self._name, self._spec, steps).values())))
        self._last_seen = exchange
        actions, ended = self._collector.act(steps)
        if ended is not None:
            self._count(ended, exchange)
        if not self.complete and self._collector.roster.oldest_age() > MAX_EPISODE_STEPS:
            raise GameError(
                f"An episode of {self._name!r} has not ended after {MAX_EPISODE_STEPS:,} decisions, so it has no "
                "score. Give the game a time limit; if the agent is stuck, leave out --deterministic."
            )
        return actions

    def check_present(self, exchange: int) -> None:
        if not self.complete and exchange - self._last_seen > MAX_EPISODE_STEPS:
            raise GameError(
                f"{self._name!r} finished {len(self._counted)} of {self._wanted} episodes, and has not appeared in "
                f"{MAX_EPISODE_STEPS:,} exchanges since. Ask for fewer with --episodes."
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
        )

    def _count(self, ended: Episodes, exchange: int) -> None:
        early = ended.births < self._wanted
        self._counted += zip(
            ended.returns[early], ended.group_returns[early], ended.lengths[early], strict=True
        )
        last = ended.steps.take(ended.rows[early])
        births = ended.births[early]
        matches = list(zip(np.where(last.group, exchange, births).tolist(), last.group.tolist(), strict=True))
        self._matches += matches
        # As in self-play: the last reward's sign decides, and one who leaves a match early has no say.
        results = np.where(last.ending == TERMINATED, (np.sign(last.reward + last.group_reward) + 1) / 2, 0.5)
        over = ~np.isin(last.group, self._collector.roster.groups_in_play())
        self.results |= {matches[row]: float(results[row]) for row in np.flatnonzero(over)}


class Trials:
    """Answers a game's reports, with a `Trial` for each seat that has appeared."""

    def __init__(self, env: Env, episodes: int, models: list[Model] | Callable[[int], list[Model]]) -> None:
        """`models` are those of all teams, or a function that gives a team's."""
        self._env, self._episodes, self._models = env, episodes, models
        self._exchange = 0
        self._teams: set[int] = set()
        self.by_seat: dict[Seat, Trial] = {}

    @property
    def has_sides(self) -> bool:
        """After `play`: whether the agents are on several teams, or are groupmates in name only."""
        return len(self._teams) > 1 or any(trial.zero_sum for trial in self.by_seat.values())

    def play(self) -> dict[Seat, Trial]:
        """Start the game, and play until every seat has had its episodes."""
        actions = self.answer(self._env.reset())
        while not (self.by_seat and all(trial.complete for trial in self.by_seat.values())):
            actions = self.answer(self._env.step(actions))
        return self.by_seat

    def answer(self, report: Report) -> dict[str, Actions]:
        if report.restarted:
            raise GameError("The game crashed or was stopped, and the lost episodes would skew the score.")
        self._exchange += 1
        answers = {name: self._act(name, steps) for name, steps in report.steps.items()}
        for trial in self.by_seat.values():
            trial.check_present(self._exchange)
        return {name: actions for name, actions in answers.items() if actions is not None}

    def _act(self, name: str, steps: Steps) -> Actions | None:
        if not callable(self._models):
            self._teams.update(steps.team.tolist())
            return self._trial(Seat(name, None), self._models).act(steps, self._exchange)
        answers = {}
        for team in np.unique(steps.team).tolist():
            trial = self._trial(Seat(name, team), self._models(team))
            if (actions := trial.act(steps.take(steps.team == team), self._exchange)) is not None:
                answers[team] = actions
        return merge_teams(answers, steps)

    def _trial(self, seat: Seat, models: list[Model]) -> Trial:
        if seat not in self.by_seat:
            model = match_model(seat.behavior, self._env.behaviors, models)
            self.by_seat[seat] = Trial(seat.behavior, model, self._episodes)
        return self.by_seat[seat]
