"""A Unity game with any number of agents as a PettingZoo environment."""

from collections.abc import Mapping
from typing import Any

from gymnasium import Space
from pettingzoo import ParallelEnv

from sparring.engines.wrappers.episode import EpisodeAgent, action_space, observation_space
from sparring.engines.wrappers.gym import UnityWrapper
from sparring.steps import DECIDING, TERMINATED, TRUNCATED

_Infos = dict[str, dict[str, Any]]


class UnityParallelEnv(UnityWrapper, ParallelEnv):  # type: ignore[misc]
    """An episode lasts until each agent has ended once. The arguments are those of `UnityGymEnv`.

    Agents are named `<behavior>_team<team>_<number>`. Unity does not announce them, so `possible_agents`
    holds those met so far. An agent whose `info["deciding"]` is false repeats its last observation, and
    its action is ignored.
    """

    render_mode = None

    def observation_space(self, agent: str) -> Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Space[Any]:
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], _Infos]:
        """Start afresh. `seed` relaunches a player and cannot reach the Editor. `options` is unused."""
        return self._present(self._start_episode(seed))

    def step(
        self, actions: Mapping[str, Any]
    ) -> tuple[dict[str, Any], dict[str, float], dict[str, bool], dict[str, bool], _Infos]:
        """Answer the deciding agents, and play on until one decides again or the last has ended."""
        agents = self._step_episode(actions)
        observations, infos = self._present(agents)
        rewards = {agent.name: agent.reward for agent in agents}
        terminations = {agent.name: agent.ending == TERMINATED for agent in agents}
        truncations = {agent.name: agent.ending == TRUNCATED for agent in agents}
        return observations, rewards, terminations, truncations, infos

    def _declare_spaces(self) -> None:
        self.metadata = {"name": "unity", "render_modes": []}
        self.possible_agents: list[str] = []
        self.observation_spaces: dict[str, Space[Any]] = {}
        self.action_spaces: dict[str, Space[Any]] = {}
        self.reset()

    def _present(self, agents: list[EpisodeAgent]) -> tuple[dict[str, Any], _Infos]:
        """Bring the lists of agents up to date, and return the observations and infos."""
        self.agents = [agent.name for agent in agents if agent.ending == DECIDING]
        for agent in agents:
            if agent.name not in self.action_spaces:
                self.possible_agents.append(agent.name)
                self.observation_spaces[agent.name] = observation_space(agent.spec)
                self.action_spaces[agent.name] = action_space(agent.spec)
        observations = {agent.name: agent.observation() for agent in agents}
        return observations, {agent.name: _info(agent) for agent in agents}


def _info(agent: EpisodeAgent) -> dict[str, Any]:
    return {
        "deciding": agent.deciding,
        "behavior": agent.behavior,
        "team": int(agent.steps.team[agent.row]),
        "group": int(agent.steps.group[agent.row]),
        "group_reward": agent.group_reward,
        **agent.mask_info(),
    }
