"""Godot as an engine: an exported game, a project's folder, or the editor's Play."""

import os
from typing import Annotated, Any

from pydantic import Field

from sparring.config.fields import Section
from sparring.engines.base import Advice, Engine, Env, Launch

_ADVICE = Advice(
    reward_code="the controller's reward and get_reward()",
    observation_code="get_obs()",
    action_code="set_action()",
    end_episodes="Set the controller's done when it succeeds or fails, and when n_steps passes reset_after.",
    restart_episodes="Check that the game obeys needs_reset, calls the controller's reset(), and undoes what set done.",
    report_restarts="The stock controller restarts after reset_after ticks without setting done. Set done = true "
    "wherever needs_reset is set, as in your controller's _physics_process.",
    pay_in_time="If it is meant for the episode before, add it before setting done.",
    decide_less_often="Or raise Action Repeat on the Sync node.",
    not_finite="Look in get_obs() and the reward for a division by zero, or a freed node. Godot sends NaN as null.",
    read_afresh="Read the values in get_obs() there and then, not once in _ready().",
    unused_inputs="Otherwise check a raycast sensor's Collision Mask and Ray Length.",
    blank_camera="Leave out --no-graphics, and check the camera sensor's SubViewport and Cull Mask.",
    masks="The plugin has no action masks.",
    apply_actions="Check that set_action() stores each action by its name, and that the player uses it when the "
    'controller\'s heuristic is not "human".',
    teams="Give the sides different Policy Names, or list each controller's team in env_kwargs.teams.",
    groups="The plugin has no groups.",
    speed_up="Or run more games with --num-envs, or put more copies of the level into the scene.",
    watch="To see a Godot game, run `sparring eval MODEL --env GAME --time-scale 1`.",
)


class GodotSettings(Section):
    """What a Godot game takes under `env_kwargs`."""

    godot: str | None = None
    """The engine that runs a project's folder; null looks at the variable GODOT, and then on PATH."""
    editor_port: Annotated[int, Field(ge=1, le=65535)] = 11008
    """Where the editor's game looks for the trainer. Other games are given a free port."""
    teams: list[Annotated[int, Field(ge=0, lt=2**31)]] = Field(default_factory=list)
    """Each controller's team, in the scene's order, repeated as needed. By default each policy is a team."""
    action_order: list[str] = Field(default_factory=list)
    """The actions' names in the order of get_action_space(), for a plugin that sends them sorted."""
    longest_episode: Annotated[int, Field(ge=1)] = 2000
    """Decisions after which an episode counts as cut off, if the game has not ended it."""
    message_mib: Annotated[int, Field(ge=1, le=4095)] = 256
    """The largest message that the game may send, in MiB."""


class GodotEngine(Engine):
    """The name is the path of an exported game or of a project. With no name, the game is the editor's."""

    Settings = GodotSettings
    title = "a Godot game"
    reads = frozenset({"env_args", "env_kwargs", "subprocesses"})
    advice = _ADVICE
    has_time_scale = True
    render_options = None

    def __init__(self, name: str = "") -> None:
        super().__init__(name)
        # A worker may have another working folder.
        self._path = name.strip() and os.path.abspath(os.path.expanduser(name.strip()))  # noqa: PTH100, PTH111

    @property
    def started_by_hand(self) -> bool:
        return not self._path

    def default_config(self) -> dict[str, Any]:
        hyperparameters = {"batch_size": 256, "buffer_size": 2048}
        own = {"max_steps": 200_000, "summary_freq": 10_000, "hyperparameters": hyperparameters}
        return {"default_settings": own | {"network_settings": {"normalize": True}}}

    def open(self, launch: Launch) -> Env:
        from sparring.engines.godot.env import GodotEnv

        return GodotEnv(self._path, launch)
