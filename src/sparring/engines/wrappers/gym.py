"""A Unity game with one agent as a Gymnasium environment, and the base that it shares with PettingZoo's."""

import logging
import os
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium
from pydantic import ValidationError

from sparring.config.games import engine_of
from sparring.config.parameters import Sampler, read_sampler
from sparring.config.settings import EngineSettings, EnvSettings
from sparring.engines.base import Env, Launch
from sparring.engines.builtin.engine import BuiltinEngine
from sparring.engines.unity.engine import UnityEngine
from sparring.engines.unity.side_channels import SideChannel
from sparring.engines.wrappers.episode import Episode, EpisodeAgent, action_space, observation_space
from sparring.errors import ConfigError, GameClosed, GameError
from sparring.processes import free_ports
from sparring.steps import TERMINATED, TRUNCATED, Aggregation, Array, Stat

_log = logging.getLogger(__name__)

_KEPT_STATS = 100_000  # Bounds the memory of a caller who never takes them.
_ARGUMENT_OF = {"env_path": "game", "base_port": "port", "timeout_wait": "timeout"}


class RecordedStat(NamedTuple):
    """One call to the game's StatsRecorder."""

    key: str
    value: float
    aggregation: Aggregation


class UnityWrapper:
    """What `UnityGymEnv` and `UnityParallelEnv` share: the game, its parameters and its statistics."""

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
        """Start the game, and wait for its first decision, to learn the spaces.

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
        path = None if game is None else os.fspath(game)
        engine = engine_of(path)
        if not isinstance(engine, UnityEngine | BuiltinEngine):
            raise ConfigError(
                f"{path} is {engine.title}, which this wrapper cannot play. Give a Unity player's path, a "
                "built-in scene such as builtin:3DBall, or None for the Editor."
            )
        is_player = "env_args" in engine.reads and not engine.started_by_hand
        if not is_player and (port is not None or env_args):
            raise ConfigError(
                f"`port` and `env_args` are for a built player, not {path or 'the Editor (port 5004)'}. "
                "Leave them out."
            )
        self._engine = engine.with_side_channels(side_channels)
        given: dict[str, Any] = {"env_path": path, "env_args": env_args, "timeout_wait": timeout}
        if is_player:
            given["base_port"] = free_ports(1)[0] if port is None else port
        try:
            self._settings = EnvSettings(**given, unity_message_mib=unity_message_mib)
            self._engine_settings = EngineSettings(no_graphics=no_graphics, time_scale=time_scale)
        except ValidationError as error:
            problem = error.errors()[0]
            name = _ARGUMENT_OF.get(str(problem["loc"][0]), problem["loc"][0])
            raise ConfigError(f"`{name}` cannot be {problem['input']!r}. {problem['msg']}.") from None
        self._seed = seed
        self._parameters: dict[str, Sampler] = {}
        self._stats: deque[RecordedStat] = deque(maxlen=_KEPT_STATS)
        self._warned_of_seed = False
        self._env: Env | None = self._open()
        try:
            self._declare_spaces()
        except BaseException:
            self.close()
            raise

    def set_parameters(self, parameters: Mapping[str, float | Mapping[str, Any]]) -> None:
        """Set environment parameters. The game gets them with the next `reset` or `step`."""
        samplers = {name: _sampler(name, value) for name, value in parameters.items()}
        self._parameters.update(samplers)
        self._running().set_parameters({name: self._seeded(name) for name in samplers})

    def take_stats(self) -> list[RecordedStat]:
        """What the game's StatsRecorder has sent since the last call."""
        stats = list(self._stats)
        self._stats.clear()
        return stats

    def close(self) -> None:
        env, self._env = self._env, None
        if env is not None:
            env.close()

    def _declare_spaces(self) -> None:
        """Start the first episode, and set the spaces from its agents."""
        raise NotImplementedError

    def _start_episode(self, seed: int | None) -> list[EpisodeAgent]:
        if seed is not None:
            self._reseed(seed)
        self._episode = Episode(self._running(), self._keep_stats)
        return self._episode.live

    def _step_episode(self, actions: Mapping[str, Any]) -> list[EpisodeAgent]:
        self._running()
        return self._episode.step(actions)

    def _reseed(self, seed: int) -> None:
        """Unity takes a seed only in the handshake, so the game has to be started anew."""
        if not self._engine.started_by_hand:
            self._running()
            self.close()
            self._seed = seed
            self._env = self._open()
            self._env.set_parameters({name: self._seeded(name) for name in self._parameters})
        elif not self._warned_of_seed:
            self._warned_of_seed = True
            _log.warning("reset(seed=...) cannot reseed the Unity Editor. Give the seed to the constructor.")

    def _open(self) -> Env:
        seed = int(self._seed) % 2**31  # Unity's has 32 bits, with a sign.
        return self._engine.open(Launch(seed, None, self._settings, self._engine_settings))

    def _running(self) -> Env:
        if self._env is None:
            raise GameClosed("This environment has been closed. Create a new one.")
        return self._env

    def _seeded(self, name: str) -> Sampler:
        sampler = self._parameters[name]
        derived = (int(self._seed) + list(self._parameters).index(name)) % 2**31
        return sampler.model_copy(update={"seed": derived}) if sampler.seed == -1 else sampler

    def _keep_stats(self, stats: list[Stat]) -> None:
        self._stats.extend(RecordedStat(stat.key, stat.value, stat.aggregation) for stat in stats)


class UnityGymEnv(UnityWrapper, gymnasium.Env[Any, Any]):
    """One step is one decision of the game's only agent."""

    _agent: EpisodeAgent

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start an episode. `seed` relaunches a player and cannot reach the Editor. `options` is unused."""
        super().reset(seed=seed)
        agents = self._start_episode(seed)
        if agents[0].behavior != self._agent.behavior:  # It may not fit the spaces.
            agents.append(self._agent)
        self._agent = _only(agents)
        return self._agent.observation(), self._agent.mask_info()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        agent = _only(self._step_episode({self._agent.name: action}))
        terminated, truncated = agent.ending == TERMINATED, agent.ending == TRUNCATED
        return agent.observation(), agent.reward, terminated, truncated, agent.mask_info()

    def action_masks(self) -> Array:
        """[sum of branch sizes] bool, true where a choice is allowed now."""
        return self._agent.allowed

    def _declare_spaces(self) -> None:
        self._agent = _only(self._start_episode(None))
        self.observation_space = observation_space(self._agent.spec)
        self.action_space = action_space(self._agent.spec)


def _only(agents: list[EpisodeAgent]) -> EpisodeAgent:
    if len(agents) > 1:
        behaviors = ", ".join(sorted({repr(agent.behavior) for agent in agents}))
        raise GameError(
            f"UnityGymEnv plays one agent, but the game has {len(agents)} (of {behaviors}). "
            "Use sparring.UnityParallelEnv, or leave one agent in the scene."
        )
    return agents[0]


def _sampler(name: str, value: float | Mapping[str, Any]) -> Sampler:
    try:
        return read_sampler(value if isinstance(value, Mapping) else float(value))
    except (TypeError, ValueError):
        raise ConfigError(
            f"The environment parameter {name!r} is {value!r}. "
            "Give a finite number, or a mapping with sampler_type and sampler_parameters."
        ) from None
