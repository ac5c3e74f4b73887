"""The check that self-play's rating stands for strength, against opponents that never change."""

import math
from collections.abc import Iterator, Mapping

from sparring.health.findings import Finding
from sparring.selfplay.opponents import FixedScore

_ELO_GAIN = 100
_FEWEST_GAMES = 100
_LEAST_SHORTFALL, _STANDARD_ERRORS = 0.05, 3
_SHARE_KEPT = 0.25  # of the gain that the rating promises, below which strength has not risen


class StrengthCheck:
    """A rating counts only games within the league, so it also climbs while the league goes round in a circle."""

    def __init__(self) -> None:
        # By opponent and how many teams have met it: each measurement, with the rating of the time.
        self._history: dict[tuple[str, int], list[tuple[float, FixedScore]]] = {}

    def check(self, rating: float, scores: Mapping[str, FixedScore]) -> Iterator[Finding]:
        for opponent, now in scores.items():
            history = self._history.setdefault((opponent, now.teams), [])
            if now.games < _FEWEST_GAMES or (history and history[-1][1] == now):
                continue
            history.append((rating, now))
            for then_rating, then in history:
                if rating - then_rating < _ELO_GAIN or not _falls_short(then, now, rating - then_rating):
                    continue
                yield Finding(
                    "elo-without-strength",
                    "fault",
                    "Elo rises, strength does not.",
                    f"While the rating went from {then_rating:.0f} to {rating:.0f}, the share of the points against "
                    f"{opponent} went from {then.points:.2f} to {now.points:.2f}.",
                    "The policy is learning to beat its own habits. Train with --preset auto, or raise self_play's "
                    "opponent_ratio and window, and beta. sparring tournament shows any cycles.",
                )
                break


def _falls_short(then: FixedScore, now: FixedScore, gain: float) -> bool:
    odds = 10 ** (min(gain, 2000) / 400)
    promised = then.points * odds / (then.points * odds + 1 - then.points)
    error = math.sqrt(promised * (1 - promised) * (1 / then.games + 1 / now.games))
    stalled = now.points - then.points < _SHARE_KEPT * (promised - then.points)
    return stalled and promised - now.points > max(_LEAST_SHORTFALL, _STANDARD_ERRORS * error)
