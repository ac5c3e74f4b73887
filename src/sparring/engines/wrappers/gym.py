"""A Unity game with one agent as a Gymnasium environment."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium

from sparring.engines.unity.side_channels import SideChannel
from sparring.engines.wrappers.episode import Episode, EpisodeAgent, action_space, observation_space
from sparring.engines.wrappers.game import RecordedStat, WrappedGame
from sparring.errors import GameError
from sparring.steps import TERMINATED, TRUNCATED, Array


class UnityGymEnv(gymnasium.Env[Any, Any]):
    """One step is one decision of the game's only agent. Waits for its first decision, to learn the spaces.

    Args:
        game: A built player's path, `builtin:NAME`, or None to wait for Play in the Editor.
        seed: The seed that the game starts with.
        port: A player's port; None takes a free one.
        no_graphics: Run the player without rendering.
        time_scale: Game seconds in one real second.
        timeout: Seconds to wait for any one message from the game.
        env_args: Command-line arguments for the player.
        side_channels: Channels of your own.
        unity_message_mib: The largest message that the game may send, in MiB.
    """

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
            self._episode = Episode(self._game)
            self._agent = _only(self._episode.live)
        except BaseException:
            self.close()
            raise
        self.observation_space = observation_space(self._agent.spec)
        self.action_space = action_space(self._agent.spec)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start an episode. `seed` relaunches a player and cannot reach the Editor. `options` is unused."""
        super().reset(seed=seed)
        self._episode = Episode(self._game, seed)
        self._agent = _only([*self._episode.live, *self._other_behavior()])
        return self._agent.observation(), self._agent.mask_info()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        agent = _only(self._episode.step({self._agent.name: action}))
        terminated, truncated = agent.ending == TERMINATED, agent.ending == TRUNCATED
        return agent.observation(), agent.reward, terminated, truncated, agent.mask_info()

    def action_masks(self) -> Array:
        """[sum of branch sizes] bool, true where a choice is allowed now."""
        return self._agent.allowed

    def set_parameters(self, parameters: Mapping[str, float | Mapping[str, Any]]) -> None:
        """Set environment parameters. The game gets them with the next `reset` or `step`."""
        self._game.set_parameters(parameters)

    def take_stats(self) -> list[RecordedStat]:
        """What the game's StatsRecorder has sent since the last call."""
        return self._game.take_stats()

    def close(self) -> None:
        self._game.close()

    def _other_behavior(self) -> list[EpisodeAgent]:
        """The earlier agent, if the new episode's is of another behavior and so may not fit the spaces."""
        return [self._agent] if self._episode.live[0].behavior != self._agent.behavior else []


def _only(agents: list[EpisodeAgent]) -> EpisodeAgent:
    if len(agents) > 1:
        behaviors = ", ".join(sorted({repr(agent.behavior) for agent in agents}))
        raise GameError(
            f"UnityGymEnv plays one agent, but the game has {len(agents)} (of {behaviors}). "
            "Use sparring.UnityParallelEnv, or leave one agent in the scene."
        )
    return agents[0]
