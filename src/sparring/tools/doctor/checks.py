"""The checks that only blind play can make: of what actions change, and of what rewards encourage."""

import math
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from itertools import islice

import numpy as np
from threadpoolctl import threadpool_limits

from sparring.health.evidence import EpisodeStats, is_higher
from sparring.health.findings import Finding
from sparring.health.observation_checks import first_few
from sparring.health.reward_checks import FEWEST_EPISODES
from sparring.spec import BehaviorSpec
from sparring.steps import Actions, Array
from sparring.tools.doctor.play import RANDOM, STILL, BlindTrial, PlayedRows, Playthrough, Strategy

# Starts the game again with its first seed. Takes the seed of the actions, and gives the reports' checksums.
Rerun = Callable[[int], Generator[int, None, None]]

_FEWEST_RERUN = 200  # exchanges
_CLEAR_EFFECT = 2  # Unless the other actions' effects are so strong, a like one could have been missed.

ENOUGH_DECISIONS = 1000
LAGS = 3  # decisions after an action in which its effect is looked for
_CHANCE = 0.01  # of seeing an effect where there is none, over all comparisons
_BANDS = 8  # into which a larger branch's choices are put
_CONTEXTS = 4  # random halves of the states, in which an action may do opposite things
_DIFFERENCE_ERRORS = 6
_MOST_ASKED = 1000  # rewards that are predicted

_FEWEST_EPISODES, _FEWEST_DECISIONS = 10, 200
_STANDARD_ERRORS = 4
_FLUKES = 0.01  # the share of other episodes that may do better
_MOSTLY, _MOST_PRIZES = 0.7, 1 / 3  # shares of a held action's episodes, and of all held actions' endings
_SOONER = 1.2
_CLEARLY = 0.25  # better than standing still, as a share of its score

_LEEWAY = 1.5  # The zeros act a moment before the first action, when a reward may be somewhat larger.


def _action_labels(spec: BehaviorSpec) -> list[str]:
    """Each continuous action and each branch, with the game's own name for it if it has one."""
    labels = [f"continuous action {index}" for index in range(spec.continuous)]
    labels += [f"branch {index}" for index in range(len(spec.branches))]
    leaves = sorted(spec.actions, key=lambda leaf: leaf.discrete)
    names = [leaf.name for leaf in leaves for _ in leaf.low] if len(leaves) > 1 else [""] * len(labels)
    return [f"{label} ({name!r})" if name else label for label, name in zip(labels, names, strict=True)]


def check_actions(playthrough: Playthrough, seed: int, rerun: Rerun) -> Iterator[Finding]:
    """Find actions that change nothing. If none seems to, the game is played again to make sure."""
    rng, inert, advice = np.random.default_rng([seed, 1]), [], playthrough.advice
    for name, trials in playthrough.trials.items():
        if RANDOM not in trials or trials[RANDOM].decisions < ENOUGH_DECISIONS:
            continue
        spec, rows = playthrough.evidence[name].spec, trials[RANDOM].rows
        with threadpool_limits(1, user_api="blas"):  # With a core busy, more threads are many times slower.
            strengths = effect_strengths(spec, rows, rng)
        acting = strengths > 1
        if not acting.any() and not _strategies_differ(trials):
            inert.append((name, rows))
        elif acting.any() and not acting.all() and np.median(strengths[acting]) > _CLEAR_EFFECT:
            labels = _action_labels(spec)
            idle = first_few([label for label, acts in zip(labels, acting, strict=True) if not acts])
            detail = f"In {len(rows.reward):,} records, nothing followed from {idle}."
            fix = f"They may matter only rarely. Otherwise use them in {advice.action_code}, or remove them."
            yield Finding("unused-actions", "note", "Some actions showed no effect.", detail, fix, name)
    all_inert = len(inert) == len(playthrough.trials)
    matter = _rerun_differs(playthrough.checksums, seed, rerun) if inert and all_inert else None
    for name, rows in inert if not matter else ():
        detail = (
            f"In {len(rows.reward):,} records, no observation, reward or ending followed from a random action "
            f"within {LAGS} decisions."
        )
        if matter is False:
            detail += " Started again with the same seed and other actions, the game went exactly the same."
        # Where another behavior moves the game, this one may matter only together with that.
        explained = _reward_follows_from_observations(rows) if all_inert else np.ptp(rows.reward) == 0
        fix = advice.apply_actions
        if matter is False or explained:
            yield Finding("actions-ignored", "fault", "The actions change nothing.", detail, fix, name)
        else:
            summary = "The actions showed no effect, though the reward may depend on them in a hidden way."
            yield Finding("actions-ignored", "note", summary, detail, fix, name)


