"""The settings of a whole run."""

import secrets
from collections.abc import Callable
from pathlib import Path, PureWindowsPath
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, Field

from sparring.config.behavior import BehaviorSettings
from sparring.config.fields import (
    Arguments,
    Count,
    EmptyIsMapping,
    EngineCount,
    EngineInteger,
    NonNegative,
    PathText,
    Port,
    Positive,
    PositiveCount,
    Section,
    did_you_mean,
    spelled,
)
from sparring.config.games import spelled_env
from sparring.config.parameters import Parameters
from sparring.config.registry import unimportable
from sparring.config.rewards import FloatOrder
from sparring.config.starcraft import StarCraftSettings
from sparring.errors import ConfigError
from sparring.spec import BehaviorSpec


def _check_inside_results(run_id: str) -> str:
    path = PureWindowsPath(run_id)  # Knows both separators and drives, so the rule is the same everywhere.
    if path.anchor or not path.parts or any(not part.strip(". ") for part in path.parts):
        raise ValueError(
            f"{run_id!r} is not a folder inside results_dir. "
            "Give a name such as 'ball' or 'ball/seed1', and set results_dir to work elsewhere"
        )
    return run_id


def _check_ray_address(address: str) -> str:
    address = spelled(address, ("auto", "local"))
    host, _, port = address.rpartition(":")
    if address not in ("auto", "local") and not (
        host and "/" not in host and port.isdecimal() and int(port) < 2**16
    ):
        raise ValueError(
            f"expected HOST:PORT, as `ray start --head` prints it, auto or local; got {address!r}"
        )
    return address


RunId = Annotated[PathText, AfterValidator(_check_inside_results)]


class AgentRole(Section):
    """Where the PettingZoo agents that match a pattern belong."""

    behavior: str | None = None
    """The behavior that controls them; null keeps the default."""
    team: Count | None = None
    """Their team; null keeps the default."""


class EnvSettings(Section):
    """Which game to play, and how to start it."""

    env_path: Annotated[PathText, AfterValidator(spelled_env)] | None = None
    """A Unity player, godot:PATH, builtin:NAME, gym:ID, pettingzoo:ID, sc2:MAP or module:Engine; null is the Editor."""
    env_args: list[str] | None = None
    """Command-line arguments for a Unity player or a Godot game."""
    base_port: Port = 5005
    """The first player's port; each further player takes the next."""
    num_envs: PositiveCount = 1
    """Copies of the game to run."""
    num_areas: EngineCount = 1
    """Training areas in each copy."""
    timeout_wait: PositiveCount = 60
    """Seconds to wait for a message from the game."""
    seed: EngineInteger = -1
    """Seed of the trainer and the games; -1 draws one."""
    max_lifetime_restarts: EngineInteger = 10
    """Restarts that one player is allowed in the run; -1 for no limit."""
    restarts_rate_limit_n: EngineInteger = 1
    """Restarts that one player is allowed in a period; -1 for no limit."""
    restarts_rate_limit_period_s: Count = 60
    """That period, in seconds."""
    env_kwargs: Arguments = Field(default_factory=dict)
    """Keyword arguments for a gym: or pettingzoo: game, or the options of godot: or of your own engine."""
    subprocesses: bool = False
    """Spread the copies of a game written in Python over processes, at most one a core."""
    float_image_order: FloatOrder = "auto"
    """Axis order of a Unity game's uncompressed images; auto goes by its package version."""
    unity_message_mib: Annotated[PositiveCount, Field(le=2047)] = 256  # Protobuf stops at 2 GiB.
    """The largest message that a Unity game may send, in MiB."""
    agents: Annotated[dict[str, AgentRole], EmptyIsMapping] = Field(default_factory=dict)
    """Behavior and team of PettingZoo agents, by a glob pattern of their names."""
    starcraft: StarCraftSettings | None = None
    """How StarCraft II or one of its simulated mini-games is played; null means the defaults."""

    def real_seed(self) -> int:
        """The seed that was set, or a fresh one at each call if it is -1."""
        return secrets.randbelow(10_000) if self.seed == -1 else self.seed % 2**31


class EngineSettings(Section):
    """How Unity runs the game."""

    width: EngineInteger = 84
    """Width of the player's window, in pixels."""
    height: EngineInteger = 84
    """Height of the player's window, in pixels."""
    quality_level: EngineInteger = 5
    """Index into the project's quality settings."""
    time_scale: NonNegative = 20.0
    """Game seconds in one real second."""
    target_frame_rate: EngineInteger = -1
    """Frames a second to aim for; -1 for no limit."""
    capture_frame_rate: EngineInteger = 60
    """Frames in one second of game time, however long they take."""
    no_graphics: bool = False
    """Run every player without rendering."""
    no_graphics_monitor: bool = False
    """Render the first player only."""


