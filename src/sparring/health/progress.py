"""Checks that only training can make: of the reward, the entropy and the critic over time.

Low entropy and a critic with nothing left to explain are also what a solved game looks like. So they count only
while the reward is no better than an untrained policy's.
"""

import math
from collections import deque
from collections.abc import Iterator
from itertools import islice

import numpy as np

from sparring.algorithms.protocol import Metrics
from sparring.config.behavior import BehaviorSettings
from sparring.experience.roster import Episodes
from sparring.health.evidence import Evidence
from sparring.health.findings import Finding
from sparring.health.statistics import is_higher
from sparring.steps import Array

ENTROPY, EXPLAINED_VARIANCE = "Policy/Entropy", "Policy/Explained Variance"

# The first so many episodes are compared with the last so many. A quick rise shows only against the very first
# ones, and one that is small beside the episodes' spread only in large samples.
_SAMPLES = {50: 200, 200: 800, 800: 3200}
_VERY_FIRST, _LAST_EARLY = min(_SAMPLES), max(_SAMPLES)
_FEWEST_EPISODES = 20
_UPDATES = 10  # that are judged together
_STANDARD_ERRORS = 2  # by which the reward has to rise
_ELO_GAIN = 10
_SOONEST, _LATEST = 10_000, 1_000_000  # steps between which patience ends
_ENTROPY_LEFT, _DEVIATION_LEFT = 0.02, 0.05  # of random choices; of a Gaussian that starts at 1
_PAIRS_WON = 0.75  # of all pairs of a recent and an early episode
_EXPLAINS_NOTHING = 0.02


def entropy_floor(seen: Evidence, settings: BehaviorSettings) -> float:
    """The value of `ENTROPY` below which a policy hardly explores."""
    floor = _ENTROPY_LEFT * seen.random_entropy
    if count := seen.spec.continuous:
        narrow = math.log(_DEVIATION_LEFT * math.sqrt(math.tau * math.e))
        # SAC sums over the values, and itself aims at -1 each. The others report the mean.
        floor += (narrow - 1) * count if settings.trainer_type == "sac" else narrow
    return floor


class Progress:
    """One behavior that began untrained."""

    def __init__(self, settings: BehaviorSettings, workers: int) -> None:
        self._settings, self._workers = settings, workers
        # The first to *begin*: the first to end would be the short ones.
        self._first: dict[int, list[float]] = {early: [] for early in _SAMPLES}
        self._recent: deque[float] = deque(maxlen=max(_SAMPLES.values()))
        self._updates: deque[Metrics] = deque(maxlen=_UPDATES)
        explores = len(settings.reward_signals) > 1  # Such a run is expected to earn nothing for long.
        share, latest = (0.9, 5 * _LATEST) if explores else (0.5, _LATEST)
        self._patience = min(max(share * settings.max_steps, _SOONEST), latest)

    def add_episodes(self, ended: Episodes) -> None:
        columns = ended.returns.tolist(), ended.group_returns.tolist(), ended.births.tolist()
        for own, group, birth in zip(*columns, strict=True):
            for early, first in self._first.items() if birth < _LAST_EARLY else ():
                if birth < early and len(first) < early * self._workers:  # A late worker has first ones too.
                    first.append(own + group)
            if birth >= _VERY_FIRST:
                self._recent.append(own + group)

    def add_update(self, metrics: Metrics) -> None:
        """Any sample of the updates will do. One that is given again is ignored."""
        if ENTROPY in metrics and not (self._updates and self._updates[-1] is metrics):
            self._updates.append(metrics)

    def check(self, seen: Evidence, step: int) -> Iterator[Finding]:
        if len(self._updates) < _UPDATES or "extrinsic" not in self._settings.reward_signals:
            return
        collapse = list(self._collapse(seen))
        if not collapse and step < self._patience:
            return
        first, recent = self._sample(_VERY_FIRST)
        if min(len(first), len(recent)) < _FEWEST_EPISODES or self._has_risen():
            return
        yield from collapse
        if step >= self._patience:
            yield from self._idle_critic()
            yield Finding(
                "no-progress",
                "fault",
                "The reward is no better than at the start.",
                f"After {step:,} steps, the last {len(recent)} episodes average {recent.mean():.4g} "
                f"(deviation {recent.std():.2g}), and the first {len(first)} averaged {first.mean():.4g}.",
                "Run sparring doctor on the game. If it finds nothing, check that the agent observes all that a "
                "player would need, and try another learning_rate.",
            )

    def check_rated(self, seen: Evidence, elo_gain: float) -> Iterator[Finding]:
        """For self-play, where the reward says nothing: the opponent improves too."""
        if len(self._updates) == _UPDATES and elo_gain < _ELO_GAIN:
            yield from self._collapse(seen)

    def _has_risen(self) -> bool:
        samples = list(map(self._sample, _SAMPLES))
        if any(is_higher(recent, first, _STANDARD_ERRORS) for first, recent in samples):
            return True
        # One disastrous early episode can make the standard error as large as any gain.
        first, recent = samples[0]
        return bool(recent.mean() > first.mean() and (recent[:, None] > first).mean() > _PAIRS_WON)

    def _sample(self, early: int) -> tuple[Array, Array]:
        recent = islice(reversed(self._recent), _SAMPLES[early])
        return np.array(self._first[early]), np.fromiter(recent, float)

    def _collapse(self, seen: Evidence) -> Iterator[Finding]:
        if (entropy := self._values(ENTROPY).max()) < entropy_floor(seen, self._settings):
            key = "init_entcoef" if self._settings.trainer_type == "sac" else "beta"
            yield Finding(
                "entropy-collapse",
                "fault",
                "The policy has stopped exploring before it has learned anything.",
                f"Its entropy has stayed at or below {entropy:.2g} for {_UPDATES} updates or more.",
                f"Start again with a lower learning_rate or a higher {key}.",
            )

    def _idle_critic(self) -> Iterator[Finding]:
        explained = self._values(EXPLAINED_VARIANCE)
        if len(explained) and (median := np.median(explained)) < _EXPLAINS_NOTHING:
            yield Finding(
                "idle-critic",
                "note",
                "The critic explains nothing of the returns.",
                f"Its explained variance over {len(explained)} recent updates is {median:.2g}; 1 is perfect.",
                "Check that the observations show what the reward depends on, or add memory. Keep rewards near 1, "
                "and set normalize: true.",
            )

    def _values(self, tag: str) -> Array:
        return np.array([metrics[tag] for metrics in self._updates if tag in metrics])