def _rerun_differs(original: list[int], seed: int, rerun: Rerun) -> bool | None:
    """Whether other actions make the game go otherwise. None if it does not repeat itself, or time is up."""
    same, differed = _agreement(original, rerun(seed + 1))
    if not differed:
        return False if same >= min(_FEWEST_RERUN, len(original)) else None
    # The actions are the cause only if the first ones bring back the first course, to well past that point.
    wanted = original[: 2 * same + _FEWEST_RERUN]
    return True if _agreement(wanted, rerun(seed))[0] == len(wanted) else None


def _agreement(original: list[int], again: Generator[int, None, None]) -> tuple[int, bool]:
    """For how many reports the two agree, and whether one that differs follows."""
    same = 0
    with closing(again):  # and with it the game
        for checksum in islice(again, len(original)):
            if checksum != original[same]:
                return same, True
            same += 1
    return same, False


def effect_strengths(spec: BehaviorSpec, rows: PlayedRows, rng: np.random.Generator) -> Array:
    """[C] for each continuous action, then each branch, its clearest effect. Chance explains up to 1.

    Each random action is paired with a decoy that was drawn alike and never sent. If the game ignores
    actions, the two are interchangeable. Then for any feature `x` of an action and any outcome `y`, the
    terms `d = (x(action) - x(decoy)) * y` have random signs, and `z = sum(d) / sqrt(sum(d²))` exceeds `t`
    with a chance below `2 exp(-t² / 2)` (Hoeffding), however the outcomes are distributed and however they
    depend on each other.
    """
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


def _strategies_differ(trials: Mapping[Strategy, BlindTrial]) -> bool:
    """Whether holding an action changes the episodes, as an effect too slow for `LAGS` would."""
    usual = trials[RANDOM].episodes
    others = [trial.episodes for strategy, trial in trials.items() if strategy != RANDOM]
    pairs = [(held.returns, usual.returns) for held in others]
    pairs += [(held.lengths, usual.lengths) for held in others]
    return any(
        # Rounded, because sums of equal rewards differ in their last digits.
        is_higher(high.round(6), low.round(6), _DIFFERENCE_ERRORS)
        for pair in pairs
        if min(map(len, pair)) >= 20 and np.ptp(pair[0]) > 0  # Equal ones may only have missed a rare event.
        for high, low in (pair, pair[::-1])
    )


