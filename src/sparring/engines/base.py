"""What the trainer needs of a game (`Env`), and of a kind of game (`Engine`)."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, runtime_checkable

import numpy as np

from sparring.config.fields import Section
from sparring.config.parameters import Sampler
from sparring.config.registry import ENGINES
from sparring.config.settings import EngineSettings, EnvSettings
from sparring.errors import ConfigError
from sparring.spec import BehaviorSpec
from sparring.steps import Actions, Array, Report

Baseline = Callable[[list[Array], Array], Actions]  # from the deciding rows' observations and masks


@runtime_checkable
class Env(Protocol):
    """A running game, or a pool of games, whose agents report at their own pace and restart by themselves.

    A subclass sets `behaviors` and defines `reset` and `step`. It may also have:

    - `state_dict()` and `load_state_dict(state)`, over plain data and arrays. A resumed run then goes on in
      mid-episode: loading stands in for the first `reset`, so the next call is `step`.
    - `send(actions)`, which starts the next `step` and does not wait for it. That step is given the same actions.
      The trainer then learns while the game plays, and copies of the game play at the same time.
    - `render()`, which returns a [height, width, 3] uint8 picture, and `render_fps`, for `sparring watch`.
    """

    if TYPE_CHECKING:  # At run time, a property would keep subclasses from assigning the attribute.

        @property
        def behaviors(self) -> Mapping[str, BehaviorSpec]:
            """The behaviors met so far, by name. One may first appear in any report."""

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        """Set environment parameters. They take effect with the next `reset` or `step`."""
        return  # A type checker takes an empty method of a protocol for one that must be defined.

    def reset(self) -> Report:
        """Start new episodes for all agents. Those under way get no ending."""

    def step(self, actions: Mapping[str, Actions]) -> Report:
        """Answer the last report and wait for the next. Behaviors with no deciding agent are left out."""

    def close(self) -> None:
        """Release processes and ports. Safe to call twice, and after an error."""
        return


def can_save(env: Env) -> bool:
    """Whether `state_dict` and `load_state_dict` work. A wrapper always has both, so its `saveable` decides."""
    return getattr(env, "saveable", hasattr(env, "state_dict") and hasattr(env, "load_state_dict"))


def restart_limit(env: EnvSettings, earlier: Sequence[float], now: float) -> str | None:
    """The limit that forbids another restart of a game, given the times of its `earlier` ones."""
    remedy = "Mend the game, or raise the limit; -1 lifts it."
    if 0 <= env.max_lifetime_restarts <= len(earlier):
        return f"--max-lifetime-restarts is {env.max_lifetime_restarts}. {remedy}"
    period = env.restarts_rate_limit_period_s
    if 0 <= env.restarts_rate_limit_n <= sum(now - then < period for then in earlier):
        return f"--restarts-rate-limit-n allows {env.restarts_rate_limit_n} in {period} s. {remedy}"
    return None


def is_remote(env: Env) -> bool:
    """Whether the game can take a step in a process of its own while this one works, by `send` before `step`."""
    return getattr(env, "remote", hasattr(env, "send"))


def declared_spaces(env: Env, behavior: str) -> tuple[Any, Any] | None:
    """A Gymnasium or PettingZoo game's own observation and action space. Other games have none."""
    return getattr(env, "declared_spaces", lambda _: None)(behavior)


class Forwarding:
    """The base of an `Env` that wraps another. It passes every call on."""

    def __init__(self, env: Env) -> None:
        self._env = env

    @property
    def behaviors(self) -> Mapping[str, BehaviorSpec]:
        return self._env.behaviors

    @property
    def saveable(self) -> bool:
        return can_save(self._env)

    @property
    def remote(self) -> bool:
        return is_remote(self._env)

    @property
    def render(self) -> Callable[[], Array] | None:
        return getattr(self._env, "render", None)

    @property
    def render_fps(self) -> float | None:
        return getattr(self._env, "render_fps", None)

    def declared_spaces(self, behavior: str) -> tuple[Any, Any] | None:
        return declared_spaces(self._env, behavior)

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        self._call("set_parameters", parameters)

    def reset(self) -> Report:
        return self._env.reset()

    def send(self, actions: Mapping[str, Actions]) -> None:
        self._call("send", actions)

    def step(self, actions: Mapping[str, Actions]) -> Report:
        return self._env.step(actions)

    def state_dict(self) -> dict[str, Any]:
        return self._call("state_dict")

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._call("load_state_dict", state)

    def close(self) -> None:
        self._env.close()

    def _call(self, method: str, *arguments: Any) -> Any:
        return getattr(self._env, method)(*arguments)


