"""A policy that loses what it had learned.

Rewards dip in healthy runs too. So a fall counts only beside a sign of its cause, or if it is deep and lasts.
"""

import math
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sparring.algorithms.diagnostics import KL
from sparring.algorithms.protocol import Metrics
from sparring.config.behavior import BehaviorSettings
from sparring.health.episodes import horizon_of
from sparring.health.evidence import Evidence, Lives
from sparring.health.findings import Finding
from sparring.health.progress import ENTROPY, entropy_floor
from sparring.steps import Array

_FEWEST_EPISODES = 30  # of a stretch
_WIDTHS = (1, 4, 16)  # stretches. A brief peak shows only in a narrow window, and a small fall in a wide one.
_STANDARD_ERRORS = 4
_FALL, _DEEP_FALL = 0.1, 0.6  # as shares of the best reward's size, and of all that had been gained
_WILD_KL, _WILD_KL_EACH = 1.0, 0.1  # of an action, and of each of its components if it has many
_LASTING_STRETCHES, _LASTING_SHARE = 5, 0.25  # of the steps so far


class _Window(NamedTuple):
    """The returns of consecutive episodes."""

    mean: float
    variance: float
    worth: float  # the mean, had those that a time limit cut short gone on at their rate
    episodes: int
    step: int  # at which its last stretch began

    def is_above(self, other: "_Window") -> bool:
        """The larger variance stands for both: the best of many windows often has none, by luck."""
        variance = max(self.variance, other.variance) * (1 / self.episodes + 1 / other.episodes)
        return self.mean - other.mean > _STANDARD_ERRORS * math.sqrt(variance)


class Collapse:
    """One behavior in one lesson. It compares the latest episodes with the best that there have been."""

    def __init__(self, settings: BehaviorSettings, step: int) -> None:
        self._settings, self._first_step, self._stretch_step = settings, step, step
        self._returns: list[Array] = []  # [2, E] returns and worths, of the stretch that is under way
        self._stretches: deque[Array] = deque(maxlen=max(_WIDTHS))
        self._first: _Window | None = None
        self._best: dict[int, _Window] = {}  # by width
        self._wild_kl, self._wild_step = 0.0, -1  # the latest
        self._entropy = math.inf
        self._deep_steps: list[int] = []  # where the latest stretches ended, if all were far below the best

    def add_episodes(self, lives: Lives, gamma: float) -> None:
        future = ~lives.terminated * lives.returns / lives.lengths * gamma * horizon_of(gamma)
        self._returns.append(np.stack([lives.returns, lives.returns + future]))

    def add_update(self, metrics: Metrics, seen: Evidence, step: int) -> None:
        self._entropy = metrics.get(ENTROPY, self._entropy)
        if KL in metrics and metrics[KL] > max(_WILD_KL, _WILD_KL_EACH * seen.spec.components):
            self._wild_kl, self._wild_step = metrics[KL], step

    def check(self, seen: Evidence, step: int, agents: int) -> Iterator[Finding]:
        # Agents that began together reach a time limit together, so a shorter stretch could hold only failures.
        if sum(part.shape[1] for part in self._returns) < max(_FEWEST_EPISODES, 2 * agents):
            return
        latest = self._end_stretch(step)
        first = self._first = self._first or latest[1]
        falls = [(self._best[width], now) for width, now in latest.items()]
        falls = [(best, now) for best, now in falls if _has_fallen(first, best, now)]
        deep = any(_has_lost_most(first, best, now) for best, now in falls)
        self._deep_steps = [*self._deep_steps, step] if deep else []
        if falls and (signs := self._signs(seen, falls[0][0], step)):
            best, now = falls[0]
            gentler = (
                "a higher batch_size" if self._settings.trainer_type in ("sac", "a3c") else "fewer epochs"
            )
            yield Finding(
                "policy-collapse",
                "fault",
                "The policy has collapsed: it plays worse than it did.",
                f"The reward fell from {best.mean:.3g} to {now.mean:.3g} after step {best.step:,}. {signs}",
                f"Use the model in best/, or train again with a lower learning_rate or {gentler}.",
            )

    def _end_stretch(self, step: int) -> dict[int, _Window]:
        """By width, the windows that end with it."""
        self._stretches.append(np.concatenate(self._returns, axis=1))
        stretches, latest = list(self._stretches), {}
        for width in (width for width in _WIDTHS if width <= len(stretches)):
            returns, worths = np.concatenate(stretches[-width:], axis=1)
            now = _Window(returns.mean(), returns.var(), worths.mean(), len(returns), self._stretch_step)
            latest[width] = now
            self._best[width] = max(now, self._best.get(width, now), key=lambda window: window.mean)
        self._returns, self._stretch_step = [], step
        return latest

    def _signs(self, seen: Evidence, best: _Window, step: int) -> str:
        signs, deep = [], self._deep_steps
        if self._wild_step >= best.step:
            signs.append(f"One update moved the policy by a KL of {self._wild_kl:.2g}, where 0.01 is usual.")
        if self._entropy < entropy_floor(seen, self._settings):
            signs.append(f"Its entropy is {self._entropy:.2f}, so it hardly explores.")
        if len(deep) >= _LASTING_STRETCHES and step - deep[0] >= _LASTING_SHARE * (step - self._first_step):
            signs.append(f"Most of its gain has been gone since step {deep[0]:,}.")
        return " ".join(signs)


def _has_fallen(first: _Window, best: _Window, now: _Window) -> bool:
    """Not if the policy has traded the episode's score for a future beyond the time limit, as it is meant to."""
    large = best.mean - now.mean > _FALL * max(abs(best.mean), best.mean - first.mean)
    return large and best.is_above(now) and best.worth > now.worth


def _has_lost_most(first: _Window, best: _Window, now: _Window) -> bool:
    return best.is_above(first) and best.mean - now.mean > _DEEP_FALL * (best.mean - first.mean)
