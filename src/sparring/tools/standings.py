"""A tournament's ratings and cycles, from its results, and `tournament.json`, where it is kept. `P` counts players."""

import json
import math
import os
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from itertools import permutations
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import TypeAdapter

from sparring.errors import CheckpointError, ConfigError
from sparring.files import explain, write_atomically
from sparring.steps import Array
from sparring.tools.estimates import Estimate, Tally

TOURNAMENT_FILE = "tournament.json"
_VERSION = 1

_MEAN_ELO, _ELO_A_NAT = 1200, 400 / math.log(10)
_RESAMPLES = 400
_MOST_CYCLES = 10


@dataclass(frozen=True)
class Exploit:
    """How a best response did against a frozen player. A longer training might have found more."""

    steps: int  # that it trained for
    matches: Tally
    points: Estimate  # its share
    reward: Estimate  # its mean in an episode


@dataclass(frozen=True)
class Tournament:
    """Every player against every other. The mappings are by player, the highest rated first."""

    ratings: dict[str, Estimate]  # Elo, with a mean of 1200
    results: dict[str, dict[str, Tally]]  # as the first of the two saw them
    cycles: list[list[str]]  # Each clearly beats the next, and the last the first.
    exploits: dict[str, Exploit] = field(default_factory=dict)

    @classmethod
    def of(cls, played: dict[tuple[str, str], Tally]) -> Self:
        """From the matches of each pair of players."""
        both = played | {(second, first): tally.reversed for (first, second), tally in played.items()}
        names = list(dict.fromkeys(name for pair in played for name in pair))
        ratings = dict(sorted(_ratings(names, played).items(), key=lambda each: -each[1].mean))
        results = {own: {other: both[own, other] for other in ratings if other != own} for own in ratings}
        return cls(ratings, results, _cycles(list(ratings), both))

    def is_upset(self, player: str, opponent: str) -> bool:
        """Whether the lower rated of the two clearly beats the other."""
        points = self.results[player][opponent].points
        higher = self.ratings[player].mean > self.ratings[opponent].mean
        return points.differs_from(0.5) and (points.mean > 0.5) != higher

    def laid_over(self, path: Path) -> Self:
        """Exploits alone do not replace the ratings that are saved at `path`, but join them."""
        with suppress(CheckpointError):
            if not self.ratings:
                return replace(saved := self.read(path), exploits=saved.exploits | self.exploits)
        return self

    def to_json(self) -> str:
        return json.dumps({"version": _VERSION, **asdict(self)})

    def save(self, path: str | os.PathLike[str]) -> None:
        """As `tournament.json` in a run's folder, `sparring report` draws it."""
        try:
            write_atomically(Path(path), self.to_json().encode())
        except OSError as error:
            raise ConfigError(f"Cannot write {path}: {explain(error)} Choose another --output.") from error

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            values = json.loads(path.read_bytes())
            if values["version"] != _VERSION:
                raise CheckpointError(
                    f"{path} has version {values['version']!r}. Upgrade Sparring to read it."
                )
            own = TypeAdapter(cls).validate_python(values)
            if any(pair[1] not in own.results[pair[0]] for pair in permutations(own.ratings, 2)):
                raise ValueError("a result is missing")
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise CheckpointError(f"{path} is damaged, or is not a tournament's. Play it again.") from error
        return own


def _ratings(names: list[str], played: dict[tuple[str, str], Tally]) -> dict[str, Estimate]:
    """Bradley-Terry's, with bootstrap intervals. Each pair gets one more draw, so that a clean sweep stays finite."""
    import choix

    if not played:
        return {}
    first, second = np.array([[names.index(name) for name in pair] for pair in played]).T
    counts = np.array([[each.wins, each.draws + 1, each.losses] for each in played.values()])  # [pairs, 3]

    def elo(results: Array) -> Array:
        points = np.zeros((len(names), len(names)))  # [P, P] that each took from each
        # The extra draw may be missing from a resample, so a trace of it is always there.
        points[first, second], points[second, first] = (
            (results @ [[1, 0], [0.5, 0.5], [0, 1]]).clip(min=0.1).T
        )
        return _MEAN_ELO + _ELO_A_NAT * choix.ilsr_pairwise_dense(points, max_iter=10_000)

    games = counts.sum(axis=1)
    resamples = np.random.default_rng(0).multinomial(games, counts / games[:, None], (_RESAMPLES, len(games)))
    lows, highs = np.quantile([elo(each) for each in resamples], [0.025, 0.975], axis=0).tolist()
    rated = zip(names, elo(counts).tolist(), lows, highs, strict=True)
    return {name: Estimate(mean, (min(low, mean), max(high, mean))) for name, mean, low, high in rated}


def _cycles(names: list[str], results: dict[tuple[str, str], Tally]) -> list[list[str]]:
    """For each clear win that lies on a cycle of such wins, the shortest one."""
    from scipy.sparse.csgraph import shortest_path

    beats = np.zeros((len(names), len(names)))
    for (own, other), tally in results.items():
        points = tally.points
        beats[names.index(own), names.index(other)] = points.mean > 0.5 and points.differs_from(0.5)
    _, before = shortest_path(beats, return_predecessors=True) if names else (None, beats)
    found: dict[frozenset[int], list[str]] = {}
    for winner, loser in np.argwhere(beats):
        cycle = [winner]
        while (earlier := before[loser, cycle[-1]]) >= 0:
            cycle.append(earlier)
        if len(cycle) > 1:
            found.setdefault(frozenset(cycle), [names[each] for each in (winner, *cycle[:0:-1])])
    return sorted(found.values(), key=len)[:_MOST_CYCLES]