@dataclass(frozen=True)
class Advice:
    """What to do about a fault, in an engine's own terms. The defaults are true of any game.

    The first three are parts of a sentence. The others are whole sentences.
    """

    reward_code: str = "the game's reward code"
    observation_code: str = "the game's observation code"
    action_code: str = "the game's action code"

    end_episodes: str = "Give the game a time limit, and end an episode when the agent succeeds or fails."
    restart_episodes: str = "Check that a new episode undoes what ended the last, and that it has time."
    pay_in_time: str = "If it is meant for the episode before, give it before that one ends."
    decide_less_often: str = "Or hold each action for several steps."
    not_finite: str = "Look for a division by zero where the game works out observations and rewards."
    read_afresh: str = "Read the observations from the game at every decision, not once at the start."
    unused_inputs: str = "Otherwise check that the game fills them."
    blank_camera: str = "Check that the game renders, and that the camera faces what matters."
    masks: str = "Check that the mask is not the wrong way round, and leave some actions allowed."
    apply_actions: str = "Check that the game applies each action, and strongly enough to show."
    teams: str = "Put the sides on different teams."
    groups: str = "Put the agents that play together in a group."
    speed_up: str = "Or play more copies with --num-envs."
    watch: str = "To see this game, run `sparring eval MODEL` and look at its own window."
    report_restarts: str = "If it is a restart, end the episode there."


@dataclass(frozen=True)
class Launch:
    """What `Engine.open` starts a game with."""

    seed: int
    options: Any  # `env_kwargs` as an instance of the engine's `Settings`
    env_settings: EnvSettings  # the section of that name: num_envs, base_port, timeout_wait, env_args...
    engine_settings: EngineSettings  # likewise: time_scale, no_graphics...
    log_folder: Path | None = None  # for the game's own logs; it may not exist yet
    debug: bool = False  # whether to show the game's output


class Engine:
    """A kind of game: how to open one, what it can do, and the words in which to advise on it.

    An instance is the game of one run. `--env PREFIX:NAME` and `--env module:Class:NAME` make it as
    `Class(NAME)`, so its constructor must need nothing more. It is pickled for workers, so it holds no
    connection or process: the `Env` does.
    """

    Settings: ClassVar[type[Section] | None] = Section
    """Its own options, which users write under `env_settings.env_kwargs`. None leaves them unchecked."""
    reads: ClassVar[frozenset[str]] = frozenset({"env_kwargs", "subprocesses"})
    """The keys that it uses among env_args, env_kwargs, subprocesses, agents and starcraft. The rest are refused."""
    title: ClassVar[str] = "a game of another engine"
    """What messages call one of its games."""
    advice: Advice = Advice()
    has_time_scale: ClassVar[bool] = False
    """Whether it follows `engine_settings.time_scale`."""

    render_options: ClassVar[Mapping[str, Any] | None] = MappingProxyType({})
    """What `watch` adds to `env_kwargs` so that the `Env` can `render`. With None, it does not open the game."""
    baselines: ClassVar[tuple[str, ...]] = ()
    """The names that `baseline` takes. Every game has `random`, unless it is among them."""

    name: str = ""

    def __init__(self, name: str = "") -> None:
        self.name = name

    @classmethod
    def for_name(cls, name: str) -> "Engine":
        """The game that `--env` names."""
        return cls(name) if name else cls()

    @property
    def env_path(self) -> str | None:
        """The value of `--env` that names this game."""
        kind = ENGINES.name_for(type(self))
        return kind if ":" in kind and not self.name else f"{kind}:{self.name}"

    @property
    def started_by_hand(self) -> bool:
        """Whether a person starts the game, as in an editor. It is then one copy, and is opened only once."""
        return False

    def open(self, launch: Launch) -> Env:
        """Start one copy of the game. With `num_envs`, each copy gets a seed, a port and a log folder of its own."""
        raise ConfigError(f"{type(self).__name__} opens no game. Define open(self, launch) to return an Env.")

    def default_config(self) -> dict[str, Any] | None:
        """The settings that lie under a run's config file, shaped like one. None stands for ML-Agents' defaults."""
        return None

    def auto_config(self, defaults: dict[str, Any], written: Mapping[str, Any]) -> dict[str, Any]:
        """The `defaults` as they should be when the auto preset starts afresh, under a `written` partial config."""
        return defaults

    @property
    def has_tailored_config(self) -> bool:
        """Whether `default_config` was made for this very game, which shows in its naming the behaviors."""
        return "behaviors" in (self.default_config() or {})

    def memory_bytes(self, settings: EnvSettings) -> int:
        """The least memory that the copies which `settings` ask for take."""
        return 0

    def baseline(self, which: str, behavior: str, spec: BehaviorSpec, rng: np.random.Generator) -> Baseline:
        """A player that does not learn, for `sparring eval baseline:WHICH`."""
        raise ConfigError(f"{self.env_path} has no baseline {which!r}. Name a model instead.")

    def with_side_channels(self, channels: Sequence[Any]) -> "Engine":
        """This game, exchanging messages with the user's `channels`."""
        if channels:
            raise ConfigError(
                f"side_channels are for Unity games, and {self.env_path} is {self.title}. Leave them out."
            )
        return self


class BundledEngine(Engine):
    """An engine that comes with Sparring. Its `open` starts all `num_envs` copies, and its reports are not checked."""

    Settings = None
    reads: ClassVar[frozenset[str]] = frozenset()
    render_options: ClassVar[Mapping[str, Any] | None] = MappingProxyType({"render_mode": "rgb_array"})
