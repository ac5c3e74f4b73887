"""Self-play: one team learns at a time, and the others play with snapshots or as fixed opponents."""

import logging
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from sparring.errors import ConfigError
from sparring.play.collector import PolicyCollector
from sparring.play.player import DRAW, INTERRUPTED, LOSS, Played
from sparring.selfplay.opponents import FixedScore, Opponents, Phase, Snapshot, elo_change

logger = logging.getLogger(__name__)

_TURNS_AWAITED = 2  # turns that opponents play alone before the learning team is taken to be absent


class Pairing(NamedTuple):
    """The team that learns, and the snapshots or the fixed opponent that it is up against."""

    learning_team: int | None
    rivals: list[Snapshot]
    fixed_opponent: str | None = None


class League:
    """All behaviors that have `self_play`. Teams that share a behavior share its policy and its snapshots.

    A `Player` asks `plays_by_team` of each behavior and `opponent` who plays each team, and what it has played
    goes to `record`. The learning team's first behavior decides on the `phase`.
    """

    def __init__(self) -> None:
        self.behaviors: dict[str, Opponents] = {}
        self.learning_team: int | None = None
        self._teams: dict[int, list[str]] = {}  # the behaviors on each, in the order in which teams were met
        self.changes = 0
        self._unanswered = 0  # decisions of opponents since the learning team's last

    def __contains__(self, name: str) -> bool:
        return name in self.behaviors

    @property
    def phase(self) -> Phase:
        leader = self._leader()
        return Phase(1) if leader is None else leader.phase

    def plays_by_team(self, name: str) -> bool:
        """False if the behavior's own policy plays all its teams at present."""
        return name in self.behaviors and not self.phase.simultaneous

    def add(self, name: str, opponents: Opponents) -> None:
        """Enter a behavior, with its snapshots."""
        self.behaviors[name] = opponents

    def meet(self, team: int, name: str) -> None:
        """Note that a behavior plays on a team. The first team to be met learns first."""
        if name not in self._teams.setdefault(team, []):
            self._teams[team].append(name)
        if self.learning_team is None:
            self.learning_team = team

    def teams_of(self, name: str) -> list[int]:
        """The teams on which a behavior has been met."""
        return [team for team, names in self._teams.items() if name in names]

    def opponent(self, name: str, team: int | None) -> PolicyCollector | str | None:
        """Who plays a behavior on a team, which is thereby met: a snapshot, a fixed opponent, or None for itself."""
        if team is None:
            return None
        self.meet(team, name)
        if team == self.learning_team:
            return None
        return self.phase.fixed_opponent or self.behaviors[name].of(team).collector

    def opponents(self, name: str) -> dict[int, PolicyCollector]:
        """Who plays a behavior on each team that has it and is not learning."""
        teams = self.teams_of(name) if name in self.behaviors else []
        return {team: self.behaviors[name].of(team).collector for team in teams if team != self.learning_team}

    def pairing(self) -> Pairing:
        """Who is up against whom at present."""
        if (fixed := self.phase.fixed_opponent) is not None:
            return Pairing(self.learning_team, [], fixed)
        rivals = [
            opponent.snapshot
            for opponents in self.behaviors.values()
            for team, opponent in opponents.by_team.items()
            if team != self.learning_team
        ]
        return Pairing(self.learning_team, rivals)

    def record(self, played: list[Played], pairing: Pairing | None = None) -> list[Played]:
        """Rate the results, and count the steps towards the next snapshot and swap.

        Returns one for each behavior: what its own policy has played. Give the `pairing` under which all this
        was played, if it may have changed since.
        """
        if not self.behaviors:
            return played
        by_behavior: dict[str, list[Played]] = {}
        for each in played:
            by_behavior.setdefault(each.behavior, []).append(each)
        return [
            self._record_teams(name, teams, pairing) if name in self.behaviors else teams[0]
            for name, teams in by_behavior.items()
        ]

    def rating(self, name: str) -> float | None:
        """The Elo of a behavior's current policy; None if it never plays itself."""
        own = self.behaviors.get(name)
        return None if own is None or own.settings.only_fixed else own.pool.current.rating

    def fixed_scores(self, name: str) -> dict[str, FixedScore]:
        """A behavior's against each fixed opponent."""
        return self.behaviors[name].fixed_scores() if name in self.behaviors else {}

    def advance_if_due(self, finished: Collection[str]) -> bool:
        """Begin the next phase, or the turn of a team that has not `finished`. If true, reset the game."""
        before, leader = self.phase, self._leader()
        if (
            leader is not None
            and leader.settings.only_fixed
            and len(self._teams) < 2
            and leader.phase_is_over
        ):
            raise ConfigError(
                f"All agents are on one team, so nobody is left for {before.fixed_opponent} to play. "
                "Put the sides on different teams, or train without that opponent."
            )
        if self.learning_team is not None and self._turn_is_over(self.learning_team, finished):
            return self._change_team(self.learning_team, finished) or self.phase != before
        if leader is None or not leader.phase_is_over:
            return False
        leader.next_phase()
        for opponents in self.behaviors.values():
            opponents.swap()
        return True

    def _change_team(self, last: int, finished: Collection[str]) -> bool:
        for opponents in self.behaviors.values():
            opponents.start_turn()
        self._unanswered = 0
        order = list(self._teams)
        place = order.index(last)
        waiting = [
            team for team in order[place + 1 :] + order[:place] if set(self._teams[team]) - set(finished)
        ]
        if not waiting:
            return False
        self.learning_team, self.changes = waiting[0], self.changes + 1
        logger.info("Team %d learns now.", self.learning_team)
        for opponents in self.behaviors.values():
            opponents.swap()
        return True

    def state_dict(self) -> dict[str, Any]:
        """Whose turn it is. Each behavior's `Opponents` has a state of its own."""
        return {"teams": self._teams, "learning_team": self.learning_team, "changes": self.changes}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._teams, self.learning_team = state["teams"], state["learning_team"]
        self.changes = state["changes"]

    def rollout_state(self) -> dict[tuple[str, int], Any]:
        """By behavior and team, each opponent's episodes and its weights, which may be in no snapshot."""
        return {
            key: {"collector": collector.state_dict(), "weights": collector.policy.state_dict()}
            for key, collector in self._opponent_collectors().items()
        }

    def load_rollout_state(self, state: dict[tuple[str, int], Any]) -> None:
        """Call it once every behavior's `Opponents` has loaded its own state."""
        for key, collector in self._opponent_collectors().items():
            collector.load_state_dict(state[key]["collector"])
            collector.load_weights(state[key]["weights"])

    def _opponent_collectors(self) -> dict[tuple[str, int], PolicyCollector]:
        return {
            (name, team): opponent.collector
            for name, opponents in self.behaviors.items()
            for team, opponent in opponents.by_team.items()
        }

    def _leader(self) -> Opponents | None:
        names = () if self.learning_team is None else self._teams[self.learning_team]
        return next((self.behaviors[name] for name in names if name in self.behaviors), None)

    def _record_teams(self, name: str, teams: list[Played], pairing: Pairing | None) -> Played:
        learning_team = self.learning_team if pairing is None else pairing.learning_team
        own = next((each for each in teams if each.team in (None, learning_team)), None)
        own = own or Played(name, learning_team, 0, None, np.zeros(0))
        opponents, ended_steps = self.behaviors[name], 0
        if own.episodes is not None:
            ended_steps, (_, rivals, fixed) = int(own.episodes.lengths.sum()), pairing or self.pairing()
            _rate(opponents.pool.current, rivals, own.results[own.results >= LOSS].tolist())
            if fixed is not None and own.team is not None and len(self._teams) > 1:
                points = np.where(own.results == INTERRUPTED, DRAW, own.results)  # as in evaluation
                opponents.record_fixed(fixed, own.team, points[points >= LOSS].tolist())
        opponent_steps = sum(each.decisions for each in teams) - own.decisions
        opponents.count(own.decisions, opponent_steps, ended_steps)
        self._unanswered = 0 if own.decisions else self._unanswered + opponent_steps
        return own

    def _turn_is_over(self, team: int, finished: Collection[str]) -> bool:
        names = self._teams[team]
        return (
            all(name in finished for name in names)
            or any(self.behaviors[name].turn_is_over for name in names if name in self.behaviors)
            # A team that has stopped appearing would otherwise keep its turn for ever.
            or any(
                self._unanswered > _TURNS_AWAITED * each.settings.team_change
                for each in self.behaviors.values()
            )
        )


def _rate(own: Snapshot, rivals: list[Snapshot], results: list[float]) -> None:
    """Move the ratings by the learner's results. The changes sum to 0, so games against itself cancel."""
    for result in results if rivals else ():
        change = elo_change(own.rating, sum(each.rating for each in rivals) / len(rivals), result)
        own.rating += change
        for rival in rivals:
            rival.rating -= change / len(rivals)
            rival.record(result)
