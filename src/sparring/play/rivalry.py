"""Telling teams that compete from teams that help each other, by their rewards."""

import math
from collections import Counter, defaultdict
from itertools import product

from sparring.steps import GAME_SHIFT, Report

_FEWEST_PAYMENTS = 5  # to two teams at once
_CLEAR_COSINE = 0.2  # One winner among six still gives as much.


class Rivalry:
    """The cosine between each two teams' rewards: -1 if one wins what the other loses, 1 if both get the same."""

    def __init__(self) -> None:
        self._products: defaultdict[tuple[int, int], float] = defaultdict(float)
        self._counts: Counter[tuple[int, int]] = Counter()
        self.teams: set[int] = set()

    @property
    def undecided(self) -> bool:
        """Whether there are several teams, of which too little has been seen."""
        return len(self.teams) > 1 and not self._cosines()

    @property
    def opposed(self) -> bool:
        """Whether some two teams are seen to compete."""
        return any(cosine < -_CLEAR_COSINE for cosine in self._cosines())

    @property
    def allied(self) -> bool:
        """Whether all teams are seen to gain and lose together."""
        return min(self._cosines(), default=0) > _CLEAR_COSINE

    def add(self, report: Report) -> None:
        by_game: defaultdict[int, defaultdict[int, float]] = defaultdict(lambda: defaultdict(float))
        for steps in report.steps.values():
            self.teams.update(steps.team.tolist())
            rewards = steps.reward + steps.group_reward
            columns = (each[rewards != 0].tolist() for each in (steps.agent, steps.team, rewards))
            for agent, team, reward in zip(*columns, strict=True):
                by_game[agent >> GAME_SHIFT][team] += reward
        for paid in by_game.values():
            for first, second in product(paid, repeat=2):
                self._products[first, second] += paid[first] * paid[second]
                self._counts[first, second] += 1

    def _cosines(self) -> list[float]:
        products = self._products
        return [
            products[first, second] / (math.sqrt(products[first, first] * products[second, second]) or 1)
            for (first, second), count in self._counts.items()
            if first < second and count >= _FEWEST_PAYMENTS
        ]
