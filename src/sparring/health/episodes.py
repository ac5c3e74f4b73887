"""Checks of rewards and episodes, and of the settings that have to suit them."""

from collections.abc import Iterator

import numpy as np

from sparring.config.behavior import BehaviorSettings
from sparring.config.hyperparameters import OnPolicyHyperparameters, SACHyperparameters
from sparring.health.evidence import Evidence, Lives
from sparring.health.findings import Finding

ENDLESS = 5000  # decisions: Unity's usual Max Step, even at a Decision Period of 1
FEWEST_EPISODES = 5
_ENOUGH_EPISODES = 20  # for a share or a percentile
_NEARLY_ALL = 0.95
_LARGE_REWARD, _HUGE_REWARD, _TINY_RETURN = 50, 1000, 1e-3
_FAINT, _INVISIBLE = 0.05, 1e-3  # what is left of a reward after discounting
_EXPLORE = "start with an easier lesson, or add curiosity or demonstrations"


def check_episodes(seen: Evidence, settings: BehaviorSettings) -> Iterator[Finding]:
    lives = seen.lives
    yield from _endless(seen)
    yield from _never_updates(settings)
    if not seen.untrained:
        yield from _reward_scale(seen, lives, settings)
        return
    at_once = list(_ends_at_once(seen, lives))
    yield from at_once
    if not any(finding.severity == "fault" for finding in at_once):  # The rest would only follow from it.
        yield from _nothing_to_learn_from(seen, lives, settings)
        yield from _reward_scale(seen, lives, settings)
        yield from _short_sight(seen, lives, settings)
        yield from _small_buffer(lives, settings)


def can_judge_rewards(seen: Evidence) -> bool:
    return seen.decisions >= seen.patience and (
        seen.endings >= FEWEST_EPISODES or seen.longest_life > ENDLESS
    )


def late_reward_delay(lives: Lives) -> int:
    """If only how and when an episode ends sets it apart: the decisions that the quick ones take. Otherwise 0."""
    lives = lives.take(lives.terminated & (lives.lengths > 1))
    if lives.size < _ENOUGH_EPISODES:
        return 0
    before_the_end = lives.returns - lives.last_rewards
    steady = np.median(before_the_end / (lives.lengths - 1)) * (lives.lengths - 1)
    if not np.std(before_the_end - steady) < 0.1 * np.std(lives.returns):
        return 0
    return int(np.percentile(lives.lengths, 10))


def _endless(seen: Evidence) -> Iterator[Finding]:
    if not seen.endings and seen.longest_life > ENDLESS:
        yield Finding(
            "endless-episodes",
            "fault",
            "Episodes never end, so an agent that is stuck stays stuck, and there is no score.",
            f"None ended, though an agent made {seen.longest_life:,} decisions in a row.",
            seen.engine.end_episodes,
        )


def _ends_at_once(seen: Evidence, lives: Lives) -> Iterator[Finding]:
    count, short = lives.size + seen.unplayed, np.count_nonzero(lives.lengths == 1) + seen.unplayed
    if count < _ENOUGH_EPISODES or short < _NEARLY_ALL * count:
        return
    _, alike = np.unique(lives.returns, return_counts=True)
    pointless = alike.max(initial=0) >= _NEARLY_ALL * lives.size
    yield Finding(
        "instant-episodes",
        "fault" if pointless else "note",
        "Episodes end at once.",
        f"{short:,} of {count:,} had at most one decision, "
        + ("and nearly all earned the same." if pointless else "which is fine in a game of one move."),
        seen.engine.restart_episodes,
    )


def _nothing_to_learn_from(seen: Evidence, lives: Lives, settings: BehaviorSettings) -> Iterator[Finding]:
    if not can_judge_rewards(seen) or "extrinsic" not in settings.reward_signals or seen.rewards_not_finite:
        return
    guided = len(settings.reward_signals) > 1 or settings.behavioral_cloning is not None
    if not seen.largest_reward and not seen.scored:
        yield Finding(
            "no-reward",
            "note" if guided else "fault",
            "No reward was earned" + (", so all depends on curiosity or demonstrations." if guided else "."),
            f"It was 0 in {seen.decisions:,} decisions and {seen.endings:,} episodes.",
            f"Check {seen.engine.reward_code}. If the goal is too far to find by chance, {_EXPLORE}.",
        )
    elif lives.size >= FEWEST_EPISODES and np.ptp(lives.returns) <= 1e-6 * np.abs(lives.returns).max():
        yield Finding(
            "flat-reward",
            "note",
            "Every episode earned the same, so learning cannot start until something better is found.",
            f"All {lives.size:,} earned {lives.returns[0]:.4g}.",
            f"Reward progress towards the goal, {_EXPLORE}.",
        )


