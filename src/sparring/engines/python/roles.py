"""Which behavior, team and group each agent of a PettingZoo game belongs to."""

import re
from collections import Counter
from collections.abc import Hashable, Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from sparring.config.settings import AgentRole
from sparring.engines.python.codec import Codec
from sparring.errors import ConfigError


class Role(NamedTuple):
    number: int  # The agent's own, the same in every copy of the game.
    behavior: str
    team: int
    group: int  # 0 for none


class Cast:
    """The roles of a game's agents. One that `possible_agents` does not list gets its role on arrival."""

    def __init__(self, env: Any, overrides: Mapping[str, AgentRole], *, turn_based: bool) -> None:
        self.codecs: dict[str, Codec] = {}  # by behavior
        self._overrides, self._turn_based = overrides, turn_based
        self._roles: dict[Hashable, Role] = {}
        self._founders: dict[str, Hashable] = {}  # each behavior's first agent
        self._groups: dict[tuple[str, int], int] = {}
        listed = list(getattr(env, "possible_agents", ()))
        self._split_stems = _stems_with_unequal_spaces(
            env, [a for a in listed if not self._set(a, "behavior")]
        )
        if listed:
            _check_patterns(overrides, listed)
            self._cast_listed(env, listed)

    def role(self, env: Any, agent: Hashable) -> Role:
        if agent not in self._roles:
            self._roles[agent] = self._new_role(env, agent)
        return self._roles[agent]

    def _cast_listed(self, env: Any, listed: list[Hashable]) -> None:
        """Since these are all the agents, one that has no groupmate is known to need no group."""
        sizes = Counter([self.role(env, agent).group for agent in listed])
        for agent, role in self._roles.items():
            if sizes[role.group] == 1:
                self._roles[agent] = role._replace(group=0)

    def _new_role(self, env: Any, agent: Hashable) -> Role:
        number, spaces = len(self._roles), _spaces(env, agent)
        behavior = self._set(agent, "behavior") or self._default_behavior(agent, spaces)
        if behavior not in self.codecs:
            self.codecs[behavior], self._founders[behavior] = Codec(behavior, *spaces), agent
        elif spaces != (theirs := self.codecs[behavior].spaces):
            raise ConfigError(
                f"env_settings.agents puts {self._founders[behavior]!r} and {agent!r} in the behavior "
                f"{behavior!r}, but one observes {theirs[0]} and acts in {theirs[1]}, while the other "
                f"observes {spaces[0]} and acts in {spaces[1]}. Give them separate behaviors, or pad "
                "their spaces."
            )
        team = self._set(agent, "team")
        if team is None:
            team = number if self._turn_based else list(self.codecs).index(behavior)
        group = 0 if self._turn_based else self._groups.setdefault((behavior, team), len(self._groups) + 1)
        return Role(number, behavior, team, group)

    def _default_behavior(self, agent: Hashable, spaces: tuple[Any, Any]) -> str:
        stem = _stem(agent)
        for behavior, founder in self._founders.items():
            kin = _stem(founder) == stem and not self._set(founder, "behavior")
            if kin and self.codecs[behavior].spaces == spaces:
                return behavior
        taken = stem in self.codecs and not self._set(self._founders[stem], "behavior")
        return str(agent) if taken or stem in self._split_stems else stem

    def _set(self, agent: Hashable, field: str) -> Any:
        """The value from the first matching pattern that has one, or None."""
        matching = (role for pattern, role in self._overrides.items() if fnmatchcase(str(agent), pattern))
        return next((value for role in matching if (value := getattr(role, field)) is not None), None)


def _stem(agent: Hashable) -> str:
    return re.sub(r"[\s_-]*\d+$", "", str(agent)) or "agent"


def _spaces(env: Any, agent: Hashable) -> tuple[Any, Any]:
    return env.observation_space(agent), env.action_space(agent)


def _stems_with_unequal_spaces(env: Any, agents: list[Hashable]) -> set[str]:
    samples = {_stem(agent): _spaces(env, agent) for agent in agents}
    return {_stem(agent) for agent in agents if _spaces(env, agent) != samples[_stem(agent)]}


def _check_patterns(overrides: Mapping[str, AgentRole], agents: list[Hashable]) -> None:
    names = [str(agent) for agent in agents]
    for pattern in overrides:
        if not any(fnmatchcase(name, pattern) for name in names):
            shown = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
            raise ConfigError(
                f"The pattern {pattern!r} in env_settings.agents matches none of the game's agents: {shown}. "
                "Write a whole name, with * for any characters."
            )
