"""One copy of a PettingZoo game, parallel or turn-based, as a stream of events."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

from sparring.envs.python.episodes import Starter
from sparring.errors import GameError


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
        observations, infos = self.starter.reset(self.env)
        return self._events(observations, {}, {}, {}, infos)

    def advance(self, actions: dict[Hashable, Any]) -> Iterator[Event]:
        observations, rewards, terminations, truncations, infos = self.env.step(actions)
        return self._events(observations, rewards, terminations, truncations, infos)

    def _events(
        self, observations: Any, rewards: Any, terminations: Any, truncations: Any, infos: Any
    ) -> Iterator[Event]:
        # Some games leave finished agents in `agents`, and some drop an agent without a flag.
        live = dict.fromkeys(a for a in self.env.agents if not (terminations.get(a) or truncations.get(a)))
        self.over = not live
        for agent in self._seen | live:
            reward = self._owed.pop(agent, 0.0) + float(rewards.get(agent, 0))
            if agent not in live:
                last = observations.get(agent, self._seen.pop(agent))
                terminated = terminations.get(agent) or not truncations.get(agent)
                yield Event(agent, last, reward, terminated, not terminated, {})
            elif agent in observations:
                self._seen[agent] = observations[agent]
                yield Event(agent, observations[agent], reward, False, False, infos.get(agent, {}))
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
            observation, reward, terminated, truncated, info = self.env.last()
            if not (terminated or truncated):
                self._seen[agent] = observation
                yield Event(agent, observation, float(reward), False, False, info)
                break
            if agent in retired:
                raise GameError(
                    f"{self.env} keeps giving the turn to {agent!r}, whose episode is over. "
                    "Its step method must call self._was_dead_step(action) for such an agent."
                )
            retired.add(agent)
            earlier = self._seen.pop(agent, None)
            if (last := earlier if observation is None else observation) is not None:
                yield Event(agent, last, float(reward), terminated, truncated, info)
            self.env.step(None)
        present = set(self.env.agents)
        for agent in [agent for agent in self._seen if agent not in present]:  # Dropped without a last turn.
            yield Event(agent, self._seen.pop(agent), 0.0, True, False, {})
