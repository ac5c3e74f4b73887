"""PettingZoo as an `Env`: each agent's behavior, team and group, and copies of a parallel or turn-based game."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from sparring.config.parameters import Sampler
from sparring.config.settings import AgentRole
from sparring.engines.checks import BadReturnValue, close_all, failure, shown
from sparring.engines.python.codec import (
    RESET,
    STEP,
    Codec,
    Row,
    as_dict,
    as_flag,
    as_reward,
    last_row,
    unpacked,
    warn_once,
)
from sparring.engines.python.episodes import EpisodeStarter, InfoStats
from sparring.errors import ConfigError, GameError
from sparring.spec import BehaviorSpec
from sparring.steps import DECIDING, GAME_SHIFT, Actions, Report, Stat, Steps

_BY_AGENT = ("the observations", "the rewards", "the terminations", "the truncations")  # of a parallel step

_Rows = dict[str, list[tuple[Row, int, int]]]  # by behavior: row, team, group


class ZooRole(NamedTuple):
    number: int  # The agent's own, the same in every copy of the game.
    behavior: str
    team: int
    group: int  # 0 for none


class ZooRoles:
    """The roles of a game's agents. One that `possible_agents` does not list gets its role on arrival."""

    def __init__(self, env: Any, overrides: Mapping[str, AgentRole], *, turn_based: bool) -> None:
        self.codecs: dict[str, Codec] = {}  # by behavior
        self._overrides, self._turn_based = overrides, turn_based
        self._roles: dict[Hashable, ZooRole] = {}
        self._first_agents: dict[str, Hashable] = {}  # each behavior's first agent
        self._groups: dict[tuple[str, int], int] = {}
        listed = list(getattr(env, "possible_agents", ()))
        self._split_stems = _stems_with_unequal_spaces(
            env, [a for a in listed if not self._override(a, "behavior")]
        )
        if listed:
            _check_patterns(overrides, listed)
            self._assign_listed(env, listed)

    def role(self, env: Any, agent: Hashable) -> ZooRole:
        if agent not in self._roles:
            self._roles[agent] = self._new_role(env, agent)
        return self._roles[agent]

    def _assign_listed(self, env: Any, listed: list[Hashable]) -> None:
        """Since these are all the agents, one that has no groupmate is known to need no group."""
        sizes = Counter([self.role(env, agent).group for agent in listed])
        for agent, role in self._roles.items():
            if sizes[role.group] == 1:
                self._roles[agent] = role._replace(group=0)

    def _new_role(self, env: Any, agent: Hashable) -> ZooRole:
        number, spaces = len(self._roles), _spaces(env, agent)
        behavior = self._override(agent, "behavior") or self._default_behavior(agent, spaces)
        if behavior not in self.codecs:
            self.codecs[behavior], self._first_agents[behavior] = Codec(behavior, *spaces), agent
        elif spaces != (theirs := self.codecs[behavior].spaces):
            raise ConfigError(
                f"env_settings.agents puts {self._first_agents[behavior]!r} and {agent!r} in the behavior "
                f"{behavior!r}, but one observes {theirs[0]} and acts in {theirs[1]}, while the other "
                f"observes {spaces[0]} and acts in {spaces[1]}. Give them separate behaviors, or pad "
                "their spaces."
            )
        team = self._override(agent, "team")
        if team is None:
            team = number if self._turn_based else list(self.codecs).index(behavior)
        group = 0 if self._turn_based else self._groups.setdefault((behavior, team), len(self._groups) + 1)
        return ZooRole(number, behavior, team, group)

    def _default_behavior(self, agent: Hashable, spaces: tuple[Any, Any]) -> str:
        stem = _stem(agent)
        for behavior, first in self._first_agents.items():
            related = _stem(first) == stem and not self._override(first, "behavior")
            if related and self.codecs[behavior].spaces == spaces:
                return behavior
        taken = stem in self.codecs and not self._override(self._first_agents[stem], "behavior")
        return str(agent) if taken or stem in self._split_stems else stem

    def _override(self, agent: Hashable, field: str) -> Any:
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
            listed = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
            raise ConfigError(
                f"The pattern {pattern!r} in env_settings.agents matches none of the game's agents: {listed}. "
                "Write a whole name, with * for any characters."
            )


class ZooEvent(NamedTuple):
    """An agent waits for an action or, if a flag is set, its episode is over.

    A match yields these from `start` and `advance`. Use each before asking for the next, which may overwrite it.
    """

    agent: Hashable
    observation: Any
    reward: float  # since the agent's last action
    terminated: bool
    truncated: bool
    info: Mapping[str, Any]


