"""One Godot game as an `Env`. `N` counts its controllers, all of which report in every exchange."""

import logging
import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from sparring.engines.base import Env, Launch, restart_limit
from sparring.engines.godot.connection import Connection, GameLost, Message
from sparring.engines.godot.programs import game_arguments, game_command
from sparring.engines.godot.spaces import GodotPolicy, read_policies
from sparring.errors import GameClosed, GameError
from sparring.processes import ChildProgram
from sparring.spec import BehaviorSpec
from sparring.steps import DECIDING, TERMINATED, TRUNCATED, Actions, Array, Report, Stat, Steps

logger = logging.getLogger(__name__)

_LAST_OBSERVATION, _TRUNCATED = (
    "terminal_observation",
    "TimeLimit.truncated",
)  # keys of `info`, in some plugins
_RESTART_SEEDS = 1_000_003  # apart, so that a restarted game repeats no other copy


class GodotEnv(Env):
    """Starts the game at once, without waiting. The first `reset` completes the handshake."""

    def __init__(self, path: str, launch: Launch) -> None:
        """With no `path`, it waits for the editor's game."""
        self._launch, self._options = launch, launch.options
        self._command = game_command(path, launch) if path else None
        self._policies: list[GodotPolicy] = []
        self._restarts: list[float] = []
        self._rendering = False  # It is slow, so it is switched on only once the game has shown a camera.
        self._greeted = self._sent = False
        self._teams = self._ages = np.zeros(0, np.int64)  # [N]
        self._start()

    @property
    def behaviors(self) -> Mapping[str, BehaviorSpec]:
        return {policy.name: policy.spec for policy in self._policies}

    def set_parameters(self, parameters: Mapping[str, Any]) -> None:
        if parameters:
            raise GameError(
                f"The plugin cannot pass the environment parameter {min(parameters)!r} to a Godot game. Remove it, "
                "and give the game an argument such as --env-args --level=2."
            )

    def reset(self) -> Report:
        try:
            return self._reset()
        except GameLost as lost:
            return self._restart(lost)

    def send(self, actions: Mapping[str, Actions]) -> None:
        by_agent: dict[int, Any] = {}
        for policy in self._policies:
            by_agent.update(zip(policy.agents, policy.write(actions[policy.name]), strict=True))
        self._connection.send({"type": "action", "action": [by_agent[agent] for agent in sorted(by_agent)]})
        self._sent = True

    def step(self, actions: Mapping[str, Actions]) -> Report:
        if not self._sent:
            self.send(actions)
        try:
            message = self._receive_step()
        except GameLost as lost:
            return self._restart(lost)
        return self._report(message)

    def close(self) -> None:
        self._connection.close()

    def _start(self) -> None:
        launch, port = self._launch, 0 if self._command else self._options.editor_port
        self._connection = Connection(port, launch.env_settings.timeout_wait, self._options.message_mib)
        self._greeted = self._sent = False
        if self._command is None:
            logger.info("Listening on port %d. Press Play in the Godot editor.", port)
            return
        seed = (launch.seed + _RESTART_SEEDS * len(self._restarts)) % 2**31
        program, *arguments = self._command
        arguments += game_arguments(launch, self._connection.port, seed, rendering=self._rendering)
        try:
            self._connection.program = ChildProgram(program, arguments, show_output=launch.debug)
        except BaseException:
            self.close()
            raise

    def _greet(self) -> None:
        policies = read_policies(self._connection.greet(), self._options.action_order)
        if self._policies and {each.name: each.spec for each in policies} != self.behaviors:
            raise GameError("The game came back with other spaces. Resume the run to carry its weights over.")
        has_camera = any(sensor.dtype == "uint8" for each in policies for sensor in each.spec.sensors)
        if has_camera and self._command and not (self._rendering or self._launch.engine_settings.no_graphics):
            logger.info("The game has a camera, so it is started again with a window.")
            self.close()
            self._rendering = True
            self._start()
            self._greet()
            return
        self._policies, self._greeted = policies, True
        self._teams = np.zeros(sum(len(each.agents) for each in policies), np.int64)
        for team, policy in enumerate(policies):
            self._teams[policy.agents] = team
        if self._options.teams:
            self._teams = np.resize(self._options.teams, len(self._teams))

    def _reset(self) -> Report:
        """The step after a reset has stale rewards and endings, and an old action's motion. So it is played idly."""
        if not self._greeted:
            self._greet()
        if self._sent:
            self._receive_step()
        self._connection.send({"type": "reset"})
        self._connection.receive("reset")
        self.send({each.name: _idle(each) for each in self._policies})
        count = len(self._teams)
        first = self._receive_step() | {"reward": [0] * count, "done": [False] * count}
        self._ages = np.full(count, -1)
        return replace(self._report(first), under_way=True)

    def _receive_step(self) -> Message:
        self._sent = False
        return self._connection.receive("step")

    def _restart(self, lost: GameLost) -> Report:
        """Replace a game that has failed in play, or raise if that is not possible or allowed."""
        while True:
            tail, played = self._connection.output_tail(), len(self._ages) > 0
            self._connection.close(politely=False)
            if self._command is None and lost.hung_up and played:
                raise GameClosed("The game in the Godot editor has stopped, so the run ends.")
            if self._command is None or not played:
                display = " Without a screen, start the trainer with xvfb-run." * self._rendering
                raise GameError(f"{lost}{display}{tail}")
            if limit := restart_limit(self._launch.env_settings, self._restarts, time.monotonic()):
                raise GameError(f"{lost} It is not restarted: {limit}{tail}")
            logger.warning("%s Restarting it.%s", lost, tail)
            self._restarts.append(time.monotonic())
            self._ages = self._ages[:0]
            self._start()
            try:
                report = self._reset()
            except GameLost as again:
                lost = again
            else:
                report.restarted = (0,)
                return report

    def _report(self, message: Message) -> Report:
        """Beside `done`, the observation is already the next episode's. So it stands in both rows."""
        count = len(self._teams)
        observations, infos = (
            _listed(message, "obs", count),
            _listed({"info": [{}] * count} | message, "info", count),
        )
        infos = [each if isinstance(each, dict) else {} for each in infos]
        reward, done = _numbers(message, "reward", count), _numbers(message, "done", count) > 0
        self._ages += 1
        ending = np.where(done, TERMINATED, (self._ages >= self._options.longest_episode) * TRUNCATED)
        self._ages[ending != DECIDING] = 0
        report = Report({})
        for policy in self._policies:
            ended = [agent for agent in policy.agents if ending[agent]]
            last = [_last_observation(observations[agent], infos[agent]) for agent in ended]
            agents, kinds = (
                np.array(ended + policy.agents),
                np.zeros(len(ended) + len(policy.agents), np.int8),
            )
            kinds[: len(ended)] = [
                TRUNCATED if infos[agent].get(_TRUNCATED) else ending[agent] for agent in ended
            ]
            sensors = policy.read(last + [observations[agent] for agent in policy.agents])
            # An ending takes the reward, and the next episode's first decision has none.
            rewards = np.where((kinds == DECIDING) & (ending[agents] != DECIDING), 0, reward[agents])
            steps = report.steps[policy.name] = Steps.solo(agents, sensors, rewards, kinds)
            steps.team = self._teams[agents]
            report.stats += [stat for agent in ended for stat in _stats(infos[agent], policy.name, agent)]
        return report


