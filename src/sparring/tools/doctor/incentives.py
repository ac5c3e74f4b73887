"""Rewards under which it is best to give up, or to do nothing."""

from collections.abc import Iterator, Mapping

import numpy as np

from sparring.health.evidence import EpisodeStats, is_higher
from sparring.health.findings import Finding
from sparring.health.reward_checks import FEWEST_EPISODES
from sparring.steps import Array
from sparring.tools.doctor.strategies import RANDOM, STILL, Strategy
from sparring.tools.doctor.trial import Trial

_FEWEST_EPISODES, _FEWEST_DECISIONS = 10, 200
_STANDARD_ERRORS = 4
_FLUKES = 0.01  # the share of other episodes that may do better
_MOSTLY, _MOST_PRIZES = 0.7, 1 / 3  # shares of a held action's episodes, and of all held actions' endings
_SOONER = 1.2
_CLEARLY = 0.25  # better than standing still, as a share of its score


def check_incentives(trials: Mapping[Strategy, Trial], gamma: float) -> Iterator[Finding]:
    if RANDOM in trials:
        yield from _dying_pays(trials, gamma)
        yield from _standing_pays(trials)


def _dying_pays(trials: Mapping[Strategy, Trial], gamma: float) -> Iterator[Finding]:
    """Living costs, and a held action that ends it without a prize beats random play and every other held action.

    A prize elsewhere does not clear the game: an agent that has learned to leave no longer finds it.
    """
    lives = {strategy: trial.lives for strategy, trial in trials.items()}
    held = [strategy for strategy in trials if strategy != RANDOM]
    quitters = [strategy for strategy in held if _quits(trials[strategy])]
    others = [strategy for strategy in trials if strategy not in quitters]
    rates = [rewards.mean() for strategy in others if len(rewards := trials[strategy].step_rewards)]
    if not quitters or not rates or (cheapest := max(rates)) >= 0:
        return
    endings = EpisodeStats.join([lives[strategy] for strategy in held])
    if np.mean(endings.last_rewards[endings.terminated] > 0) > _MOST_PRIZES:  # Such endings are worth a try.
        return
    best = max(quitters, key=lambda strategy: lives[strategy].returns.mean())
    own, usual = lives[best], lives[RANDOM]
    quick = own.take(_unrewarded_endings(own))
    # Otherwise the penalty for ending outweighs all the discounted costs of going on.
    cheap = quick.last_rewards.mean() * (1 - gamma) > cheapest
    sooner = usual.size >= _FEWEST_EPISODES and usual.lengths.mean() > _SOONER * quick.lengths.mean()
    beaten = any(is_higher(lives[strategy].returns, own.returns, 2) for strategy in others)
    if cheap and sooner and not beaten and is_higher(quick.returns, usual.returns, 3):
        yield Finding(
            "dying-pays",
            "fault",
            "Ending the episode early, without a prize, earns more than playing on.",
            f"Holding {best.describe(trials[best].seen.spec)} ends it after {quick.lengths.mean():.3g} decisions "
            f"and earns {quick.returns.mean():.4g}. Random play earns {usual.returns.mean():.4g}, for each decision "
            f"costs {-cheapest:.2g} or more.",
            "Make the penalty for failing larger than a whole episode's step penalties, or lower those. "
            "If that ending is the goal, give it a positive reward.",
        )


def _quits(trial: Trial) -> bool:
    """Whether it mostly ends the episode with no prize, and has gained nothing on the way."""
    lives = trial.lives
    return bool(
        lives.size >= FEWEST_EPISODES
        and np.mean(_unrewarded_endings(lives) & (lives.returns <= 0)) >= _MOSTLY
    )


def _unrewarded_endings(lives: EpisodeStats) -> Array:
    return np.asarray(lives.terminated & (lives.last_rewards <= 0))


def _standing_pays(trials: Mapping[Strategy, Trial]) -> Iterator[Finding]:
    """Standing survives, and no episode of moving beats it. That is common where moving well takes skill."""
    if STILL not in trials:
        return
    still, moving = trials[STILL], trials[RANDOM]
    idle, busy, rested = still.step_rewards, moving.step_rewards, still.lives
    tried = EpisodeStats.join([trial.lives for strategy, trial in trials.items() if strategy != STILL])
    if min(len(idle), len(busy)) < _FEWEST_DECISIONS or moving.lives.size < _FEWEST_EPISODES:
        return
    if rested.size < 2 or (rested.terminated & (rested.lengths < tried.lengths.max())).mean() > 0.1:
        return
    score, usual = rested.returns.mean(), moving.lives.returns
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
        f"Holding {STILL.describe(still.seen.spec)} earns {score:.4g} an episode. Random play earns "
        f"{usual.mean():.4g}, and at best {usual.max():.4g}.",
        "Lower the penalty for moving and any reward for staying alive, until reaching the goal earns clearly more.",
    )
