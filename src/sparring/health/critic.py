"""A critic whose estimates have left the range of what the game pays.

Only the extrinsic stream is judged: it has a head of its own, and the others' rewards change as their models learn.
Pairs are [gains, losses], both positive, in the game's units.
"""

import math
from collections import deque
from collections.abc import Iterator

import numpy as np

from sparring.algorithms.protocol import Metrics
from sparring.config.behavior import BehaviorSettings
from sparring.config.hyperparameters import SACHyperparameters
from sparring.health.episodes import horizon_of
from sparring.health.evidence import Evidence, Lives
from sparring.health.findings import Finding
from sparring.health.progress import ENTROPY
from sparring.steps import Array

_VALUE, _SOFT_VALUE = "Policy/Extrinsic Value Estimate", "Policy/Extrinsic Value"
_ALPHAS = "Policy/Continuous Entropy Coeff", "Policy/Discrete Entropy Coeff"
_SIGNS = np.array([[1.0], [-1.0]])
_FEWEST_EPISODES = 20
_LOOKS, _LOOKS_OUTSIDE = 5, 3  # A critic that is thrown about passes through the range at times.
_TIMES, _SLACK = 2, 0.5  # An untrained critic's outputs are about as large as the slack.
_RECOVERING = (
    0.9  # One that began out of range, as from another game, and shrinks to this share is left alone.
)


class CriticRange:
    """One behavior's bounds on a discounted return, from the extremes of its episodes."""

    def __init__(self, settings: BehaviorSettings) -> None:
        self._settings = settings
        self._episodes = self._decisions = self._longest = 0
        self._totals = np.zeros(2)  # of an episode, of its ending, and of the rest
        self._rates = np.zeros(2)  # of one decision
        self._cut_rates = np.zeros(2)  # likewise, in episodes that a time limit cut short
        self._bonus = 0.0  # SAC's for entropy, in one decision
        self._tag = _SOFT_VALUE if settings.trainer_type == "sac" else _VALUE
        self._first_update: Metrics = {}
        self._unread: Metrics = {}  # the latest, if it came since the last look
        self._values: deque[float] = deque(maxlen=_LOOKS)

    def add_episodes(self, lives: Lives) -> None:
        self._episodes += lives.size
        self._decisions += int(lives.lengths.sum())
        self._longest = int(lives.lengths.max(initial=self._longest))
        whole, last, rate = lives.returns, lives.last_rewards, lives.returns / lives.lengths
        self._totals = _widened(self._totals, whole, last, whole - last)
        self._rates = _widened(self._rates, rate, last)
        self._cut_rates = _widened(self._cut_rates, rate[~lives.terminated], last[~lives.terminated])

    def add_update(self, metrics: Metrics) -> None:
        if self._tag in metrics:
            self._unread, self._first_update = metrics, self._first_update or metrics

    def check(self, seen: Evidence, decisions: int) -> Iterator[Finding]:
        if not self._unread:  # as ever, without an extrinsic stream
            return
        self._read_update(seen)
        signal = self._settings.reward_signals["extrinsic"]
        # While most decisions are in episodes that are still going, those that have ended are only the short ones.
        known = self._episodes >= _FEWEST_EPISODES and 2 * self._decisions >= decisions
        if not known or len(self._values) < _LOOKS:
            return
        horizon, worst = horizon_of(signal.gamma), max(self._values, key=abs)
        gain, loss = signal.strength * self._reach(seen, horizon)
        low, high = min(gain, -loss) - self._bonus * horizon, max(gain, -loss) + self._bonus * horizon
        outside = [not _TIMES * low - _SLACK <= each <= _TIMES * high + _SLACK for each in self._values]
        inherited = abs(worst) <= _TIMES * abs(self._first_update[self._tag])
        recovering = inherited and abs(self._values[-1]) < _RECOVERING * abs(self._values[0])
        if sum(outside) >= _LOOKS_OUTSIDE and not recovering:
            yield Finding(
                "runaway-critic",
                "fault",
                "The critic expects returns that the game cannot give, so the policy is steered by its errors.",
                f"Its mean estimate has reached {worst:.3g}, and the rewards so far allow {low + 0:.3g} to {high:.3g}.",
                "Train again with a lower learning_rate, or with a lower gamma. Keep observations and rewards near 1.",
            )

    def _read_update(self, seen: Evidence) -> None:
        metrics, self._unread = self._unread, {}
        self._values.append(metrics[self._tag])
        if isinstance(hyper := self._settings.hyperparameters, SACHyperparameters):
            # A coefficient that outgrows every reward has run away with the critic, and excuses nothing.
            strength = abs(self._settings.reward_signals["extrinsic"].strength)
            most = max(hyper.init_entcoef, strength * max(*self._totals, seen.largest_reward))
            continuous, discrete = (min(metrics.get(tag, 0.0), most) for tag in _ALPHAS)
            choices = sum(map(math.log, seen.spec.branches))  # the most entropy that the branches can have
            self._bonus = max(
                self._bonus, continuous * (abs(metrics[ENTROPY]) + choices) + discrete * choices
            )

    def _reach(self, seen: Evidence, horizon: float) -> Array:
        """[2] the most that the rest of an episode can be worth."""
        steps, trainer = seen.step_extremes, self._settings.trainer_type
        for_ever = np.maximum(self._rates, steps) * horizon
        # Gains and losses that cancel within an episode do not show in its total.
        hidden = steps.min() * min(self._longest, horizon)
        reach = np.minimum(self._totals + hidden + self._cut_rates * horizon, for_ever)
        if (
            trainer == "sac"
        ):  # It values a better policy than has played, which may earn at every step for ever.
            return np.where(steps > 0, for_ever, reach)
        if trainer == "poca" and seen.grouped:  # It adds up the members' rewards, and outlives any of them.
            own = np.array([seen.gains_alone, seen.loses_alone])
            return np.where((steps > 0) | own, for_ever * seen.largest_group, reach)
        return np.asarray(reach)


def _widened(extremes: Array, *columns: Array) -> Array:
    return np.maximum(extremes, (_SIGNS * np.concatenate(columns)).max(axis=1, initial=0))
