"""One copy of a PettingZoo game, parallel or turn-based, as a stream of events."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

from sparring.engines.checks import WrongAnswer, shown
from sparring.engines.python.answers import RESET, STEP, as_dict, as_flag, as_reward, unpacked, warn_once
from sparring.engines.python.episodes import Starter
from sparring.errors import GameError

_BY_AGENT = ("the observations", "the rewards", "the terminations", "the truncations")  # of a parallel step


class Event(NamedTuple):
    """An agent waits for an action or, if a flag is set, its episode is over."""

    agent: Hashable
    observation: Any
    reward: float  # since the agent's last action
    terminated: bool
    truncated: bool
    info: Mapping[str, Any]


class Match(Protocol):
    """Use each event before asking for the next: by then the game may have overwritten its arrays."""

    env: Any
    starter: Starter

    @property
    def over(self) -> bool:
        """Whether the last agent has left."""

    def start(self) -> Iterator[Event]:
        """Begin an episode."""

    def advance(self, actions: dict[Hashable, Any]) -> Iterator[Event]:
        """Play the actions of the agents that were waiting."""


class ParallelMatch:
    def __init__(self, env: Any, starter: Starter) -> None:
        self.env, self.starter = env, starter
        self._seen: dict[Hashable, Any] = {}  # the last observation of each agent in play
        self._owed: dict[Hashable, float] = {}  # rewards of agents that the game did not ask to act
        self.over = False

    def start(self) -> Iterator[Event]:
        self._seen, self._owed = {}, {}
        observations, infos = unpacked(self.starter.reset(self.env), RESET)
        agents = self.env.agents
        if agents and as_dict(observations, "the observations").keys().isdisjoint(agents):
            raise _strangers(observations, "the observations", agents)
        return self._events(observations, {}, {}, {}, infos)

    def advance(self, actions: dict[Hashable, Any]) -> Iterator[Event]:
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
            raise _strangers(values, what, self.env.agents)

    def _events(
        self, observations: Any, rewards: Any, terminations: Any, truncations: Any, infos: Any
    ) -> Iterator[Event]:
        flags = {
            agent: _flags(agent, terminations.get(agent, False), truncations.get(agent, False))
            for agent in (*self._seen, *self.env.agents)
        }
        # Some games leave finished agents in `agents`, and some drop an agent without a flag.
        live = dict.fromkeys(agent for agent in self.env.agents if not any(flags[agent]))
        self.over = not live
        for agent in self._seen | live:
            reward = self._owed.pop(agent, 0.0) + as_reward(rewards.get(agent, 0), f"the reward of {agent!r}")
            if agent not in live:
                last = observations.get(agent, self._seen.pop(agent))
                terminated = flags[agent][0] or not flags[agent][1]
                yield Event(agent, last, reward, terminated, not terminated, {})
            elif agent in observations:
                self._seen[agent] = observations[agent]
                info = as_dict(infos, "the infos").get(agent, {})
                yield Event(agent, observations[agent], reward, False, False, info)
            else:
                self._owed[agent] = reward


class TurnMatch:
    def __init__(self, env: Any, starter: Starter) -> None:
        self.env, self.starter = env, starter
        self._seen: dict[Hashable, Any] = {}  # the last observation of each agent that has had a turn

    @property
    def over(self) -> bool:
        return not self.env.agents

    def start(self) -> Iterator[Event]:
        self._seen = {}
        self.starter.reset(self.env)
        return self._until_next_turn()

    def advance(self, actions: dict[Hashable, Any]) -> Iterator[Event]:
        (action,) = actions.values()
        self.env.step(action)
        return self._until_next_turn()

    def _until_next_turn(self) -> Iterator[Event]:
        retired = set()
        while self.env.agents:
            agent = self.env.agent_selection
            observation, reward, terminated, truncated, info = self._last(agent)
            if not (terminated or truncated):
                self._seen[agent] = observation
                yield Event(agent, observation, reward, False, False, info)
                break
            if agent in retired:
                raise GameError(
                    f"{self.env} keeps giving the turn to {agent!r}, whose episode is over. "
                    "Its step method must call self._was_dead_step(action) for such an agent."
                )
            retired.add(agent)
            earlier = self._seen.pop(agent, None)
            if (last := earlier if observation is None else observation) is not None:
                yield Event(agent, last, reward, terminated, truncated, info)
            self.env.step(None)
        present = set(self.env.agents)
        for agent in [agent for agent in self._seen if agent not in present]:  # Dropped without a last turn.
            yield Event(agent, self._seen.pop(agent), 0.0, True, False, {})

    def _last(self, agent: Hashable) -> tuple[Any, float, bool, bool, Mapping[str, Any]]:
        try:
            observation, reward, terminated, truncated, info = unpacked(self.env.last(), STEP)
        except (LookupError, AttributeError, TypeError):
            game = self.env.unwrapped
            for name in ("_cumulative_rewards", "terminations", "truncations", "infos"):
                values = getattr(game, name, None)
                if not isinstance(values, Mapping) or agent not in values:
                    raise WrongAnswer(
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


def _strangers(values: Mapping[Any, Any], what: str, agents: Any) -> WrongAnswer:
    return WrongAnswer(f"{shown(values)} as {what}. Key them by the agents: {shown(list(agents))}.")