def _reward_follows_from_observations(rows: PlayedRows) -> bool:
    """Whether observations predict the reward. If not, actions may matter in a hidden way, as in a game of memory."""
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
    """[N, F] features for each component of the actions. F differs between components."""
    features = [np.column_stack([value, np.abs(value)]) for value in actions.continuous.T]
    bands = np.eye(2 * _BANDS, dtype=np.float32)
    for branch, (size, choice) in enumerate(zip(spec.branches, actions.discrete.T, strict=True)):
        if size <= len(bands):
            features.append(bands[choice, :size])
            continue
        width = spec.screen.shape[2] if spec.screen and branch in spec.spatial else _BANDS
        features.append(bands[choice * _BANDS // size] + bands[_BANDS + choice % width * _BANDS // width])
    return features


def _outcomes(rows: PlayedRows, rng: np.random.Generator) -> Iterator[tuple[Array, Array]]:
    """Blocks of [T] rows at which an action was taken, and [T, F] things that happened next."""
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


def check_incentives(trials: Mapping[Strategy, BlindTrial], gamma: float) -> Iterator[Finding]:
    """Find rewards under which it is best to give up, or to do nothing."""
    if RANDOM in trials:
        yield from _dying_pays(trials, gamma)
        yield from _standing_pays(trials)


def _dying_pays(trials: Mapping[Strategy, BlindTrial], gamma: float) -> Iterator[Finding]:
    """Living costs, and a held action that ends it without a prize beats random play and every other held action.

    A prize elsewhere does not clear the game: an agent that has learned to leave no longer finds it.
    """
    episodes = {strategy: trial.episodes for strategy, trial in trials.items()}
    held = [strategy for strategy in trials if strategy != RANDOM]
    quitters = [strategy for strategy in held if _quits(trials[strategy])]
    others = [strategy for strategy in trials if strategy not in quitters]
    rates = [rewards.mean() for strategy in others if len(rewards := trials[strategy].step_rewards)]
    if not quitters or not rates or (cheapest := max(rates)) >= 0:
        return
    endings = EpisodeStats.join([episodes[strategy] for strategy in held])
    if np.mean(endings.last_rewards[endings.terminated] > 0) > _MOST_PRIZES:  # Such endings are worth a try.
        return
    best = max(quitters, key=lambda strategy: episodes[strategy].returns.mean())
    own, usual = episodes[best], episodes[RANDOM]
    quick = own.take(_unrewarded_endings(own))
    # Otherwise the penalty for ending outweighs all the discounted costs of going on.
    cheap = quick.last_rewards.mean() * (1 - gamma) > cheapest
    sooner = usual.size >= _FEWEST_EPISODES and usual.lengths.mean() > _SOONER * quick.lengths.mean()
    beaten = any(is_higher(episodes[strategy].returns, own.returns, 2) for strategy in others)
    if cheap and sooner and not beaten and is_higher(quick.returns, usual.returns, 3):
        yield Finding(
            "dying-pays",
            "fault",
            "Ending the episode early, without a prize, earns more than playing on.",
            f"Holding {best.describe(trials[best].evidence.spec)} ends it after {quick.lengths.mean():.3g} decisions "
            f"and earns {quick.returns.mean():.4g}. Random play earns {usual.returns.mean():.4g}, for each decision "
            f"costs {-cheapest:.2g} or more.",
            "Make the penalty for failing larger than a whole episode's step penalties, or lower those. "
            "If that ending is the goal, give it a positive reward.",
        )


def _quits(trial: BlindTrial) -> bool:
    """Whether it mostly ends the episode with no prize, and has gained nothing on the way."""
    episodes = trial.episodes
    return bool(
        episodes.size >= FEWEST_EPISODES
        and np.mean(_unrewarded_endings(episodes) & (episodes.returns <= 0)) >= _MOSTLY
    )


def _unrewarded_endings(episodes: EpisodeStats) -> Array:
    return np.asarray(episodes.terminated & (episodes.last_rewards <= 0))


def _standing_pays(trials: Mapping[Strategy, BlindTrial]) -> Iterator[Finding]:
    """Find that standing still survives, and no episode of moving beats it. That is common where moving takes skill."""
    if STILL not in trials:
        return
    still, moving = trials[STILL], trials[RANDOM]
    idle, busy, rested = still.step_rewards, moving.step_rewards, still.episodes
    tried = EpisodeStats.join([trial.episodes for strategy, trial in trials.items() if strategy != STILL])
    if min(len(idle), len(busy)) < _FEWEST_DECISIONS or moving.episodes.size < _FEWEST_EPISODES:
        return
    if rested.size < 2 or (rested.terminated & (rested.lengths < tried.lengths.max())).mean() > 0.1:
        return
    score, usual = rested.returns.mean(), moving.episodes.returns
    better = np.mean(tried.returns > score + _CLEARLY * abs(score) + 1e-6)
    if better > _FLUKES or not is_higher(rested.returns, usual, _STANDARD_ERRORS):
        return
    # It is a trap if nothing leads out: standing is free and uneventful, and hardly any move earns more.
    margin = 0.1 * (score - usual.mean()) / rested.lengths.mean()
    restful = idle.mean() > -margin and idle.std() < margin
    trap = restful and not better and np.mean(busy > idle.mean() + margin) < 0.1
    yield Finding(
        "standing-pays",
        "fault" if trap else "note",
        "Standing still earns about the most of all that was tried, so an agent may settle for it.",
        f"Holding {STILL.describe(still.evidence.spec)} earns {score:.4g} an episode. Random play earns "
        f"{usual.mean():.4g}, and at best {usual.max():.4g}.",
        "Lower the penalty for moving and any reward for staying alive, until reaching the goal earns clearly more.",
    )


def check_first_rewards(trials: Mapping[Strategy, BlindTrial]) -> Iterator[Finding]:
    """Find rewards that come too late for their episode, and so land on the next one's first decision.

    A reward there is not a mistake in itself. After a reset or an ending, Unity's client acts with zeros
    until the next decision, and is paid for that as for any action. So only what no such action would earn
    is reported.
    """
    if STILL not in trials or not len(still := trials[STILL].second_rewards):
        return
    first = np.concatenate([trial.first_rewards for trial in trials.values()])
    second = np.concatenate([trial.second_rewards for trial in trials.values()])
    earned = np.concatenate([trial.earned_rewards for trial in trials.values()])
    gains, losses = (
        _unexplained(sign * first, sign * second, sign * still, sign * earned) for sign in (1, -1)
    )
    if len(late := first[gains | losses]):
        yield Finding(
            "first-decision-reward",
            "note",
            "A reward arrives with an episode's first decision. It follows no action, so it is not counted.",
            f"In {len(late):,} of {len(first):,} episodes it was more than an idle step explains, such as "
            f"{late[np.abs(late).argmax()]:.4g}.",
            trials[STILL].evidence.advice.pay_in_time,
        )


def _unexplained(first: Array, second: Array, still: Array, earned: Array) -> Array:
    """[F] bool: the gains that are larger than any action's, or far commoner than after an episode's first action.

    Args:
        first: [F] the rewards on first decisions.
        second: what episodes' first actions earned.
        still: the same, when those were zeros.
        earned: what any action earned.
    """
    found = first > _LEEWAY * earned.max(initial=0)
    gains = first[first > 0]
    for size in np.quantile(gains, [0, 0.5, 0.9, 0.99], method="lower") if len(gains) else ():
        large, usual, idle = first >= size, _LEEWAY * second >= size, _LEEWAY * still >= size
        if large.mean() > 2 * max(usual.mean(), idle.mean()) and is_higher(large, usual, _STANDARD_ERRORS):
            found |= large
    return np.asarray(found)