class ParallelMatch:
    """One copy of a `ParallelEnv`, in which all agents in play act at once."""

    def __init__(self, env: Any, starter: EpisodeStarter) -> None:
        self.env, self.starter = env, starter
        self._seen: dict[Hashable, Any] = {}  # the last observation of each agent in play
        self._pending_rewards: dict[
            Hashable, float
        ] = {}  # rewards of agents that the game did not ask to act
        self.over = False  # whether the last agent has left

    def start(self) -> Iterator[ZooEvent]:
        self._seen, self._pending_rewards = {}, {}
        observations, infos = unpacked(self.starter.reset(self.env), RESET)
        agents = self.env.agents
        if agents and as_dict(observations, "the observations").keys().isdisjoint(agents):
            raise _unknown_agents(observations, "the observations", agents)
        return self._events(observations, {}, {}, {}, infos)

    def advance(self, actions: dict[Hashable, Any]) -> Iterator[ZooEvent]:
        answer = unpacked(self.env.step(actions), STEP)
        observations, rewards, terminations, truncations, infos = answer
        agents = {*self._seen, *self.env.agents}
        for what, values in zip(_BY_AGENT, answer, strict=False):
            if as_dict(values, what) and agents.isdisjoint(values) and self.env.agents:
                self._check_keys(values, what)
        if unpaid := [agent for agent in actions if agent not in rewards and agent in observations]:
            warn_once("missing reward", f"no reward for {unpaid[0]!r}, but {shown(rewards)}. It counts as 0.")
        return self._events(observations, rewards, terminations, truncations, infos)

    def _check_keys(self, values: Mapping[Any, Any], what: str) -> None:
        """For values that name no agent in play. Flags such as `{"__all__": False}` do no harm until they are set."""
        harmless = what in _BY_AGENT[2:] and not any(values.values())
        if not harmless and values.keys().isdisjoint(getattr(self.env, "possible_agents", ())):
            raise _unknown_agents(values, what, self.env.agents)

    def _events(
        self, observations: Any, rewards: Any, terminations: Any, truncations: Any, infos: Any
    ) -> Iterator[ZooEvent]:
        flags = {
            agent: _flags(agent, terminations.get(agent, False), truncations.get(agent, False))
            for agent in (*self._seen, *self.env.agents)
        }
        # Some games leave finished agents in `agents`, and some drop an agent without a flag.
        live = dict.fromkeys(agent for agent in self.env.agents if not any(flags[agent]))
        self.over = not live
        for agent in self._seen | live:
            reward = self._pending_rewards.pop(agent, 0.0) + as_reward(
                rewards.get(agent, 0), f"the reward of {agent!r}"
            )
            if agent not in live:
                last = observations.get(agent, self._seen.pop(agent))
                terminated = flags[agent][0] or not flags[agent][1]
                info = infos.get(agent, {}) if isinstance(infos, Mapping) else {}
                yield ZooEvent(agent, last, reward, terminated, not terminated, info)
            elif agent in observations:
                self._seen[agent] = observations[agent]
                info = as_dict(infos, "the infos").get(agent, {})
                yield ZooEvent(agent, observations[agent], reward, False, False, info)
            else:
                self._pending_rewards[agent] = reward


class TurnMatch:
    """One copy of an `AECEnv`, in which one agent acts at a time."""

    def __init__(self, env: Any, starter: EpisodeStarter) -> None:
        self.env, self.starter = env, starter
        self._seen: dict[Hashable, Any] = {}  # the last observation of each agent that has had a turn

    @property
    def over(self) -> bool:
        return not self.env.agents

    def start(self) -> Iterator[ZooEvent]:
        self._seen = {}
        self.starter.reset(self.env)
        return self._until_next_turn()

    def advance(self, actions: dict[Hashable, Any]) -> Iterator[ZooEvent]:
        (action,) = actions.values()
        self.env.step(action)
        return self._until_next_turn()

    def _until_next_turn(self) -> Iterator[ZooEvent]:
        retired = set()
        while self.env.agents:
            agent = self.env.agent_selection
            observation, reward, terminated, truncated, info = self._last(agent)
            if not (terminated or truncated):
                self._seen[agent] = observation
                yield ZooEvent(agent, observation, reward, False, False, info)
                break
            if agent in retired:
                raise GameError(
                    f"{self.env} keeps giving the turn to {agent!r}, whose episode is over. "
                    "Its step method must call self._was_dead_step(action) for such an agent."
                )
            retired.add(agent)
            earlier = self._seen.pop(agent, None)
            if (last := earlier if observation is None else observation) is not None:
                yield ZooEvent(agent, last, reward, terminated, truncated, info)
            self.env.step(None)
        present = set(self.env.agents)
        for agent in [agent for agent in self._seen if agent not in present]:  # Dropped without a last turn.
            yield ZooEvent(agent, self._seen.pop(agent), 0.0, True, False, {})

    def _last(self, agent: Hashable) -> tuple[Any, float, bool, bool, Mapping[str, Any]]:
        try:
            observation, reward, terminated, truncated, info = unpacked(self.env.last(), STEP)
        except (LookupError, AttributeError, TypeError):
            game = self.env.unwrapped
            for name in ("_cumulative_rewards", "terminations", "truncations", "infos"):
                values = getattr(game, name, None)
                if not isinstance(values, Mapping) or agent not in values:
                    raise BadReturnValue(
                        f"with {shown(values)} in `{name}`. Keep a dict there with an entry for {agent!r}, "
                        "whose turn it is."
                    ) from None
            raise
        reward = as_reward(reward, f"the reward of {agent!r}")
        return observation, reward, *_flags(agent, terminated, truncated), info


