"""Checks that the settings can use the teams and groups that the game has."""

from collections.abc import Iterator, Mapping

import numpy as np

from sparring.config.behavior import BehaviorSettings
from sparring.config.settings import RunSettings
from sparring.health.evidence import Evidence
from sparring.health.findings import Finding

_ENOUGH_EPISODES = 20


def check_teams(seen: Evidence, settings: BehaviorSettings, name: str) -> Iterator[Finding]:
    """What the game has shown, and the settings ignore."""
    trainer = settings.trainer_type
    if len(seen.teams) > 1 and settings.self_play is None:
        opposed = are_opposed(seen)
        yield Finding(
            "teams-without-self-play",
            "fault" if opposed else "note",
            f"{name} plays on several teams, and without self_play one policy learns from all of them at once.",
            f"Its teams are {sorted(seen.teams)}" + ", and what one wins another loses" * opposed + ".",
            "If they are opponents, add a self_play section.",
        )
    if seen.earns_group_reward and trainer != "poca":
        yield Finding(
            "groups-without-poca",
            "fault",
            f"{name} earns group rewards, but {trainer} only adds them to each agent's own.",
            "It cannot tell who earned them, and an agent that leaves early gets none.",
            "Set trainer_type: poca.",
        )
    if seen.mixed_with and trainer == "poca":
        yield Finding(
            "mixed-group",
            "note",
            "POCA's critic sees only the groupmates of its own behavior.",
            f"A group has members of both {min(seen.mixed_with)} and {name}.",
            "To credit them together, give them one behavior name.",
        )


def check_missing_teams(evidence: Mapping[str, Evidence], settings: RunSettings) -> Iterator[Finding]:
    """What the settings expect, and the game has not shown. Ask only after it has had time to."""
    behaviors = {name: settings.for_behavior(name) for name, seen in evidence.items() if seen.rows}
    rivals = [name for name, own in behaviors.items() if own.self_play is not None]
    if len(teams := {team for name in rivals for team in evidence[name].teams}) == 1:
        yield Finding(
            "self-play-without-teams",
            "note",
            f"self_play is set for {', '.join(rivals)}, but those agents are all on one team, so there is no "
            "opponent and no rating.",
            f"Every agent is on team {teams.pop()}.",
            f"{evidence[rivals[0]].engine.teams} Give each side's behavior self_play, or remove it.",
        )
    for name, own in behaviors.items():
        if own.trainer_type == "poca" and not evidence[name].grouped:
            yield Finding(
                "poca-without-groups",
                "note",
                f"No agent of {name} is in a group, so poca is only a slower ppo.",
                f"None of {evidence[name].rows:,} records named one.",
                f"{evidence[name].engine.groups} Without groups, set trainer_type: ppo.",
                name,
            )


def are_opposed(seen: Evidence) -> bool:
    """Whether the rewards with which its teams' episodes end cancel out."""
    outcomes = seen.lives.last_rewards
    if len(seen.teams) < 2 or len(outcomes) < _ENOUGH_EPISODES:
        return False
    return bool(abs(outcomes.sum()) < 0.1 * np.abs(outcomes).sum())
