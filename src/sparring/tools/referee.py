"""Measuring strength in an open game, with or without opponents, for tiers and students."""

from pathlib import Path

from sparring.checkpoints.lineups import Lineup
from sparring.config.behavior import RANDOM_BASELINE
from sparring.engines.base import Env
from sparring.play.rivalry import Rivalry
from sparring.tools.duel import duel
from sparring.tools.estimates import Estimate, difference, mean_of
from sparring.tools.evaluate import Evaluator
from sparring.tools.scores import Scorer

_FIRST_EPISODES = 20


class Referee:
    """Plays lineups in one game. A few episodes of `first` show whether its teams are `opposed`."""

    def __init__(self, evaluator: Evaluator, env: Env, first: Lineup) -> None:
        self._evaluator, self._env = evaluator, env
        self.random = evaluator.load(Path(RANDOM_BASELINE), seed_offset=-1)
        alone, mixed = Rivalry(), Rivalry()
        Scorer(env, _FIRST_EPISODES, first, on_report=alone.add).play()
        if len(alone.teams) > 1 and alone.allied:  # So are two equals who always draw, if a draw pays.
            home = min(alone.teams)
            Scorer(
                env, _FIRST_EPISODES, lambda team: first if team == home else self.random, on_report=mixed.add
            ).play()
        self.opposed = len(alone.teams) > 1 and (not alone.allied or mixed.opposed)

    def points(self, lineup: Lineup, opponent: Lineup, episodes: int) -> Estimate:
        """Its share in so many matches, half of them on each side."""
        return duel(self._evaluator, lineup, opponent, -(-episodes // 2), self._env).overall.points

    def score(self, lineup: Lineup, episodes: int) -> Estimate:
        """Its mean reward, or with opponents its share of the points against random play."""
        if self.opposed:
            return self.points(lineup, self.random, episodes)
        return mean_of([card.score().total for card in Scorer(self._env, episodes, lineup).play().values()])

    def floor(self, episodes: int) -> Estimate:
        """The `score` of random play."""
        return Estimate(0.5, (0.5, 0.5)) if self.opposed else self.score(self.random, episodes)


def is_clearly_above(score: Estimate, floor: Estimate) -> bool:
    return score.mean > floor.mean and difference(score, floor).differs_from(0)


def share_of_gain(score: Estimate, best: Estimate, floor: Estimate) -> Estimate:
    """How much of the way from `floor` to `best` a score is. The interval allows for the errors of all three."""
    gain = best.mean - floor.mean
    share = (score.mean - floor.mean) / gain
    level = mean_of(
        [best.scaled(2 * share), floor.scaled(2 * (1 - share))]
    )  # the score that this share stands for
    error = difference(score, level).scaled(1 / gain).interval
    return Estimate(share, error and (share + error[0], share + error[1]))