def _flags(agent: Hashable, terminated: Any, truncated: Any) -> tuple[bool, bool]:
    if terminated is False and truncated is False:  # Nearly always, so no message is prepared.
        return False, False
    ended = as_flag(terminated, f"the termination of {agent!r}")
    return ended, as_flag(truncated, f"the truncation of {agent!r}")


def _unknown_agents(values: Mapping[Any, Any], what: str, agents: Any) -> BadReturnValue:
    return BadReturnValue(f"{shown(values)} as {what}. Key them by the agents: {shown(list(agents))}.")


class ZooCopies:
    """Copies of a PettingZoo game, stepped in turn. One restarts in the report in which its last agent leaves."""

    def __init__(
        self,
        name: str,
        envs: Mapping[int, Any],
        seed: int,
        roles: Mapping[str, AgentRole],
        *,
        turn_based: bool,
    ) -> None:
        """`envs` is by copy number."""
        self._name = name
        self._roles = ZooRoles(next(iter(envs.values())), roles, turn_based=turn_based)
        kind = TurnMatch if turn_based else ParallelMatch
        self._matches: dict[int, ParallelMatch | TurnMatch] = {
            copy: kind(env, EpisodeStarter(seed, copy)) for copy, env in envs.items()
        }
        self._waiting: dict[str, list[tuple[int, Hashable]]] = defaultdict(list)  # by behavior: copy, agent
        self._info_stats = InfoStats()
        self._stats: list[Stat] = []  # for the next report

    @property
    def behaviors(self) -> Mapping[str, BehaviorSpec]:
        return {behavior: codec.spec for behavior, codec in self._roles.codecs.items()}

    @property
    def render_fps(self) -> float | None:
        return getattr(self._matches[0].env, "metadata", {}).get("render_fps")

    def declared_spaces(self, behavior: str) -> tuple[Any, Any] | None:
        return codec.spaces if (codec := self._roles.codecs.get(behavior)) else None

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        for match in self._matches.values():
            match.starter.follow(parameters)

    def reset(self) -> Report:
        self._waiting.clear()
        rows: _Rows = defaultdict(list)
        for copy in self._matches:
            self._start(copy, rows)
        return self._report(rows)

    def step(self, actions: Mapping[str, Actions]) -> Report:
        chosen = self._actions_by_copy(actions)
        rows: _Rows = defaultdict(list)
        try:
            for copy, match in self._matches.items():
                self._record(copy, match.advance(chosen[copy]), rows)
                if match.over:
                    self._start(copy, rows)
        except Exception as error:
            raise failure(self._name, "step", error) from error
        return self._report(rows)

    def render(self) -> Any:
        return self._matches[0].env.render()

    def close(self) -> None:
        matches, self._matches = self._matches, {}
        close_all(self._name, (match.env for match in matches.values()))

    def _actions_by_copy(self, actions: Mapping[str, Actions]) -> dict[int, dict[Hashable, Any]]:
        """Each copy's actions, by agent."""
        chosen: dict[int, dict[Hashable, Any]] = defaultdict(dict)
        for behavior, waiting in self._waiting.items():
            decoded = self._roles.codecs[behavior].controls.to_rows(actions[behavior])
            for (copy, agent), action in zip(waiting, decoded, strict=True):
                chosen[copy][agent] = action
        self._waiting.clear()
        return chosen

    def _start(self, copy: int, rows: _Rows) -> None:
        match = self._matches[copy]
        try:
            self._record(copy, match.start(), rows)
        except Exception as error:
            raise failure(self._name, "reset", error) from error
        if match.over:
            raise GameError(f"{self._name} has no agent in play after reset. Its reset must fill `agents`.")

    def _record(self, copy: int, events: Iterator[ZooEvent], rows: _Rows) -> None:
        env, game_bits = self._matches[copy].env, copy << GAME_SHIFT
        for event in events:
            role = self._roles.role(env, event.agent)
            row = self._row(game_bits | role.number, role, event)
            rows[role.behavior].append((row, role.team, role.group and game_bits | role.group))
            if event.terminated or event.truncated:
                self._stats += self._info_stats.read(event.info, role.behavior, game_bits | role.number)
            else:
                self._waiting[role.behavior].append((copy, event.agent))

    def _row(self, agent: int, role: ZooRole, event: ZooEvent) -> Row:
        if event.terminated or event.truncated:
            return last_row(agent, event.observation, event.reward, event.terminated)
        codec = self._roles.codecs[role.behavior]
        mask = codec.find_mask(event.observation, event.info, f"the info of {event.agent!r}")
        return agent, event.observation, event.reward, DECIDING, mask

    def _report(self, rows: _Rows) -> Report:
        report: dict[str, Steps] = {}
        for behavior, entries in rows.items():
            plain, teams, groups = zip(*entries, strict=True)
            steps = report[behavior] = self._roles.codecs[behavior].steps(plain)
            steps.team[:], steps.group[:] = teams, groups
        stats, self._stats = self._stats, []
        return Report(report, stats)
