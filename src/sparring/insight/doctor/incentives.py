"""Rewards under which it is best to give up, or to do nothing."""

from collections.abc import Iterator, Mapping

import numpy as np

from sparring.insight.doctor.strategies import RANDOM, STILL, Strategy
from sparring.insight.doctor.trial import Trial
from sparring.run.health.evidence import Lives
from sparring.run.health.findings import Finding
from sparring.run.health.statistics import is_higher

_FEWEST_EPISODES, _FEWEST_DECISIONS = 10, 200
_STANDARD_ERRORS = 4
_FLUKES = 0.01  # the share of other episodes that may do better
_CLEARLY = 0.25  # better than standing still, as a share of its score


def check_incentives(trials: Mapping[Strategy, Trial], gamma: float) -> Iterator[Finding]:
    if RANDOM in trials:
        yield from _dying_pays(trials, gamma)
        yield from _standing_pays(trials)


def _dying_pays(trials: Mapping[Strategy, Trial], gamma: float) -> Iterator[Finding]:
    """Living costs whatever is done, one held action ends it without a prize, and no longer life does better."""
    rates = [rewards.mean() for trial in trials.values() if len(rewards := trial.step_rewards)]
    if not rates or (cheapest := max(rates)) >= 0:
        return
    lives = {strategy: trial.lives for strategy, trial in trials.items()}
    quitters = [
        strategy
        for strategy, own in lives.items()
        if strategy != RANDOM
        and own.size >= _FEWEST_EPISODES
        and np.mean(own.terminated & (own.last_rewards <= 0)) >= 0.9
        # Otherwise the penalty for ending outweighs all the discounted costs of going on.
        and own.last_rewards.mean() * (1 - gamma) > cheapest
    ]
    if not quitters:
        return
    best = max(quitters, key=lambda strategy: lives[strategy].returns.mean())
    quick, everything = lives[best], Lives.join(list(lives.values()))
    score, length = quick.returns.mean(), quick.lengths.mean()
    longer = everything.returns[everything.lengths > 1.2 * length]
    prizes = everything.returns[everything.last_rewards > 0]
    if len(longer) < _FEWEST_EPISODES or np.mean(longer > score) > _FLUKES or (prizes > score).any():
        return
    if is_higher(quick.returns, longer, _STANDARD_ERRORS):
        yield Finding(
            "dying-pays",
            "fault",
            "Ending the episode early, without a prize, earns the most.",
            f"Holding {best.describe(trials[best].seen.spec)} ends it after {length:.3g} decisions and earns "
            f"{score:.4g}. The {len(longer):,} longer episodes earned {longer.mean():.4g}, for each decision costs "
            f"{-cheapest:.2g} or more.",
            "Make the penalty for failing larger than a whole episode's step penalties, or lower those to 1 / Max "
            "Step. If that ending is the goal, give it a positive reward.",
        )


def _standing_pays(trials: Mapping[Strategy, Trial]) -> Iterator[Finding]:
    """Standing survives, and no episode of moving beats it. That is common where moving well takes skill."""
    if STILL not in trials:
        return
    still, moving = trials[STILL], trials[RANDOM]
    idle, busy, rested = still.step_rewards, moving.step_rewards, still.lives
    tried = Lives.join([trial.lives for strategy, trial in trials.items() if strategy != STILL])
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
