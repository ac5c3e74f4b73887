"""Whether a game needs memory: do earlier observations predict what the present one cannot?

Regressions are fitted to half of the episodes and scored on the others, with and without the past. Their errors are
shares of the target's variance. `N` counts transitions.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sparring.experience.table import Experience
from sparring.spec import BehaviorSpec
from sparring.steps import DECIDING, TRUNCATED, Array

_MOST_ROWS = 600  # in one regression, whose cost grows with their cube
_FEWEST_ROWS = 20  # in each half
_MOST_FEATURES = 160  # of a sensor; a larger one is thinned out
_LAGS = 8  # how many decisions back a single observation is tried
_SUMMARIZED = 200  # and how many are tried as a sum and a peak
_RIDGE = 0.01  # for kernels whose diagonal is about 1
_PRODUCTS = 8  # that a sparse regression picks
# The past must remove this much of the variance. In games that hide nothing it helps with the motion too, by standing
# in for what a regression cannot work out from the present. So there it must also leave little of the error.
_LEAST_GAIN, _LEAST_MOTION_GAIN, _MOST_MOTION_LEFT = 0.35, 0.25, 0.4


class Dependence(NamedTuple):
    """A target that the past predicts, in words, and the held-out errors."""

    target: str
    source: str
    error_without: float
    error_with: float

    def describe(self) -> str:
        return (
            f"{self.target} is predicted with an error of {self.error_with:.0%} from {self.source}, "
            f"and of {self.error_without:.0%} from the present alone"
        )


def dependence_on_history(played: Experience, spec: BehaviorSpec) -> Dependence | None:
    """The strongest sign in the `played` rows that the agent needs memory, if any. It is deterministic."""
    return min(_dependences(played, spec), key=lambda each: each.error_with, default=None)


def _dependences(played: Experience, spec: BehaviorSpec) -> Iterator[Dependence]:
    """Hidden velocities show in the next observation, and hidden cues in the reward."""
    lives = _Lives(played, spec)
    rows = lives.transitions
    if sample := lives.sample(rows[lives.previous[rows] >= 0]):
        yield from _of_motion(sample)
    after = played.successor[rows]
    rewards = played.reward[after] + played.group_reward[after]
    values, counts = np.unique(rewards, return_counts=True)
    # A cue may be paid for at only a few steps, which would be lost among the rest.
    subsets = {
        "the reward": np.ones(len(rows), np.bool_),
        "the last reward": played.ending[after] != DECIDING,
    }
    if len(rows) and 2 * counts.max() > len(rows):
        subsets["an unusual reward"] = rewards != values[counts.argmax()]
    for target, chosen in subsets.items():
        if sample := lives.sample(rows[chosen]):
            yield from _of_reward(sample, target)


class _Lives:
    """The played rows, linked backwards too. Episodes whose beginning is not among them are left out."""

    def __init__(self, played: Experience, spec: BehaviorSpec) -> None:
        self.played, self.spec = played, spec
        linked = played.transitions()
        self.previous = np.full(len(played), -1)
        self.previous[played.successor[linked]] = linked
        self.first = np.where(self.previous < 0, np.arange(len(played)), self.previous)
        while (self.first != (further := self.first[self.first])).any():  # Each pass doubles the reach.
            self.first = further
        self.transitions = linked[played.age[self.first[linked]] == 0]

    def sample(self, rows: Array) -> "_Sample | None":
        """Some of the `rows`, if there are enough for both halves."""
        rows = np.random.default_rng(0).permutation(rows)[:_MOST_ROWS]
        half = np.unique(self.first[rows], return_inverse=True)[1] % 2 == 1
        return _Sample(self, rows, half) if _FEWEST_ROWS <= half.sum() <= len(rows) - _FEWEST_ROWS else None

    def observations(self, rows: Array) -> Array:
        """[N, F] every sensor's values, side by side."""
        sensors = [each.reshape(len(each), math.prod(each.shape[1:])) for each in self.played.observations]
        thinned = [each[rows, :: math.ceil(each.shape[1] / _MOST_FEATURES) or 1] for each in sensors]
        return np.concatenate([np.zeros((len(rows), 0)), *thinned], axis=1)

    def actions(self, rows: Array) -> Array:
        """[N, A] the continuous actions, and each branch's as a one-hot."""
        choices = zip(self.played.discrete[rows].T, self.spec.branches, strict=True)
        one_hots = [chosen[:, None] == np.arange(size) for chosen, size in choices]
        return np.concatenate([self.played.continuous[rows], *one_hots], axis=1, dtype=np.float64)


