"""Answering a game's reports: for training, workers, opponents, evaluation and the doctor."""

from collections.abc import Callable, Sequence
from typing import Any, Final, NamedTuple, Self

import numpy as np

from sparring.experience.roster import Agents, Episodes
from sparring.play.collector import Collector
from sparring.steps import DECIDING, TERMINATED, Actions, Array, Report, Steps

# The result of an episode. Those from `LOSS` up are the points that it earned.
WIN: Final = 1.0
DRAW: Final = 0.5
LOSS: Final = 0.0
INTERRUPTED: Final = -1.0  # The match was cut short, as by a time limit.
LEFT_EARLY: Final = -2.0  # The agent's group plays on, so the match is not over.

_NO_RESULTS = np.zeros(0, np.float32)


class Played(NamedTuple):
    """What the agents of one collector did."""

    behavior: str
    team: int | None  # None if one collector plays all teams
    decisions: int
    episodes: Episodes | None  # the E that ended
    results: Array  # [E] see `match_results`; empty if `team` is None

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """The sum of several exchanges of one collector, without observations, for another process."""
        ended = [part.episodes for part in parts if part.episodes is not None]
        return cls(
            parts[0].behavior,
            parts[0].team,
            sum(part.decisions for part in parts),
            Episodes.join(ended) if ended else None,
            np.concatenate([part.results for part in parts]),
        )


class Player:
    """Hands each batch of a report to the collector that plays it, and gathers the actions.

    Args:
        collector_for: Gives the collector for a behavior and a team. It is asked when they first report, and
            again after each `reset`. The team is None unless the behavior is played by team.
        by_team: Says whether each team of a behavior has a collector of its own.
    """

    def __init__(
        self,
        collector_for: Callable[[str, int | None], Collector],
        by_team: Callable[[str], bool] = lambda _: False,
    ) -> None:
        self._collector_for, self._by_team = collector_for, by_team
        self._collectors: dict[tuple[str, int | None], Collector] = {}

    def answer(self, report: Report) -> tuple[dict[str, Actions], list[Played]]:
        """Return the actions for `Env.step`, and what each collector that had a batch did with it."""
        for game in report.restarted:
            self._forget(game)
        actions: dict[str, Actions] = {}
        played: list[Played] = []
        for name, steps in report.steps.items():
            if self._by_team(name):
                chosen = self._act_by_team(name, steps, played)
            else:
                chosen = self._act(name, None, steps, played)
            if chosen is not None:
                actions[name] = chosen
        for name, agents in report.dropped.items():
            self._forget(agents, name)
        return actions, played

    def reset(self) -> None:
        """Forget every agent, and who plays whom. Call it when the game is reset in mid-play."""
        self._forget(None)
        self._collectors.clear()

    def state_dict(self) -> dict[str, Any]:
        """The behaviors and teams in play. Each collector is saved by its owner."""
        return {"playing": [list(key) for key in self._collectors]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        playing = state.get("playing", ())
        self._collectors = {(name, team): self._collector_for(name, team) for name, team in playing}

    def _act(self, name: str, team: int | None, steps: Steps, played: list[Played]) -> Actions | None:
        collector = self._collectors.get((name, team))
        if collector is None:
            collector = self._collectors[name, team] = self._collector_for(name, team)
        actions, episodes = collector.act(steps)
        results = _NO_RESULTS
        if team is not None and episodes is not None:
            results = match_results(episodes, collector.roster.groups_in_play())
        played.append(Played(name, team, 0 if actions is None else len(actions.discrete), episodes, results))
        return actions

    def _act_by_team(self, name: str, steps: Steps, played: list[Played]) -> Actions | None:
        teams = dict.fromkeys(steps.team.tolist())
        answers: dict[int, Actions] = {}
        for team in teams:
            own = steps if len(teams) == 1 else steps.take(steps.team == team)
            if (actions := self._act(name, team, own, played)) is not None:
                answers[team] = actions
        return _in_row_order(answers, steps)

    def _forget(self, agents: Agents, behavior: str | None = None) -> None:
        for (name, _), collector in self._collectors.items():
            if behavior in (None, name):
                collector.forget(agents)


def match_results(episodes: Episodes, groups_in_play: Array) -> Array:
    """[E] who won: `WIN`, `DRAW` or `LOSS` by the sign of the last reward, or `INTERRUPTED` or `LEFT_EARLY`.

    Self-play rates only the first three. Evaluation counts an interrupted match as a draw.
    """
    steps, rows = episodes.steps, episodes.rows
    results: Array = (np.sign(steps.reward[rows] + steps.group_reward[rows]) + 1) / 2
    results[steps.ending[rows] != TERMINATED] = INTERRUPTED
    if len(groups_in_play):
        results[np.isin(steps.group[rows], groups_in_play)] = LEFT_EARLY
    return results


def _in_row_order(answers: dict[int, Actions], steps: Steps) -> Actions | None:
    """The teams' actions, in the order of the deciding rows."""
    if len(answers) < 2:
        return next(iter(answers.values()), None)
    teams = steps.team[steps.ending == DECIDING]
    order = np.concatenate([np.flatnonzero(teams == team) for team in answers]).argsort()
    return Actions(*(np.concatenate(column)[order] for column in zip(*answers.values(), strict=True)))
