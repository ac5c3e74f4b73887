"""Checks of rewards, episodes, teams and groups, and of the settings that have to suit them."""

from collections.abc import Iterator, Mapping

import numpy as np

from sparring.config.behavior import BehaviorSettings
from sparring.config.registry import REWARD_SIGNALS
from sparring.config.rewards import RewardSettings
from sparring.config.settings import RunSettings
from sparring.health.evidence import EpisodeStats, Evidence
from sparring.health.findings import Finding

ENDLESS = 5000  # decisions: Unity's usual Max Step, even at a Decision Period of 1
FEWEST_EPISODES = 5
_ENOUGH_EPISODES = 20  # for a share or a percentile
_NEARLY_ALL = 0.95
_LARGE_REWARD, _HUGE_REWARD, _TINY_RETURN = 50, 1000, 1e-3
_FAINT, _INVISIBLE = 0.05, 1e-3  # what is left of a reward after discounting
_EXPLORE = "start with an easier lesson, or add curiosity or demonstrations"


def check_episodes(evidence: Evidence, settings: BehaviorSettings) -> Iterator[Finding]:
    """Find episodes and rewards that are hard to learn from. Most can be judged only under untrained play."""
    episodes = evidence.episodes
    yield from _endless(evidence)
    yield from _never_updates(settings)
    if not evidence.untrained:
        yield from _reward_scale(evidence, episodes, settings)
        return
    at_once = list(_ends_at_once(evidence, episodes))
    yield from at_once
    if not any(finding.severity == "fault" for finding in at_once):  # The rest would only follow from it.
        yield from _nothing_to_learn_from(evidence, episodes, settings)
        yield from _reward_scale(evidence, episodes, settings)
        yield from _late_reward(evidence, episodes, settings)
        yield from _small_buffer(episodes, settings)


def game_reward(settings: BehaviorSettings) -> RewardSettings | None:
    """The settings of the stream that is the game's own reward, if the behavior learns from it."""
    extrinsic = settings.reward_signals.get("extrinsic")
    return extrinsic if extrinsic is not None and extrinsic.module in (None, "extrinsic") else None


def known_discount(settings: BehaviorSettings) -> float | None:
    """The discount of the game's reward, or None if the user's code may change what an episode is worth.

    A reward signal of the user's may shape that reward, and an algorithm of theirs may have a gamma of its own.
    """
    shaped = any(
        (each.module or name) not in REWARD_SIGNALS.built_in for name, each in settings.reward_signals.items()
    )
    extrinsic = game_reward(settings)
    return None if extrinsic is None or shaped or hyperparameter(settings, "gamma") else extrinsic.gamma


def hyperparameter(settings: BehaviorSettings, key: str | None) -> float | None:
    """The value of a key that an algorithm's traits name, or None if it has no such number."""
    value = getattr(settings.hyperparameters, key or "", None)
    return value if isinstance(value, int | float) else None


def can_judge_rewards(evidence: Evidence) -> bool:
    """Whether there has been enough play for a reward to have come."""
    return evidence.decisions >= evidence.patience and (
        evidence.endings >= FEWEST_EPISODES or evidence.longest_episode > ENDLESS
    )


def late_reward_delay(episodes: EpisodeStats) -> int:
    """The decisions that quick episodes take, if only how and when they end sets them apart. Otherwise 0."""
    episodes = episodes.take(episodes.terminated & (episodes.lengths > 1))
    if episodes.size < _ENOUGH_EPISODES:
        return 0
    before_the_end = episodes.returns - episodes.last_rewards
    steady = np.median(before_the_end / (episodes.lengths - 1)) * (episodes.lengths - 1)
    if not np.std(before_the_end - steady) < 0.1 * np.std(episodes.returns):
        return 0
    return int(np.percentile(episodes.lengths, 10))


def _endless(evidence: Evidence) -> Iterator[Finding]:
    if not evidence.endings and evidence.longest_episode > ENDLESS:
        yield Finding(
            "endless-episodes",
            "fault",
            "Episodes never end, so an agent that is stuck stays stuck, and there is no score.",
            f"None ended, though an agent made {evidence.longest_episode:,} decisions in a row.",
            evidence.advice.end_episodes,
        )


