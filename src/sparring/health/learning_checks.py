"""Checks that only training can make: no progress, a collapsed policy, and a runaway critic."""

import math
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from sparring.algorithms.base import ENTROPY, ENTROPY_COEFFICIENTS, EXPLAINED_VARIANCE, KL, Metrics
from sparring.config.behavior import BehaviorSettings
from sparring.experience.roster import Episodes
from sparring.health.evidence import EpisodeStats, Evidence, is_higher
from sparring.health.findings import Finding
from sparring.health.reward_checks import effective_horizon, game_reward, hyperparameter
from sparring.steps import Array

_FEWEST_EPISODES = 20

# Progress. The first so many episodes are compared with the last so many: a quick rise shows only against the very
# first ones, and one that is small beside the episodes' spread only in large samples.
_SAMPLES = {50: 200, 200: 800, 800: 3200}
_VERY_FIRST, _LAST_EARLY = min(_SAMPLES), max(_SAMPLES)
_UPDATES = 10  # that are judged together
_RISE_ERRORS = 2  # standard errors by which the reward has to rise
_ELO_GAIN = 10
_SOONEST, _LATEST = 10_000, 1_000_000  # steps between which patience ends
_ENTROPY_LEFT, _DEVIATION_LEFT = 0.02, 0.05  # of random choices; of a Gaussian that starts at 1
_PAIRS_WON = 0.75  # of all pairs of a recent and an early episode
_EXPLAINS_NOTHING = 0.02

# Collapse. Episodes are counted in consecutive stretches, and a window is the last few of those.
_STRETCH_EPISODES = 30
_WIDTHS = (1, 4, 16)  # stretches. A brief peak shows only in a narrow window, and a small fall in a wide one.
_FALL_ERRORS = 4  # standard errors
_FALL, _DEEP_FALL = 0.1, 0.6  # as shares of the best reward's size, and of all that had been gained
_LARGE_KL, _LARGE_KL_EACH = 1.0, 0.1  # of an action, and of each of its components if it has many
_LASTING_STRETCHES, _LASTING_SHARE = 5, 0.25  # of the steps so far

# The critic.
_SIGNS = np.array([[1.0], [-1.0]])
_ESTIMATES, _ESTIMATES_OUTSIDE = 5, 3  # A critic that is thrown about passes through the range at times.
_TIMES, _SLACK = 2, 0.5  # An untrained critic's outputs are about as large as the slack.
_RECOVERING = 0.9  # One that began out of range, as from another game, is left alone if it shrinks so.


def _entropy_floor(evidence: Evidence, settings: BehaviorSettings) -> float:
    """The `ENTROPY` below which a policy hardly explores. An algorithm with no entropy key explores otherwise."""
    traits = settings.traits
    if traits.entropy_key is None:
        return -math.inf
    floor = _ENTROPY_LEFT * evidence.random_entropy
    if count := evidence.spec.continuous:
        narrow = math.log(_DEVIATION_LEFT * math.sqrt(math.tau * math.e))
        # Maximum-entropy algorithms sum over the actions, and aim at -1 for each. The others report the mean.
        floor += (narrow - 1) * count if traits.max_entropy else narrow
    return floor


def _learning_rate_name(settings: BehaviorSettings) -> str:
    """What to call it in advice: by its usual key only if the algorithm has that."""
    return "learning rate" if hyperparameter(settings, "learning_rate") is None else "learning_rate"