def _idle(policy: GodotPolicy) -> Actions:
    count, spec = len(policy.agents), policy.spec
    return Actions(
        np.zeros((count, spec.continuous), np.float32), np.zeros((count, len(spec.branches)), np.int64)
    )


def _listed(message: Message, key: str, count: int) -> list[Any]:
    if not isinstance(values := message.get(key), list) or len(values) != count:
        raise GameError(
            f"The game sent {values!r:.100} as {key!r}, for {count} controllers. Do not add or free a controller "
            "during training: hide it instead."
        )
    return values


def _numbers(message: Message, key: str, count: int) -> Array:
    values = _listed(message, key, count)
    try:
        return np.array(values, np.float64).reshape(count)
    except (ValueError, TypeError, OverflowError):
        raise GameError(
            f"The game sent {values!r:.100} as {key!r}. Return one value from get_{key}()."
        ) from None


def _last_observation(observation: Any, info: dict[str, Any]) -> Any:
    return last if isinstance(last := info.get(_LAST_OBSERVATION), dict) else observation


def _stats(info: dict[str, Any], behavior: str, agent: int) -> Iterator[Stat]:
    for key, value in info.items():
        if isinstance(value, int | float) and key != _TRUNCATED and abs(value) < math.inf:
            yield Stat(f"Info/{key}", float(value), behavior=behavior, agent=agent)