def _ends_at_once(evidence: Evidence, episodes: EpisodeStats) -> Iterator[Finding]:
    count = episodes.size + evidence.unplayed
    short = np.count_nonzero(episodes.lengths == 1) + evidence.unplayed
    if count < _ENOUGH_EPISODES or short < _NEARLY_ALL * count:
        return
    _, alike = np.unique(episodes.returns, return_counts=True)
    pointless = alike.max(initial=0) >= _NEARLY_ALL * episodes.size
    yield Finding(
        "instant-episodes",
        "fault" if pointless else "note",
        "Episodes end at once.",
        f"{short:,} of {count:,} had at most one decision, "
        + ("and nearly all earned the same." if pointless else "which is fine in a game of one move."),
        evidence.advice.restart_episodes,
    )


def _nothing_to_learn_from(
    evidence: Evidence, episodes: EpisodeStats, settings: BehaviorSettings
) -> Iterator[Finding]:
    if not can_judge_rewards(evidence) or not game_reward(settings) or evidence.rewards_not_finite:
        return
    guided = len(settings.reward_signals) > 1 or settings.behavioral_cloning is not None
    if not evidence.largest_reward and not evidence.scored:
        yield Finding(
            "no-reward",
            "note" if guided else "fault",
            "No reward was earned"
            + (", so all depends on other reward signals or demonstrations." if guided else "."),
            f"It was 0 in {evidence.decisions:,} decisions and {evidence.endings:,} episodes.",
            f"Check {evidence.advice.reward_code}. If the goal is too far to find by chance, {_EXPLORE}.",
        )
    elif known_discount(settings) is not None and _all_earned_the_same(episodes):
        yield Finding(
            "flat-reward",
            "note",
            "Every episode earned the same, so learning cannot start until something better is found.",
            f"All {episodes.size:,} earned {episodes.returns[0]:.4g}.",
            f"Reward progress towards the goal, {_EXPLORE}.",
        )


def _all_earned_the_same(episodes: EpisodeStats) -> bool:
    returns = episodes.returns
    return episodes.size >= FEWEST_EPISODES and bool(np.ptp(returns) <= 1e-6 * np.abs(returns).max())


def _reward_scale(
    evidence: Evidence, episodes: EpisodeStats, settings: BehaviorSettings
) -> Iterator[Finding]:
    if not (extrinsic := game_reward(settings)) or not extrinsic.strength or settings.traits.scales_rewards:
        return
    strength = abs(extrinsic.strength)
    largest = np.abs(episodes.last_rewards).max(initial=evidence.largest_reward)
    total = np.abs(episodes.returns).max(initial=largest)
    fix = "Scale the game's rewards so that the largest is near 1, or set the extrinsic strength to {:.1g}."
    if largest * strength > _LARGE_REWARD:
        yield Finding(
            "huge-reward",
            "fault" if largest * strength >= _HUGE_REWARD else "note",
            "Rewards are so large that value estimates will be slow to reach them.",
            f"One decision earned or lost {largest:.4g}, at strength {strength:g}.",
            fix.format(1 / largest),
        )
    elif evidence.untrained and can_judge_rewards(evidence) and 0 < total * strength < _TINY_RETURN:
        yield Finding(
            "tiny-reward",
            "fault",
            "Rewards are so small that the errors of value estimates drown them.",
            f"No episode earned or lost more than {total:.2g}, at strength {strength:g}.",
            fix.format(1 / total),
        )


def _late_reward(evidence: Evidence, episodes: EpisodeStats, settings: BehaviorSettings) -> Iterator[Finding]:
    if not (delay := late_reward_delay(episodes)) or (gamma := known_discount(settings)) is None:
        return
    late = f"Only its ending sets an episode apart, and nine in ten take {delay:,} decisions or more."
    if (left := gamma ** (delay - 1)) < _FAINT:
        yield Finding(
            "gamma-too-low",
            "fault" if left < _INVISIBLE else "note",
            "gamma hides the outcome from an episode's early decisions.",
            f"{late} A gamma of {gamma:g} leaves {left:.1g} of it.",
            f"Set gamma to {gamma_for(delay)}. {evidence.advice.decide_less_often}",
        )
    traits = settings.traits
    if traits.value_tag and not traits.off_policy and 4 * settings.time_horizon < delay:
        yield Finding(
            "short-horizon",
            "note",
            "time_horizon is so short that the outcome reaches early decisions only through the critic.",
            f"{late} time_horizon is {settings.time_horizon}.",
            f"Set time_horizon to {delay} or more.",
        )


