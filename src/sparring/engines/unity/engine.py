"""Unity as an engine: the Editor, or a built player."""

import os
from collections.abc import Sequence
from typing import Any

from sparring import ram
from sparring.config.settings import EnvSettings
from sparring.engines.base import Advice, BundledEngine, Env, Launch
from sparring.engines.unity.side_channels import SideChannel, UserChannels
from sparring.errors import ConfigError

_ADVICE = Advice(
    reward_code="the calls to AddReward",
    observation_code="CollectObservations",
    action_code="OnActionReceived",
    end_episodes="Set Max Step on the Agent, and call EndEpisode when it succeeds or fails.",
    restart_episodes="Check that OnEpisodeBegin undoes whatever calls EndEpisode, and that Max Step is many "
    "Decision Periods.",
    pay_in_time="If it is meant for the episode before, call AddReward before EndEpisode, not after.",
    decide_less_often="Or raise Decision Period in the Decision Requester.",
    not_finite="Look in CollectObservations and AddReward for a division by zero, or a destroyed object.",
    read_afresh="Call AddObservation in CollectObservations with values read there and then, not cached at "
    "the start.",
    unused_inputs="Otherwise check Space Size in Behavior Parameters, and a ray sensor's Detectable Tags.",
    blank_camera="Leave out --no-graphics and do not use a Server Build; on a machine with no screen, use "
    "xvfb-run. Then check the Camera Sensor's Camera and its Culling Mask.",
    masks="In WriteDiscreteActionMask, SetActionEnabled(branch, action, false) forbids an action. Leave some on.",
    apply_actions="Check that OnActionReceived reads the right one of ContinuousActions and DiscreteActions and "
    "applies it, that the force is not tiny, and that the Rigidbody is not kinematic.",
    teams="Give the sides different Team Ids in Behavior Parameters.",
    groups="Register the agents with a SimpleMultiAgentGroup.",
    speed_up="Or speed the game up with --time-scale, --num-envs or more training areas.",
    watch="To see a Unity game, run `sparring eval MODEL --time-scale 1 --capture-frame-rate 0` and press Play.",
)


class UnityEngine(BundledEngine):
    """The name is a player's path, which needs no prefix. With no name, the game is the Editor."""

    title = "a Unity game"
    reads = frozenset({"env_args"})
    advice = _ADVICE
    has_time_scale = True
    render_options = None

    def __init__(self, name: str = "", side_channels: Sequence[SideChannel] = ()) -> None:
        super().__init__(name)
        # A worker may have another working folder.
        self._path = name and os.path.abspath(os.path.expanduser(name.strip()))  # noqa: PTH100, PTH111
        self._side_channels = side_channels

    def __getstate__(self) -> dict[str, Any]:
        if self._side_channels:
            raise ConfigError(
                "side_channels live in this process, so they cannot reach a game that a worker plays. "
                "Train without workers and a3c, or leave side_channels out."
            )
        return self.__dict__

    @property
    def env_path(self) -> str | None:
        return self.name or None

    @property
    def started_by_hand(self) -> bool:
        return not self.name

    def open(self, launch: Launch) -> Env:
        from sparring.engines.unity.env import UnityEnv

        return UnityEnv(
            launch.env_settings.model_copy(update={"env_path": self._path or None}),
            launch.engine_settings,
            seed=launch.seed,
            log_folder=launch.log_folder,
            debug=launch.debug,
            side_channels=self._side_channels,
        )

    def memory_bytes(self, settings: EnvSettings) -> int:
        return 0 if self.started_by_hand else ram.GAME_PROCESS * settings.num_envs

    def with_side_channels(self, channels: Sequence[Any]) -> "UnityEngine":
        UserChannels(channels)  # It refuses what is no channel, before a run has begun.
        return UnityEngine(self.name, tuple(channels))
