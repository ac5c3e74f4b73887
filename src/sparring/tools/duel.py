"""Two players head to head, on both sides of a game."""

from contextlib import nullcontext
from dataclasses import dataclass

from sparring.checkpoints.lineups import Lineup
from sparring.engines.base import Env
from sparring.errors import ConfigError
from sparring.play.player import DRAW, LOSS, WIN
from sparring.tools.estimates import Estimate, Tally, mean_of
from sparring.tools.evaluate import Evaluator
from sparring.tools.scores import Score, Scorecard, Scorer, Seat


@dataclass(frozen=True)
class Side:
    """What each of the two earned in the same seat."""

    seat: Seat
    model: Score
    opponent: Score

    @property
    def lead(self) -> Estimate:
        return self.model.lead_over(self.opponent)


@dataclass(frozen=True)
class Duel:
    """Two rounds: the model plays the `home` team and the opponent all others, and then they swap."""

    home: int
    at_home: Tally
    away: Tally
    sides: list[Side]

    @property
    def overall(self) -> Tally:
        home, away = self.at_home, self.away
        return Tally(home.wins + away.wins, home.draws + away.draws, home.losses + away.losses)

    @property
    def reward(self) -> Estimate:
        """The model's mean in an episode, over all seats."""
        return mean_of([side.model.total for side in self.sides])


def duel(evaluator: Evaluator, ours: Lineup, theirs: Lineup, episodes: int, env: Env | None = None) -> Duel:
    """Play both rounds, each with `episodes` episodes of each seat. The home team is the first to report.

    Each round has a fresh game of the same seed, unless an open `env` is given.
    """
    teams: list[int] = []  # in the order in which they were met

    def play_round(home: Lineup, others: Lineup) -> dict[Seat, Scorecard]:
        def lineup_of(team: int) -> Lineup:
            if team not in teams:
                teams.append(team)
            return home if team == teams[0] else others

        with evaluator.open_game([ours, theirs]) if env is None else nullcontext(env) as game:
            return Scorer(game, episodes, lineup_of).play()

    first = play_round(ours, theirs)
    if len(teams) < 2:
        raise ConfigError(
            "Playing against another needs a game with two teams, and all agents of this one are on the same. "
            f"{evaluator.engine.advice.teams} "
            "To compare models that play alone, name them all to `sparring eval`, without --against."
        )
    second, home = play_round(theirs, ours), teams[0]
    sides = []
    for seat in sorted(first.keys() & second.keys(), key=lambda seat: (seat.team, seat.behavior)):
        model, opponent = (first, second) if seat.team == home else (second, first)
        sides.append(Side(seat, model[seat].score(), opponent[seat].score()))
    # The home team's results alone decide both rounds, so equal models come out even in any game.
    at_home, away = _count_results(first, home), _count_results(second, home)[::-1]
    return Duel(home, Tally(*at_home), Tally(*away), sides)


def _count_results(cards: dict[Seat, Scorecard], team: int) -> list[int]:
    """A team's wins, draws and losses. A group that spans several behaviors has one result."""
    by_match = {
        (number, group or seat.behavior): result
        for seat, card in cards.items()
        if seat.team == team
        for (number, group), result in card.results.items()
    }
    return [list(by_match.values()).count(result) for result in (WIN, DRAW, LOSS)]