def effective_horizon(gamma: float) -> float:
    """What a reward of 1 at every decision is worth. It is finite even at a gamma of 1."""
    return 1 / max(1 - gamma, 1e-9)


def gamma_for(delay: int) -> float:
    """The lowest usual discount that leaves over a third of a reward so many decisions away."""
    return next((gamma for gamma in (0.99, 0.995, 0.998, 0.999) if gamma**delay > 0.35), 0.9995)


def _small_buffer(episodes: EpisodeStats, settings: BehaviorSettings) -> Iterator[Finding]:
    key = settings.traits.buffer_key
    if (size := hyperparameter(settings, key)) is None or episodes.size < FEWEST_EPISODES:
        return
    if size < (length := int(np.median(episodes.lengths))):
        yield Finding(
            "small-buffer",
            "note",
            "The buffer holds less than one episode, so each update sees only a part of the game.",
            f"{key} is {size:,}, and a typical episode has {length:,} decisions.",
            f"Set {key} to {8 * length} or more.",
        )


def _never_updates(settings: BehaviorSettings) -> Iterator[Finding]:
    key = settings.traits.first_update_key
    if (wait := hyperparameter(settings, key)) is not None and wait > settings.max_steps:
        yield Finding(
            "no-updates",
            "fault",
            "Training ends before its first update.",
            f"{key} is {wait:,}, and max_steps is {settings.max_steps:,}.",
            f"Lower {key} or raise max_steps, until max_steps is 50 times as large or more.",
        )


def check_teams(evidence: Evidence, settings: BehaviorSettings, name: str) -> Iterator[Finding]:
    """Find teams and groups that the game has shown, and that the settings ignore."""
    group_credit = settings.traits.group_credit
    if len(evidence.teams) > 1 and settings.self_play is None:
        opposed = _are_opposed(evidence)
        yield Finding(
            "teams-without-self-play",
            "fault" if opposed else "note",
            f"{name} plays on several teams, and without self_play one policy learns from all of them at once.",
            f"Its teams are {sorted(evidence.teams)}" + ", and what one wins another loses" * opposed + ".",
            "If they are opponents, add a self_play section.",
        )
    if evidence.earns_group_reward and not group_credit:
        yield Finding(
            "groups-without-poca",
            "fault",
            f"{name} earns group rewards, but {settings.trainer_type} assigns no credit within a group.",
            "It cannot tell who earned them, and an agent that leaves early gets none.",
            "Set trainer_type: poca.",
        )
    if evidence.mixed_with and group_credit:
        yield Finding(
            "mixed-group",
            "note",
            "A group's critic sees only the groupmates of its own behavior.",
            f"A group has members of both {min(evidence.mixed_with)} and {name}.",
            "To credit them together, give them one behavior name.",
        )


def check_missing_teams(by_behavior: Mapping[str, Evidence], settings: RunSettings) -> Iterator[Finding]:
    """Find teams and groups that the settings expect, and the game has not shown. Give it time first."""
    behaviors = {name: settings.for_behavior(name) for name, evidence in by_behavior.items() if evidence.rows}
    rivals = [name for name, own in behaviors.items() if own.self_play is not None]
    if len(teams := {team for name in rivals for team in by_behavior[name].teams}) == 1:
        yield Finding(
            "self-play-without-teams",
            "note",
            f"self_play is set for {', '.join(rivals)}, but those agents are all on one team, so there is no "
            "opponent and no rating.",
            f"Every agent is on team {teams.pop()}.",
            f"{by_behavior[rivals[0]].advice.teams} Give each side's behavior self_play, or remove it.",
        )
    for name, own in behaviors.items():
        if own.traits.group_credit and not by_behavior[name].grouped:
            yield Finding(
                "poca-without-groups",
                "note",
                f"No agent of {name} is in a group, so {own.trainer_type} has no group reward to assign.",
                f"None of {by_behavior[name].rows:,} records named one.",
                f"{by_behavior[name].advice.groups} Without groups, trainer_type: ppo is enough.",
                name,
            )


def _are_opposed(evidence: Evidence) -> bool:
    """Whether the rewards with which its teams' episodes end cancel out."""
    outcomes = evidence.episodes.last_rewards
    return len(outcomes) >= _ENOUGH_EPISODES and bool(abs(outcomes.sum()) < 0.1 * np.abs(outcomes).sum())
