"""The game behind a wrapper: starting it, starting it again with another seed, and what outlives that."""

import logging
import os
import socket
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import ValidationError

from sparring.config.games import engine_of
from sparring.config.parameters import Sampler, read_sampler
from sparring.config.settings import EngineSettings, EnvSettings
from sparring.engines.base import Env, Launch
from sparring.engines.builtin.engine import BuiltinEngine
from sparring.engines.unity.engine import UnityEngine
from sparring.engines.unity.side_channels import SideChannel
from sparring.errors import ConfigError, GameClosed
from sparring.spec import BehaviorSpec
from sparring.steps import Actions, Aggregation, Report

_log = logging.getLogger(__name__)

_KEPT_STATS = 100_000  # Bounds the memory of a caller who never takes them.
_ARGUMENT_OF = {"env_path": "game", "base_port": "port", "timeout_wait": "timeout"}


class RecordedStat(NamedTuple):
    """One call to the game's StatsRecorder."""

    key: str
    value: float
    aggregation: Aggregation


class WrappedGame:
    """One player, the Editor, or a built-in scene."""

    def __init__(
        self,
        game: str | os.PathLike[str] | None,
        *,
        seed: int,
        port: int | None,
        no_graphics: bool,
        time_scale: float,
        timeout: int,
        env_args: Sequence[str],
        side_channels: Sequence[SideChannel],
        unity_message_mib: int,
    ) -> None:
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
            given["base_port"] = _free_port() if port is None else port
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

    @property
    def behaviors(self) -> Mapping[str, BehaviorSpec]:
        return self._running().behaviors

    def set_parameters(self, parameters: Mapping[str, float | Mapping[str, Any]]) -> None:
        samplers = {name: _sampler(name, value) for name, value in parameters.items()}
        self._parameters.update(samplers)
        self._running().set_parameters({name: self._seeded(name) for name in samplers})

    def reset(self, seed: int | None = None) -> Report:
        if seed is not None:
            self._reseed(seed)
        return self._keep_stats(self._running().reset())

    def step(self, actions: Mapping[str, Actions]) -> Report:
        return self._keep_stats(self._running().step(actions))

    def take_stats(self) -> list[RecordedStat]:
        stats = list(self._stats)
        self._stats.clear()
        return stats

    def close(self) -> None:
        env, self._env = self._env, None
        if env is not None:
            env.close()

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

    def _keep_stats(self, report: Report) -> Report:
        self._stats.extend(RecordedStat(stat.key, stat.value, stat.aggregation) for stat in report.stats)
        return report


def _sampler(name: str, value: float | Mapping[str, Any]) -> Sampler:
    try:
        return read_sampler(value if isinstance(value, Mapping) else float(value))
    except (TypeError, ValueError):
        raise ConfigError(
            f"The environment parameter {name!r} is {value!r}. "
            "Give a finite number, or a mapping with sampler_type and sampler_parameters."
        ) from None


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
