"""Playing a batch in which several teams report, each with its own policy."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from sparring.experience.roster import Episodes
from sparring.play.collector import Collector
from sparring.steps import DECIDING, TERMINATED, Actions, Array, Steps


class Bout(NamedTuple):
    """What the league has to hear of some play."""

    results: list[float]  # of the learning team's agents
    learner_steps: int
    opponent_steps: int

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        results, learner_steps, opponent_steps = zip(*parts, strict=True)
        return cls([result for each in results for result in each], sum(learner_steps), sum(opponent_steps))


def play_teams(
    steps: Steps, learning_team: int | None, learner: Collector, opponent: Callable[[int], Collector]
) -> tuple[Actions | None, Episodes | None, Bout]:
    """As `Collector.act`, with each other team's rows going to `opponent(team)`. The episodes are the learner's."""
    answers: dict[int, Actions] = {}
    episodes, teams = None, list(dict.fromkeys(steps.team.tolist()))
    for team in teams:
        own = steps if len(teams) == 1 else steps.take(steps.team == team)
        if team == learning_team:
            actions, episodes = learner.act(own)
        else:
            actions, _ = opponent(team).act(own)
        if actions is not None:
            answers[team] = actions
    counts = {team: len(actions.discrete) for team, actions in answers.items()}
    learned = sum(count for team, count in counts.items() if team == learning_team)
    results = [] if episodes is None else _results(episodes, learner).tolist()
    return merge_teams(answers, steps), episodes, Bout(results, learned, sum(counts.values()) - learned)


def _results(episodes: Episodes, learner: Collector) -> Array:
    """1, 0.5 or 0 by the sign of the last reward, for each agent whose match is over and was not interrupted."""
    last = episodes.steps.take(episodes.rows)
    decided = (last.ending == TERMINATED) & ~np.isin(last.group, learner.roster.groups_in_play())
    return (np.sign(last.reward + last.group_reward)[decided] + 1) / 2


def merge_teams(answers: dict[int, Actions], steps: Steps) -> Actions | None:
    """The teams' actions, in the order of the deciding rows."""
    if len(answers) < 2:
        return next(iter(answers.values()), None)
    teams = steps.team[steps.ending == DECIDING]
    order = np.concatenate([np.flatnonzero(teams == team) for team in answers]).argsort()
    return Actions(*(np.concatenate(column)[order] for column in zip(*answers.values(), strict=True)))
