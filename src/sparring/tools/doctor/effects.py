"""Whether actions change anything.

Each random action is paired with a decoy that was drawn alike and never sent. If the game ignores actions, the two
are interchangeable. Then for any feature `x` of an action and any outcome `y`, the terms
`d = (x(action) - x(decoy)) * y` have random signs, and `z = sum(d) / sqrt(sum(d²))` exceeds `t` with a chance below
`2 exp(-t² / 2)` (Hoeffding), however the outcomes are distributed and however they depend on each other.
"""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from sparring.health.evidence import is_higher
from sparring.spec import BehaviorSpec
from sparring.steps import Actions, Array
from sparring.tools.doctor.strategies import RANDOM, Strategy
from sparring.tools.doctor.trial import Rows, Trial

ENOUGH_DECISIONS = 1000
LAGS = 3  # decisions after an action in which its effect is looked for
_CHANCE = 0.01  # of seeing an effect where there is none, over all comparisons
_BANDS = 8  # into which a larger branch's choices are put
_CONTEXTS = 4  # random halves of the states, in which an action may do opposite things
_STANDARD_ERRORS = 6
_MOST_ASKED = 1000  # rewards that are predicted


def effect_strengths(spec: BehaviorSpec, rows: Rows, rng: np.random.Generator) -> Array:
    """[C] for each continuous action, then each branch, its clearest effect. Chance explains up to 1."""
    taken = _action_features(spec, Actions(rows.continuous, rows.discrete))
    decoys = _action_features(spec, RANDOM.act(spec, rows.masks, rng))
    owner = np.repeat(np.arange(spec.components), [each.shape[1] for each in taken])
    contrast = np.column_stack(taken) - np.column_stack(decoys)
    strongest, comparisons = np.zeros(len(owner)), 0
    for causes, outcomes in _outcomes(rows, rng):
        if outcomes.size:
            x, y = contrast[causes], outcomes - outcomes.mean(axis=0)
            z = np.abs(x.T @ y) / np.sqrt(np.maximum(np.square(x).T @ np.square(y), 1e-30))
            strongest, comparisons = np.maximum(strongest, z.max(axis=1)), comparisons + z.size
    threshold = math.sqrt(2 * math.log(2 * max(comparisons, 1) / _CHANCE))
    return np.array([strongest[owner == each].max() for each in range(spec.components)]) / threshold


def strategies_differ(trials: Mapping[Strategy, Trial]) -> bool:
    """Whether holding an action changes the episodes, as an effect too slow for `LAGS` would."""
    usual = trials[RANDOM].lives
    others = [trial.lives for strategy, trial in trials.items() if strategy != RANDOM]
    pairs = [(held.returns, usual.returns) for held in others] + [
        (held.lengths, usual.lengths) for held in others
    ]
    return any(
        # Rounded, because sums of equal rewards differ in their last digits.
        is_higher(high.round(6), low.round(6), _STANDARD_ERRORS)
        for pair in pairs
        if min(map(len, pair)) >= 20 and np.ptp(pair[0]) > 0  # Equal ones may only have missed a rare event.
        for high, low in (pair, pair[::-1])
    )


def reward_follows_from_observations(rows: Rows) -> bool:
    """If not, it may depend on the actions in a way that no simple test shows, as in a game of memory."""
    (after,) = np.nonzero(rows.previous >= 0)
    if np.ptp(reward := rows.reward[after]) == 0:
        return True
    now = _standardized(rows.features)
    inputs = np.column_stack([now[after], now[rows.previous[after]], np.ones(len(after))])
    inputs = np.column_stack([inputs, rows.ended[after] * inputs.shape[1]])  # An ending outweighs all else.
    known, asked = inputs[::2], inputs[1::2][:_MOST_ASKED]
    linear = asked @ np.linalg.lstsq(known, reward[::2], rcond=1e-6)[0]
    nearest = reward[::2][(np.square(known).sum(axis=1) - 2 * asked @ known.T).argmin(axis=1)]
    truth = reward[1::2][:_MOST_ASKED]
    return any(np.var(truth - guess) < 0.1 * np.var(truth) for guess in (linear, nearest))


def _action_features(spec: BehaviorSpec, actions: Actions) -> list[Array]:
    """For each component, [N, some]."""
    features = [np.column_stack([value, np.abs(value)]) for value in actions.continuous.T]
    bands = np.eye(2 * _BANDS, dtype=np.float32)
    for branch, (size, choice) in enumerate(zip(spec.branches, actions.discrete.T, strict=True)):
        if size <= len(bands):
            features.append(bands[choice, :size])
            continue
        width = spec.screen.shape[2] if spec.screen and branch in spec.spatial else _BANDS
        features.append(bands[choice * _BANDS // size] + bands[_BANDS + choice % width * _BANDS // width])
    return features


def _outcomes(rows: Rows, rng: np.random.Generator) -> Iterator[tuple[Array, Array]]:
    """Blocks of [T] rows at which an action was taken, and [T, some] things that happened next."""
    features, reward = _standardized(rows.features), _standardized(rows.reward[:, None])
    (after,) = np.nonzero(rows.previous >= 0)
    causes = rows.previous[after]
    change = np.zeros_like(features)
    change[after] = features[after] - features[causes]
    yield causes, features[after]
    yield causes, change[after] - change[causes]  # A force shows in a position only so.
    yield causes, features[causes] * reward[after]  # The right action depends on what is seen.
    for side in np.sign(features[causes] @ rng.normal(size=(features.shape[1], _CONTEXTS))).T:
        yield causes, change[after] * side[:, None].astype(np.float32)
    for _ in range(LAGS):
        yield causes, change[after]
        yield causes, np.abs(change[after])
        yield causes, np.column_stack([reward[after], rows.ended[after]])
        earlier = rows.previous[causes]
        after, causes = after[earlier >= 0], earlier[earlier >= 0]


def _standardized(values: Array) -> Array:
    """[N, F] without the columns that never change, or with one of zeros if none does."""
    values = np.nan_to_num(values, posinf=0, neginf=0).astype(np.float64)
    values = values[:, np.ptp(values, axis=0) > 0]
    if not values.size:
        return np.zeros((len(values), 1), np.float32)
    return ((values - values.mean(axis=0)) / values.std(axis=0)).astype(np.float32)
