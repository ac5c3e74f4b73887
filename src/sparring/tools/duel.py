"""Two models against each other, each on both sides of the game."""

from dataclasses import dataclass
from pathlib import Path

from sparring.config.settings import RunSettings
from sparring.engines.advice import engine_of
from sparring.engines.catalog import Factory
from sparring.errors import ConfigError
from sparring.tools.evaluate import game_for
from sparring.tools.intervals import Estimate, share_of_points
from sparring.tools.models import Model, load_models
from sparring.tools.trials import Score, Seat, Trial, Trials


@dataclass(frozen=True)
class Tally:
    """Matches, as the model saw them."""

    wins: int
    draws: int
    losses: int

    @property
    def points(self) -> Estimate:
        """The share of the points, a draw being half of one."""
        return share_of_points(self.wins, self.draws, self.losses)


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


def duel_models(
    path: Path,
    opponent: Path,
    settings: RunSettings,
    episodes: int,
    *,
    deterministic: bool,
    import_encoders: bool = False,
) -> Duel:
    """`duel`, of the models at two paths."""
    seed = settings.env_settings.real_seed()
    ours, theirs = (  # With one seed, their random choices would be each other's.
        load_models(
            each, deterministic=deterministic, seed=(seed + offset) % 2**31, import_encoders=import_encoders
        )
        for offset, each in enumerate((path, opponent))
    )
    return duel(ours, theirs, settings, episodes, seed)


def duel(
    ours: list[Model],
    theirs: list[Model],
    settings: RunSettings,
    episodes: int,
    seed: int,
    factory: Factory | None = None,
) -> Duel:
    """Each round has `episodes` episodes of each seat. The home team is the first to report."""
    teams: list[int] = []  # in the order in which they were met

    def play_round(home: list[Model], others: list[Model]) -> dict[Seat, Trial]:
        def models_of(team: int) -> list[Model]:
            if team not in teams:
                teams.append(team)
            return home if team == teams[0] else others

        with game_for(ours + theirs, settings, seed, factory) as env:
            return Trials(env, episodes, models_of).play()

    first = play_round(ours, theirs)
    if len(teams) < 2:
        raise ConfigError(
            "--against needs a game with two teams, and all agents of this one are on the same. "
            f"{engine_of(settings.env_settings.env_path).teams} "
            "To compare models that play alone, name them all and leave out --against."
        )
    second, home = play_round(theirs, ours), teams[0]
    sides = []
    for seat in sorted(first.keys() & second.keys(), key=lambda seat: (seat.team, seat.behavior)):
        model, opponent = (first, second) if seat.team == home else (second, first)
        sides.append(Side(seat, model[seat].score(), opponent[seat].score()))
    # The home team's results alone decide both rounds, so equal models come out even in any game.
    return Duel(home, Tally(*_count(first, home)), Tally(*reversed(_count(second, home))), sides)


def _count(trials: dict[Seat, Trial], team: int) -> list[int]:
    """A team's wins, draws and losses. A group that spans several behaviors has one result."""
    by_match = {
        (number, group or seat.behavior): result
        for seat, trial in trials.items()
        if seat.team == team
        for (number, group), result in trial.results.items()
    }
    return [list(by_match.values()).count(result) for result in (1, 0.5, 0)]