class _Sample:
    """N transitions in two halves that share no episode, and [N, N] kernels of their present."""

    def __init__(self, lives: _Lives, rows: Array, half: Array) -> None:
        self.lives, self.rows, self._half = lives, rows, half
        self.now = lives.observations(rows)
        self.seen, self.done = _linear_kernel(self.now), _linear_kernel(lives.actions(rows))

    def present_error(self, target: Array) -> float:
        """The error of the best of several models, so that the past gets no credit for mere nonlinearity."""
        both = self.seen + self.done
        distance = both.diagonal()[:, None] + both.diagonal() - 2 * both
        kernels = (
            both,
            (1 + self.seen) * (1 + self.done),
            (1 + both) ** 2,
            (1 + both) ** 3,
            np.exp(-distance / 2),
        )
        return min(1.0, *(self.error(kernel, target) for kernel in kernels))

    def sparse_error(self, left: Array, right: Array, target: Array) -> tuple[float, int]:
        """`error` for an [N] target, from a few products of an [N, L] and an [N, R] feature (matching pursuit).

        A cue is one value among many, and says which action or thing is right. Also returns the best of the `left`.
        """
        squares, lefts, rights = 0.0, [0], [0]
        for fitted in (self._half, ~self._half):
            some, others, residual = left[fitted], right[fitted], target[fitted] - target[fitted].mean()
            sizes, lefts, rights = np.square(some).T @ np.square(others) + 1, [], []
            for _ in range(_PRODUCTS):
                gains = np.square(some.T @ (others * residual[:, None])) / sizes
                first, second = divmod(int(gains.argmax()), gains.shape[1])
                lefts, rights = [*lefts, first], [*rights, second]
                features = np.column_stack([left[:, lefts] * right[:, rights], np.ones_like(target)])
                prediction = features @ np.linalg.lstsq(features[fitted], target[fitted])[0]
                residual = (target - prediction)[fitted]
            squares += np.square(target - prediction.clip(target.min(), target.max()))[~fitted].sum()
        return float(squares) / len(target), lefts[0]

    def error(self, kernel: Array, target: Array) -> float:
        """The mean squared error in predicting each half's [N, T] standardised `target` from the other's."""
        kernel = kernel / max(kernel.diagonal().mean(), 1e-9) + 1
        squares = 0.0
        for fitted in (self._half, ~self._half):
            towards = kernel[:, fitted]
            weights = np.linalg.solve(towards[fitted] + _RIDGE * np.eye(fitted.sum()), target[fitted])
            squares += np.square(towards[~fitted] @ weights - target[~fitted]).sum()
        return squares / target.size


def _of_motion(sample: _Sample) -> Iterator[Dependence]:
    lives = sample.lives
    change = _standardized(lives.observations(lives.played.successor[sample.rows]) - sample.now)
    if change.size and (without := sample.present_error(change)) >= _LEAST_MOTION_GAIN:
        last_change = _linear_kernel(sample.now - lives.observations(lives.previous[sample.rows]))
        error = sample.error(sample.seen + sample.done + last_change, change)
        if error <= min(without - _LEAST_MOTION_GAIN, _MOST_MOTION_LEFT * without):
            yield Dependence("the observation's change", "the one before", without, error)


def _of_reward(sample: _Sample, target: str) -> Iterator[Dependence]:
    played = sample.lives.played
    after = played.successor[sample.rows]
    reward = _standardized((played.reward[after] + played.group_reward[after])[:, None].astype(np.float64))
    # So many rows in effect hold the variance. A few could be predicted by luck.
    if not reward.size or len(reward) / np.mean(reward**4) < _FEWEST_ROWS:
        return
    # A reward for being quick follows the episode's length, which the past also tells. No action depends on that.
    age = _standardized(played.age[after, None].astype(np.float64))
    reward = reward - age @ (age.T @ reward) / len(reward)
    # A reward is mostly for what has come of an action, so that counts as the present too.
    outcome = sample.lives.observations(after) - sample.now
    # So does a time limit. The past foretells it, by its mere length, but no action depends on that.
    timed_out = (played.ending[after] == TRUNCATED) | (played.age[after] == played.age.max())
    seen = _standardized(np.column_stack([sample.now, outcome, sample.lives.actions(sample.rows), timed_out]))
    present, wanted = (
        np.column_stack([seen, np.ones(len(seen))]).astype(np.float32),
        reward[:, 0].astype(np.float32),
    )
    without = min(sample.present_error(reward), sample.sparse_error(present, present, wanted)[0])
    if without < _LEAST_GAIN:
        return
    pasts = {source: _standardized(earlier) for source, earlier in _pasts(sample)}
    sources = [source for source, earlier in pasts.items() for _ in range(earlier.shape[1])]
    error, best = sample.sparse_error(
        np.column_stack([*pasts.values(), present]).astype(np.float32), present, wanted
    )
    if error <= without - _LEAST_GAIN:
        yield Dependence(
            target, sources[best] if best < len(sources) else "earlier observations", without, error
        )


def _pasts(sample: _Sample) -> Iterator[tuple[str, Array]]:
    """What an agent might have to recall: in words, and as [N, F] features."""
    lives, rows = sample.lives, sample.rows
    oldest, total, peak = int(lives.played.age[rows].max()), np.zeros_like(sample.now), sample.now
    yield "the episode's first observation", lives.observations(lives.first[rows])
    for lag in range(1, min(oldest, _SUMMARIZED) + 1):
        exists = lives.previous[rows] >= 0
        rows = np.where(exists, lives.previous[rows], rows)
        earlier = lives.observations(rows)
        total, peak = total + earlier * exists[:, None], np.maximum(peak, earlier)
        if lag <= _LAGS:
            yield f"the observation {lag} back", earlier * exists[:, None]
    yield "the sum of earlier observations", total
    yield "the greatest of earlier observations", peak


def _standardized(values: Array) -> Array:
    """The columns that vary, with mean 0 and variance 1."""
    varying = values[:, values.std(axis=0) > 1e-9]
    return (varying - varying.mean(axis=0)) / varying.std(axis=0)


def _linear_kernel(features: Array) -> Array:
    """[N, N] inner products, with 1 as the diagonal's mean."""
    features = _standardized(features)
    return features @ features.T / max(features.shape[1], 1)