class ProgressCheck:
    """Finds a behavior that began untrained, and whose reward has not risen.

    Low entropy and a critic with nothing left to explain are also what a solved game looks like. So they count
    only while the reward is no better than an untrained policy's.
    """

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
        """Take in an update. Any sample of them will do, and one that is given again is ignored."""
        if metrics and not (self._updates and self._updates[-1] is metrics):
            self._updates.append(metrics)

    def check(self, evidence: Evidence, step: int) -> Iterator[Finding]:
        """Find a reward that has not risen, and any signs of why."""
        if len(self._updates) < _UPDATES or not game_reward(self._settings):
            return
        entropy_collapse = list(self._entropy_collapse(evidence))
        if not entropy_collapse and step < self._patience:
            return
        first, recent = self._sample(_VERY_FIRST)
        if min(len(first), len(recent)) < _FEWEST_EPISODES or self._has_risen():
            return
        yield from entropy_collapse
        if step >= self._patience:
            yield from self._idle_critic()
            yield Finding(
                "no-progress",
                "fault",
                "The reward is no better than at the start.",
                f"After {step:,} steps, the last {len(recent)} episodes average {recent.mean():.4g} "
                f"(deviation {recent.std():.2g}), and the first {len(first)} averaged {first.mean():.4g}.",
                "Run sparring doctor on the game. If it finds nothing, check that the agent observes all that a "
                f"player would need, and try another {_learning_rate_name(self._settings)}.",
            )

    def check_rated(self, evidence: Evidence, elo_gain: float) -> Iterator[Finding]:
        """Check under self-play, where the reward says nothing: the opponent improves too."""
        if len(self._updates) == _UPDATES and elo_gain < _ELO_GAIN:
            yield from self._entropy_collapse(evidence)

    def _has_risen(self) -> bool:
        samples = list(map(self._sample, _SAMPLES))
        if any(is_higher(recent, first, _RISE_ERRORS) for first, recent in samples):
            return True
        # One disastrous early episode can make the standard error as large as any gain.
        first, recent = samples[0]
        return bool(recent.mean() > first.mean() and (recent[:, None] > first).mean() > _PAIRS_WON)

    def _sample(self, early: int) -> tuple[Array, Array]:
        recent = islice(reversed(self._recent), _SAMPLES[early])
        return np.array(self._first[early]), np.fromiter(recent, float)

    def _entropy_collapse(self, evidence: Evidence) -> Iterator[Finding]:
        entropies, settings = self._values(ENTROPY), self._settings
        if len(entropies) == _UPDATES and (entropy := entropies.max()) < _entropy_floor(evidence, settings):
            yield Finding(
                "entropy-collapse",
                "fault",
                "The policy has stopped exploring before it has learned anything.",
                f"Its entropy has stayed at or below {entropy:.2g} for {_UPDATES} updates or more.",
                f"Start again with a lower {_learning_rate_name(settings)} or a higher {settings.traits.entropy_key}.",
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


class _ReturnWindow(NamedTuple):
    """The returns of consecutive episodes."""

    mean: float
    variance: float
    bootstrapped: float  # the mean, had truncated episodes gone on earning at their rate
    episodes: int
    step: int  # at which its last stretch began

    def is_above(self, other: "_ReturnWindow") -> bool:
        """Compare by the larger of the two variances: the best of many windows often has none, by luck."""
        variance = max(self.variance, other.variance) * (1 / self.episodes + 1 / other.episodes)
        return self.mean - other.mean > _FALL_ERRORS * math.sqrt(variance)


class CollapseCheck:
    """Finds a policy that loses what it had learned, by comparing its latest episodes with its best in a lesson.

    Rewards dip in healthy runs too. So a fall counts only beside a sign of its cause, or if it is deep and lasts.
    """

    def __init__(self, settings: BehaviorSettings, step: int) -> None:
        self._settings, self._first_step, self._stretch_step = settings, step, step
        self._returns: list[Array] = []  # [2, E] plain and bootstrapped, of the stretch under way
        self._stretches: deque[Array] = deque(maxlen=max(_WIDTHS))
        self._first: _ReturnWindow | None = None
        self._best: dict[int, _ReturnWindow] = {}  # by width
        self._large_kl, self._large_kl_step = 0.0, -1  # the latest
        self._entropy = math.inf
        self._deep_steps: list[int] = []  # where the latest stretches ended, if all were far below the best

    def add_episodes(self, episodes: EpisodeStats, gamma: float) -> None:
        future = ~episodes.terminated * episodes.returns / episodes.lengths * gamma * effective_horizon(gamma)
        self._returns.append(np.stack([episodes.returns, episodes.returns + future]))

    def add_update(self, metrics: Metrics, evidence: Evidence, step: int) -> None:
        """Note an update's entropy, and its KL divergence if that is unusually large."""
        self._entropy = metrics.get(ENTROPY, self._entropy)
        if KL in metrics and metrics[KL] > max(_LARGE_KL, _LARGE_KL_EACH * evidence.spec.components):
            self._large_kl, self._large_kl_step = metrics[KL], step

    def check(self, evidence: Evidence, step: int, agents: int) -> Iterator[Finding]:
        """Find a collapse, once a stretch has enough episodes. About `agents` play at once."""
        # Agents that began together reach a time limit together, so a shorter stretch could hold only failures.
        if sum(part.shape[1] for part in self._returns) < max(_STRETCH_EPISODES, 2 * agents):
            return
        latest = self._end_stretch(step)
        first = self._first = self._first or latest[1]
        falls = [(self._best[width], now) for width, now in latest.items()]
        falls = [(best, now) for best, now in falls if _has_fallen(first, best, now)]
        deep = any(_has_lost_most(first, best, now) for best, now in falls)
        self._deep_steps = [*self._deep_steps, step] if deep else []
        if falls and (causes := self._describe_causes(evidence, falls[0][0], step)):
            best, now = falls[0]
            remedies = f"a lower {_learning_rate_name(self._settings)}", self._settings.traits.gentler_updates
            yield Finding(
                "policy-collapse",
                "fault",
                "The policy has collapsed: it plays worse than it did.",
                f"The reward fell from {best.mean:.3g} to {now.mean:.3g} after step {best.step:,}. {causes}",
                f"Use the model in best/, or train again with {' or '.join(filter(None, remedies))}.",
            )

    def _end_stretch(self, step: int) -> dict[int, _ReturnWindow]:
        """Close the stretch, and return the windows that end with it, by width."""
        self._stretches.append(np.concatenate(self._returns, axis=1))
        stretches, latest = list(self._stretches), {}
        for width in (width for width in _WIDTHS if width <= len(stretches)):
            returns, bootstrapped = np.concatenate(stretches[-width:], axis=1)
            now = _ReturnWindow(
                returns.mean(), returns.var(), bootstrapped.mean(), len(returns), self._stretch_step
            )
            latest[width] = now
            self._best[width] = max(now, self._best.get(width, now), key=lambda window: window.mean)
        self._returns, self._stretch_step = [], step
        return latest

    def _describe_causes(self, evidence: Evidence, best: _ReturnWindow, step: int) -> str:
        causes, deep = [], self._deep_steps
        if self._large_kl_step >= best.step:
            causes.append(
                f"One update moved the policy by a KL of {self._large_kl:.2g}, where 0.01 is usual."
            )
        if self._entropy < _entropy_floor(evidence, self._settings):
            causes.append(f"Its entropy is {self._entropy:.2f}, so it hardly explores.")
        if len(deep) >= _LASTING_STRETCHES and step - deep[0] >= _LASTING_SHARE * (step - self._first_step):
            causes.append(f"Most of its gain has been gone since step {deep[0]:,}.")
        return " ".join(causes)


def _has_fallen(first: _ReturnWindow, best: _ReturnWindow, now: _ReturnWindow) -> bool:
    """Whether the score fell, and was not just traded for a future beyond the time limit, as it is meant to be."""
    large = best.mean - now.mean > _FALL * max(abs(best.mean), best.mean - first.mean)
    return large and best.is_above(now) and best.bootstrapped > now.bootstrapped


def _has_lost_most(first: _ReturnWindow, best: _ReturnWindow, now: _ReturnWindow) -> bool:
    return best.is_above(first) and best.mean - now.mean > _DEEP_FALL * (best.mean - first.mean)


class CriticCheck:
    """Finds a critic whose estimates have left the bounds that the episodes' extremes put on a discounted return.

    Only the extrinsic stream is judged: it has a head of its own, and the others' rewards change as their models
    learn. Pairs are [gains, losses], both positive, in the game's units.
    """

    def __init__(self, settings: BehaviorSettings) -> None:
        self._settings, self._traits, self._extrinsic = settings, settings.traits, game_reward(settings)
        self._episodes = self._decisions = self._longest = 0
        self._totals = np.zeros(2)  # of an episode, of its ending, and of the rest
        self._rates = np.zeros(2)  # of one decision
        self._cut_rates = np.zeros(2)  # likewise, in episodes that a time limit cut short
        self._bonus = 0.0  # for entropy, in one decision
        self._tag = self._traits.value_tag or ""
        self._first_update: Metrics = {}
        self._new_update: Metrics = {}  # the latest, if it came since the last check
        self._values: deque[float] = deque(maxlen=_ESTIMATES)

    def add_episodes(self, episodes: EpisodeStats) -> None:
        self._episodes += episodes.size
        self._decisions += int(episodes.lengths.sum())
        self._longest = int(episodes.lengths.max(initial=self._longest))
        whole, last, rate = episodes.returns, episodes.last_rewards, episodes.returns / episodes.lengths
        self._totals = _widened(self._totals, whole, last, whole - last)
        self._rates = _widened(self._rates, rate, last)
        self._cut_rates = _widened(self._cut_rates, rate[~episodes.terminated], last[~episodes.terminated])

    def add_update(self, metrics: Metrics) -> None:
        if self._tag in metrics:
            self._new_update, self._first_update = metrics, self._first_update or metrics

    def check(self, evidence: Evidence, decisions: int) -> Iterator[Finding]:
        """Find estimates that are out of bounds. The behavior has made `decisions` since this start."""
        if not self._new_update or (signal := self._extrinsic) is None:
            return
        self._read_update(evidence, abs(signal.strength))
        # While most decisions are in episodes that are still going, those that have ended are only the short ones.
        known = self._episodes >= _FEWEST_EPISODES and 2 * self._decisions >= decisions
        if not known or len(self._values) < _ESTIMATES:
            return
        horizon, worst = effective_horizon(signal.gamma), max(self._values, key=abs)
        gain, loss = signal.strength * self._largest_return(evidence, horizon)
        low, high = min(gain, -loss) - self._bonus * horizon, max(gain, -loss) + self._bonus * horizon
        outside = [not _TIMES * low - _SLACK <= each <= _TIMES * high + _SLACK for each in self._values]
        inherited = abs(worst) <= _TIMES * abs(self._first_update[self._tag])
        recovering = inherited and abs(self._values[-1]) < _RECOVERING * abs(self._values[0])
        if sum(outside) >= _ESTIMATES_OUTSIDE and not recovering:
            yield Finding(
                "runaway-critic",
                "fault",
                "The critic expects returns that the game cannot give, so the policy is steered by its errors.",
                f"Its mean estimate has reached {worst:.3g}, and the rewards so far allow {low + 0:.3g} to {high:.3g}.",
                f"Train again with a lower {_learning_rate_name(self._settings)}, or with a lower gamma. "
                "Keep observations and rewards near 1.",
            )

    def _read_update(self, evidence: Evidence, strength: float) -> None:
        metrics, self._new_update = self._new_update, {}
        self._values.append(metrics[self._tag])
        if self._traits.max_entropy:
            # A coefficient that outgrows every reward has run away with the critic, and excuses nothing.
            initial = hyperparameter(self._settings, self._traits.entropy_key) or 0.0
            most = max(initial, strength * max(*self._totals, evidence.largest_reward))
            continuous, discrete = (min(metrics.get(tag, 0.0), most) for tag in ENTROPY_COEFFICIENTS)
            choices = sum(map(math.log, evidence.spec.branches))  # the branches' highest entropy
            bonus = continuous * (abs(metrics.get(ENTROPY, 0.0)) + choices) + discrete * choices
            self._bonus = max(self._bonus, bonus)

    def _largest_return(self, evidence: Evidence, horizon: float) -> Array:
        """[2] the most that the rest of an episode can be worth."""
        steps = evidence.step_extremes
        for_ever = np.maximum(self._rates, steps) * horizon
        # Gains and losses that cancel within an episode do not show in its total.
        hidden = steps.min() * min(self._longest, horizon)
        played = np.minimum(self._totals + hidden + self._cut_rates * horizon, for_ever)
        if self._traits.off_policy:
            # It values a better policy than has played, which may earn at every step for ever.
            return np.where(steps > 0, for_ever, played)
        if self._traits.group_credit and evidence.grouped:
            # It adds up the members' rewards, and outlives any of them.
            own = np.array([evidence.gains_alone, evidence.loses_alone])
            return np.where((steps > 0) | own, for_ever * evidence.largest_group, played)
        return np.asarray(played)


def _widened(extremes: Array, *columns: Array) -> Array:
    """[2] the largest gain and loss among `extremes` and the columns' values."""
    return np.maximum(extremes, (_SIGNS * np.concatenate(columns)).max(axis=1, initial=0))
