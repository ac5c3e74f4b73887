"""Self-play: one team learns at a time, and the others play with snapshots."""

import logging
from collections.abc import Collection
from typing import Any

import numpy as np

from sparring.experience.roster import Episodes
from sparring.run.collector import Collector
from sparring.run.opponents import Opponents
from sparring.run.snapshots import elo_change
from sparring.steps import DECIDING, TERMINATED, Actions, Array, Steps

logger = logging.getLogger(__name__)

_PATIENCE = 2  # turns that opponents play alone before the learning team is taken to be absent


class League:
    """All behaviors that have `self_play`. Teams that share a behavior share its learner."""

    def __init__(self) -> None:
        self.behaviors: dict[str, Opponents] = {}
        self.teams: dict[int, list[str]] = {}  # the behaviors on each, in the order in which teams were met
        self.learning_team: int | None = None
        self.changes = 0
        self._unanswered = 0  # decisions of opponents since the learning team's last

    def act(self, name: str, steps: Steps, learner: Collector) -> tuple[Actions | None, Episodes | None]:
        """As `Collector.act`, with each team's rows going to whoever plays it. The episodes are the learner's."""
        opponents, episodes = self.behaviors[name], None
        answers: dict[int, Actions] = {}
        teams = list(dict.fromkeys(steps.team.tolist()))
        for team in teams:
            self._meet(team, name)
            own = steps if len(teams) == 1 else steps.take(steps.team == team)
            if team == self.learning_team:
                actions, episodes = learner.act(own)
            else:
                actions, _ = opponents.of(team).collector.act(own)
            if actions is not None:
                answers[team] = actions
        if episodes is not None:
            self._rate(opponents, _results(episodes, learner))
        counts = {team: len(actions.discrete) for team, actions in answers.items()}
        learned = sum(count for team, count in counts.items() if team == self.learning_team)
        opponents.count(learned, sum(counts.values()) - learned)
        self._unanswered = 0 if learned else self._unanswered + sum(counts.values())
        return merge_teams(answers, steps), episodes

    def change_team_if_due(self, finished: Collection[str]) -> bool:
        """Pass the turn on, skipping teams whose behaviors have all `finished`. If true, reset the game."""
        if self.learning_team is None or not self._turn_is_over(self.learning_team, finished):
            return False
        for opponents in self.behaviors.values():
            opponents.turn_began = opponents.step
        self._unanswered = 0
        order = list(self.teams)
        place = order.index(self.learning_team)
        waiting = [
            team for team in order[place + 1 :] + order[:place] if set(self.teams[team]) - set(finished)
        ]
        if not waiting:
            return False
        self.learning_team, self.changes = waiting[0], self.changes + 1
        logger.info("Team %d learns now.", self.learning_team)
        for opponents in self.behaviors.values():
            opponents.swap()
        return True

    def collectors(self, name: str) -> list[Collector]:
        """Those that play a behavior on the teams that are not learning."""
        return (
            [each.collector for each in self.behaviors[name].by_team.values()]
            if name in self.behaviors
            else []
        )

    def rating(self, name: str) -> float | None:
        return self.behaviors[name].pool.current.rating if name in self.behaviors else None

    def state_dict(self) -> dict[str, Any]:
        """Whose turn it is. Each behavior's `Opponents` has a state of its own."""
        return {"teams": self.teams, "learning_team": self.learning_team, "changes": self.changes}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.teams, self.learning_team = state["teams"], state["learning_team"]
        self.changes = state["changes"]

    def _meet(self, team: int, name: str) -> None:
        if name not in self.teams.setdefault(team, []):
            self.teams[team].append(name)
        if self.learning_team is None:
            self.learning_team = team

    def _turn_is_over(self, team: int, finished: Collection[str]) -> bool:
        learners = [self.behaviors[name] for name in self.teams[team] if name in self.behaviors]
        return (
            all(name in finished for name in self.teams[team])
            or any(each.step - each.turn_began > each.settings.team_change for each in learners)
            # A team that has stopped appearing would otherwise keep its turn for ever.
            or any(
                self._unanswered > _PATIENCE * each.settings.team_change for each in self.behaviors.values()
            )
        )

    def _rate(self, own: Opponents, results: Array) -> None:
        """Ratings only change hands, so games against one's own current policy cancel."""
        rivals = [
            opponent.snapshot
            for opponents in self.behaviors.values()
            for team, opponent in opponents.by_team.items()
            if team != self.learning_team
        ]
        for result in results.tolist() if rivals else ():
            change = elo_change(
                own.pool.current.rating, sum(each.rating for each in rivals) / len(rivals), result
            )
            own.pool.current.rating += change
            for rival in rivals:
                rival.rating -= change / len(rivals)
                rival.record(result)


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
