"""A Unity game with any number of agents as a PettingZoo environment."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from gymnasium import Space
from pettingzoo import ParallelEnv

from sparring.engines.unity.side_channels import SideChannel
from sparring.engines.wrappers.episode import Episode, EpisodeAgent, action_space, observation_space
from sparring.engines.wrappers.game import RecordedStat, WrappedGame
from sparring.steps import DECIDING, TERMINATED, TRUNCATED

_Infos = dict[str, dict[str, Any]]


class UnityParallelEnv(ParallelEnv):  # type: ignore[misc]
    """An episode is one life of each agent. The arguments are those of `UnityGymEnv`.

    Agents are named `<behavior>_team<team>_<number>`. Unity does not announce them, so `possible_agents`
    holds those met so far. An agent whose `info["deciding"]` is false repeats its last observation, and
    its action is ignored.
    """

    render_mode = None

    def __init__(
        self,
        game: str | os.PathLike[str] | None = None,
        *,
        seed: int = 0,
        port: int | None = None,
        no_graphics: bool = False,
        time_scale: float = 20.0,
        timeout: int = 60,
        env_args: Sequence[str] = (),
        side_channels: Sequence[SideChannel] = (),
        unity_message_mib: int = 256,
    ) -> None:
        self.metadata = {"name": "unity", "render_modes": []}
        self.possible_agents: list[str] = []
        self.observation_spaces: dict[str, Space[Any]] = {}
        self.action_spaces: dict[str, Space[Any]] = {}
        self._game = WrappedGame(
            game,
            seed=seed,
            port=port,
            no_graphics=no_graphics,
            time_scale=time_scale,
            timeout=timeout,
            env_args=env_args,
            side_channels=side_channels,
            unity_message_mib=unity_message_mib,
        )
        try:
            self.reset()
        except BaseException:
            self.close()
            raise

    def observation_space(self, agent: str) -> Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Space[Any]:
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], _Infos]:
        """Start afresh. `seed` relaunches a player and cannot reach the Editor. `options` is unused."""
        self._episode = Episode(self._game, seed)
        return self._present(self._episode.live)

    def step(
        self, actions: Mapping[str, Any]
    ) -> tuple[dict[str, Any], dict[str, float], dict[str, bool], dict[str, bool], _Infos]:
        """Answer the deciding agents, and play on until one decides again or the last has ended."""
        agents = self._episode.step(actions)
        observations, infos = self._present(agents)
        rewards = {agent.name: agent.reward for agent in agents}
        terminations = {agent.name: agent.ending == TERMINATED for agent in agents}
        truncations = {agent.name: agent.ending == TRUNCATED for agent in agents}
        return observations, rewards, terminations, truncations, infos

    def set_parameters(self, parameters: Mapping[str, float | Mapping[str, Any]]) -> None:
        """Set environment parameters. The game gets them with the next `reset` or `step`."""
        self._game.set_parameters(parameters)

    def take_stats(self) -> list[RecordedStat]:
        """What the game's StatsRecorder has sent since the last call."""
        return self._game.take_stats()

    def close(self) -> None:
        self._game.close()

    def _present(self, agents: list[EpisodeAgent]) -> tuple[dict[str, Any], _Infos]:
        """Bring the lists of agents up to date, and return the observations and infos."""
        self.agents = [agent.name for agent in agents if agent.ending == DECIDING]
        for agent in agents:
            if agent.name not in self.action_spaces:
                self.possible_agents.append(agent.name)
                self.observation_spaces[agent.name] = observation_space(agent.spec)
                self.action_spaces[agent.name] = action_space(agent.spec)
        return {agent.name: agent.observation() for agent in agents}, {
            agent.name: _info(agent) for agent in agents
        }


def _info(agent: EpisodeAgent) -> dict[str, Any]:
    return {
        "deciding": agent.deciding,
        "behavior": agent.behavior,
        "team": int(agent.steps.team[agent.row]),
        "group": int(agent.steps.group[agent.row]),
        "group_reward": agent.group_reward,
        **agent.mask_info(),
    }