def _reward_scale(seen: Evidence, lives: Lives, settings: BehaviorSettings) -> Iterator[Finding]:
    if not (extrinsic := settings.reward_signals.get("extrinsic")) or not extrinsic.strength:
        return
    strength = abs(extrinsic.strength)
    largest = np.abs(lives.last_rewards).max(initial=seen.largest_reward)
    total = np.abs(lives.returns).max(initial=largest)
    fix = "Scale the game's rewards so that the largest is near 1, or set the extrinsic strength to {:.1g}."
    if largest * strength > _LARGE_REWARD:
        yield Finding(
            "huge-reward",
            "fault" if largest * strength >= _HUGE_REWARD else "note",
            "Rewards are so large that the critic will be slow to reach them.",
            f"One decision earned or lost {largest:.4g}, at strength {strength:g}.",
            fix.format(1 / largest),
        )
    elif seen.untrained and can_judge_rewards(seen) and 0 < total * strength < _TINY_RETURN:
        yield Finding(
            "tiny-reward",
            "fault",
            "Rewards are so small that the critic's own errors drown them.",
            f"No episode earned or lost more than {total:.2g}, at strength {strength:g}.",
            fix.format(1 / total),
        )


def _short_sight(seen: Evidence, lives: Lives, settings: BehaviorSettings) -> Iterator[Finding]:
    if not (delay := late_reward_delay(lives)) or not (extrinsic := settings.reward_signals.get("extrinsic")):
        return
    late = f"Only its ending sets an episode apart, and nine in ten take {delay:,} decisions or more."
    if (left := extrinsic.gamma ** (delay - 1)) < _FAINT:
        yield Finding(
            "gamma-too-low",
            "fault" if left < _INVISIBLE else "note",
            "gamma hides the outcome from an episode's early decisions.",
            f"{late} A gamma of {extrinsic.gamma:g} leaves {left:.1g} of it.",
            f"Set gamma to {gamma_for(delay)}. {seen.engine.decide_less_often}",
        )
    if settings.trainer_type != "sac" and 4 * settings.time_horizon < delay:
        yield Finding(
            "short-horizon",
            "note",
            "time_horizon is so short that the outcome reaches early decisions only through the critic.",
            f"{late} time_horizon is {settings.time_horizon}.",
            f"Set time_horizon to {delay} or more.",
        )


def horizon_of(gamma: float) -> float:
    """What a reward of 1 at every decision is worth. It is finite even at a gamma of 1."""
    return 1 / max(1 - gamma, 1e-9)


def gamma_for(delay: int) -> float:
    """The lowest usual discount that leaves over a third of a reward so many decisions away."""
    return next((gamma for gamma in (0.99, 0.995, 0.998, 0.999) if gamma**delay > 0.35), 0.9995)


def _small_buffer(lives: Lives, settings: BehaviorSettings) -> Iterator[Finding]:
    size = settings.hyperparameters.buffer_size
    if settings.trainer_type == "a3c" or lives.size < FEWEST_EPISODES:
        return
    if size < (length := int(np.median(lives.lengths))):
        yield Finding(
            "small-buffer",
            "note",
            "The buffer holds less than one episode, so each update sees only a part of the game.",
            f"buffer_size is {size:,}, and a typical episode has {length:,} decisions.",
            f"Set buffer_size to {8 * length} or more.",
        )


def _never_updates(settings: BehaviorSettings) -> Iterator[Finding]:
    match settings.hyperparameters:
        case OnPolicyHyperparameters(buffer_size=wait):
            key = "buffer_size"
        case SACHyperparameters(buffer_init_steps=wait):
            key = "buffer_init_steps"
        case _:
            return
    if wait > settings.max_steps:
        yield Finding(
            "no-updates",
            "fault",
            "Training ends before its first update.",
            f"{key} is {wait:,}, and max_steps is {settings.max_steps:,}.",
            f"Lower {key} or raise max_steps, until max_steps is 50 times as large or more.",
        )