class CheckpointSettings(Section):
    """Where a run is saved, and what it starts from."""

    run_id: RunId = "ppo"
    """The run's folder inside results_dir."""
    initialize_from: RunId | None = None
    """Another run whose weights this one starts with, at step 0."""
    load_model: bool = False
    """The old name of resume."""
    resume: bool = False
    """Continue the run from its last checkpoint."""
    auto_resume: bool = False
    """Resume the run if it exists, and otherwise start it."""
    force: bool = False
    """Start afresh although the run's folder exists."""
    train_model: bool = False
    """Has no effect: training is the default."""
    inference: bool = False
    """Act without learning."""
    results_dir: PathText = "results"
    """The folder that holds all runs."""

    @property
    def write_path(self) -> str:
        """The run's folder, under the name by which statistics plugins ask for it."""
        return str(Path(self.results_dir, self.run_id))


class TorchSettings(Section):
    """Where the networks run."""

    lenient: ClassVar[bool] = True

    device: Annotated[str, AfterValidator(lambda name: name.lower())] | None = None
    """A PyTorch device such as cpu, cuda or cuda:1; null chooses one."""
    autograd: bool = False
    """Take every gradient step through the loss as it is written, with no fused kernels."""


class ClusterSettings(Section):
    """More processes, machines and GPUs for one run."""

    workers: Annotated[Count, Field(le=1000)] = 0
    """Ray actors that each play num_envs copies of the game; 0 plays in this process."""
    ray_address: Annotated[str, AfterValidator(_check_ray_address)] | None = None
    """The Ray cluster to join, as HOST:PORT or auto; null or local starts one on this machine."""
    learners: Annotated[PositiveCount, Field(le=16)] = 1
    """Processes on this machine, one a GPU, that share each gradient step."""


class RunSettings(Section):
    """A whole configuration. `load_settings` has already merged each behavior over the defaults."""

    default_settings: BehaviorSettings | None = None
    """Settings of behaviors that are not listed, and the base of those that are."""
    behaviors: Annotated[dict[str, BehaviorSettings], EmptyIsMapping] = Field(default_factory=dict)
    """Settings by behavior name."""
    env_settings: EnvSettings = EnvSettings()
    """Which game to play, and how to start it."""
    engine_settings: EngineSettings = EngineSettings()
    """How Unity runs the game."""
    environment_parameters: Parameters = Field(default_factory=dict)
    """Numbers that the game reads, by name: each a constant, a sampler or a curriculum."""
    checkpoint_settings: CheckpointSettings = CheckpointSettings()
    """Where the run is saved, and what it starts from."""
    torch_settings: TorchSettings = TorchSettings()
    """Where the networks run."""
    cluster_settings: ClusterSettings = ClusterSettings()
    """More processes, machines and GPUs."""
    preset: Literal["default", "tuned", "auto"] = "default"
    """tuned replaces the hyperparameters; auto also chooses the algorithm, the network, memory and the discount."""
    compute_ms: Positive | None = None
    """Milliseconds of computing for each step, for every algorithm that has this hyperparameter; null leaves it."""
    max_minutes: Positive | None = None
    """Save and stop after this long. Each start or resume has the whole of it."""
    wandb_project: Annotated[str, Field(min_length=1)] | None = None
    """Also send summaries to this Weights & Biases project."""
    debug: bool = False
    """Log in detail, and show the players' output."""

    @property
    def workers(self) -> int:
        """How many Ray actors play. Watching an agent needs none."""
        return 0 if self.checkpoint_settings.inference else self.cluster_settings.workers

    @property
    def distributed(self) -> bool:
        """Whether it asks for Ray actors or further learners."""
        return self.cluster_settings.workers > 0 or self.cluster_settings.learners > 1

    def user_classes(self) -> dict[str, type]:
        """Those that a child process could not import. Send them with cloudpickle, for it to `adopt`."""
        behaviors = filter(None, [self.default_settings, *self.behaviors.values()])
        return unimportable(name for each in behaviors for name in each.classes())

    def with_each_behavior(self, changed: Callable[[BehaviorSettings], BehaviorSettings]) -> Self:
        """A copy in which the defaults and every listed behavior are `changed`."""
        defaults = self.default_settings and changed(self.default_settings)
        behaviors = {name: changed(behavior) for name, behavior in self.behaviors.items()}
        return self.model_copy(update={"default_settings": defaults, "behaviors": behaviors})

    def in_force(
        self, name: str, spec: BehaviorSpec, chosen: BehaviorSettings | None = None
    ) -> BehaviorSettings:
        """What a behavior trains with: its own settings or those `chosen` by auto, as the run's keys change them."""
        own = (chosen or self.for_behavior(name)).with_compute_ms(self.compute_ms)
        if self.preset == "tuned":
            own = own.with_hyperparameters(**own.algorithm.tuned(own, spec).values)
        return own.with_hyperparameters(**own.traits.with_workers) if self.workers else own

    def for_behavior(self, name: str) -> BehaviorSettings:
        """The settings of a behavior that the game reported, named without its team."""
        if name in self.behaviors:
            return self.behaviors[name]
        if self.default_settings is not None:
            return self.default_settings
        listed = ", ".join(map(repr, self.behaviors)) or "none"
        raise ConfigError(
            f"The game has a behavior {name!r}, but the configuration lists {listed}."
            f"{did_you_mean(name, self.behaviors)} "
            "Use the game's name under `behaviors`, or add `default_settings` to cover every behavior."
        )
