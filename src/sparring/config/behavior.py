"""How one behavior is trained: everything under `behaviors.<name>` or `default_settings`."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, SerializeAsAny, ValidationInfo, field_validator, model_validator

from sparring.config.fields import (
    Arguments,
    Count,
    EmptyIsMapping,
    Fraction,
    Integer,
    NonNegative,
    Number,
    PathText,
    Positive,
    PositiveCount,
    Section,
)

Schedule = Literal["linear", "constant"]
TrainerType = Literal["ppo", "sac", "poca", "a3c"]
Pairing = Literal["auto", "next", "same"]
FloatOrder = Literal["auto", "chw", "hwc"]
ImageEncoder = Literal["simple", "nature_cnn", "resnet", "match3", "fully_connected"]


def _derive(section: Section, key: str, value: Any) -> None:
    """Give a key that was not written its value, while the frozen section is being validated."""
    if key not in section.model_fields_set:
        section.__dict__[key] = value


class OnPolicyHyperparameters(Section):
    """What PPO and POCA have in common."""

    batch_size: PositiveCount = 1024
    """Steps in one gradient step."""
    buffer_size: PositiveCount = 10240
    """Steps gathered before each update."""
    learning_rate: NonNegative = 3e-4
    """Adam's step size at the start of the run."""
    beta: NonNegative = 0.005
    """Weight of the entropy bonus."""
    epsilon: NonNegative = 0.2
    """How far the probability ratio may move from 1 before it is clipped."""
    lambd: Fraction = 0.95
    """Lambda of the advantage estimate: 0 trusts the critic, 1 the rewards."""
    num_epoch: PositiveCount = 3
    """Passes over the buffer in each update."""
    learning_rate_schedule: Schedule = "linear"
    """Whether learning_rate falls to 1e-10 at max_steps."""
    beta_schedule: Schedule = "linear"
    """Whether beta falls to 1e-5 at max_steps. By default as learning_rate_schedule."""
    epsilon_schedule: Schedule = "linear"
    """Whether epsilon moves to 0.1 at max_steps. By default as learning_rate_schedule."""
    clip_value_loss: bool = False
    """Also keep value estimates within epsilon of their old values."""

    @model_validator(mode="after")
    def _follow_learning_rate_schedule(self) -> Self:
        _derive(self, "beta_schedule", self.learning_rate_schedule)
        _derive(self, "epsilon_schedule", self.learning_rate_schedule)
        return self


class PPOHyperparameters(OnPolicyHyperparameters):
    """Proximal policy optimisation."""

    shared_critic: bool = False
    """Put the value heads on the policy's body instead of a second network."""


class POCAHyperparameters(OnPolicyHyperparameters):
    """Multi-agent posthumous credit assignment."""


class SACHyperparameters(Section):
    """Soft actor-critic."""

    batch_size: PositiveCount = 128
    """Steps in one gradient step."""
    buffer_size: PositiveCount = 50000
    """Steps that the replay buffer holds."""
    learning_rate: NonNegative = 3e-4
    """Adam's step size at the start of the run."""
    learning_rate_schedule: Schedule = "constant"
    """Whether learning_rate falls to 1e-10 at max_steps."""
    buffer_init_steps: Count = 0
    """Steps gathered before learning starts."""
    tau: Fraction = 0.005
    """Share of the value network mixed into its target after each gradient step."""
    steps_per_update: Positive = 1.0
    """Steps for each gradient step of the policy."""
    save_replay_buffer: bool = False
    """Save the replay buffer with each checkpoint, and reload it on resume."""
    init_entcoef: Positive = 1.0
    """Entropy coefficient at the start of the run."""
    reward_signal_steps_per_update: Positive = 1.0
    """Steps for each gradient step of the reward models. By default as steps_per_update."""
    n_step: Annotated[PositiveCount, Field(le=1000)] = 1
    """Rewards summed before the critic takes over."""

    @model_validator(mode="after")
    def _follow_steps_per_update(self) -> Self:
        _derive(self, "reward_signal_steps_per_update", self.steps_per_update)
        return self


class A3CHyperparameters(Section):
    """Asynchronous advantage actor-critic."""

    workers: Annotated[PositiveCount, Field(le=60)] = 2  # Windows waits on 63 pipes at most.
    """Processes that each play a game of their own and learn."""
    batch_size: PositiveCount = 40
    """Steps that a worker gathers, over all its agents, for one gradient step."""
    learning_rate: NonNegative = 7e-4
    """Adam's step size at the start of the run."""
    learning_rate_schedule: Schedule = "linear"
    """Whether learning_rate falls to 1e-10 at max_steps."""
    beta: NonNegative = 0.001
    """Weight of the entropy bonus."""
    lambd: Fraction = 0.95
    """Lambda of the advantage estimate; 1 gives plain n-step returns."""
    max_gradient_norm: Positive = 1.0
    """A longer gradient is scaled down to this."""
    max_episode_length: Count = 0
    """Decisions after which an episode is truncated and the worker's game is reset; 0 for no limit."""
    shared_critic: bool = False
    """Put the value heads on the policy's body instead of a second network."""

    @property
    def buffer_size(self) -> int:
        return self.batch_size


Hyperparameters = PPOHyperparameters | POCAHyperparameters | SACHyperparameters | A3CHyperparameters
HYPERPARAMETERS: dict[str, type[Hyperparameters]] = {
    "ppo": PPOHyperparameters,
    "poca": POCAHyperparameters,
    "sac": SACHyperparameters,
    "a3c": A3CHyperparameters,
}


class MemorySettings(Section):
    """An LSTM after the body."""

    lenient: ClassVar[bool] = True

    sequence_length: PositiveCount = 64
    """Consecutive steps that gradients flow through."""
    memory_size: PositiveCount = 128
    """Numbers carried between decisions: half hidden state, half cell state."""

    @field_validator("memory_size")
    @classmethod
    def _check_even(cls, size: int) -> int:
        if size % 2:
            raise ValueError(f"must be even, since it holds the LSTM's two states, got {size}")
        return size


class EncoderSettings(Section):
    """The user's own network for one sensor. A bare string is short for `module`."""

    module: str
    """The torch.nn.Module subclass, as package.module:ClassName."""
    arguments: Arguments = Field(default_factory=dict)
    """Keyword arguments for its constructor."""

    @model_validator(mode="before")
    @classmethod
    def _expand_bare_string(cls, written: Any) -> Any:
        return {"module": written} if isinstance(written, str) else written

    @field_validator("module")
    @classmethod
    def _check_import_path(cls, path: str) -> str:
        module, _, name = path.partition(":")
        if not all(part.isidentifier() for part in [*module.split("."), name]):
            raise ValueError(f"expected package.module:ClassName, got {path!r}")
        return path


class Convolution(Section):
    """One layer of the encoder of feature layers."""

    channels: Annotated[PositiveCount, Field(le=1024)]
    """Planes that it gives."""
    size: Annotated[PositiveCount, Field(le=31)]
    """Taps along each side of its kernel."""
    dilation: Annotated[PositiveCount, Field(le=128)] = 1
    """Pixels from one tap to the next."""

    @field_validator("size")
    @classmethod
    def _check_odd(cls, size: int) -> int:
        if not size % 2:
            raise ValueError(f"must be odd, so that the kernel has a middle, got {size}")
        return size


FULLY_CONV = [Convolution(channels=16, size=5), Convolution(channels=32, size=3)]


class NetworkSettings(Section):
    """The shape of a network."""

    lenient: ClassVar[bool] = True

    normalize: bool = False
    """Scale vector observations by their running mean and deviation."""
    hidden_units: PositiveCount = 128
    """Width of the body's layers."""
    num_layers: Count = 2
    """Layers in the body; 0 acts as 1."""
    vis_encode_type: ImageEncoder = "simple"
    """The encoder of image sensors."""
    standardize_images: bool = True
    """Subtract the mean picture of the first frames from the policy's images, and scale what is left."""
    memory: MemorySettings | None = None
    """Give agents a memory."""
    goal_conditioning_type: Literal["hyper", "none"] = "hyper"
    """Whether goal signals generate the last layer's weights or are plain inputs."""
    deterministic: bool = False
    """Take the most likely action instead of sampling, in training too."""
    encoders: Annotated[dict[str, EncoderSettings], EmptyIsMapping] = Field(default_factory=dict)
    """The user's own encoders, by sensor name."""
    convolutions: Annotated[list[Convolution], Field(min_length=1, max_length=64)] = FULLY_CONV
    """The encoder of feature layers."""

    @property
    def window(self) -> int:
        """How many consecutive steps are trained together."""
        return 1 if self.memory is None else self.memory.sequence_length


class RewardSettings(Section):
    """A reward stream. The game's own, `extrinsic`, has no further keys."""

    gamma: Fraction = 0.99
    """Discount for each step into the future."""
    strength: Number = 1.0
    """Factor on this stream's rewards."""
    network_settings: NetworkSettings = NetworkSettings()
    """The reward model's network; unused by extrinsic."""


class LearnedRewardSettings(RewardSettings):
    """A reward stream that comes from a model."""

    learning_rate: NonNegative = 3e-4
    """Adam's step size for the reward model."""
    encoding_size: PositiveCount | None = None
    """The old name of network_settings.hidden_units; used when network_settings is absent."""

    @model_validator(mode="after")
    def _follow_encoding_size(self) -> Self:
        if self.encoding_size is not None:
            _derive(self, "network_settings", NetworkSettings(hidden_units=self.encoding_size))
        return self


class CuriositySettings(LearnedRewardSettings):
    """Reward for outcomes that a forward model did not predict."""


class RNDSettings(LearnedRewardSettings):
    """Reward for unfamiliar observations, by random network distillation."""

    learning_rate: NonNegative = 1e-4
    """Adam's step size for the reward model."""


class DemoSettings(Section):
    """Which demonstrations to read, and how."""

    demo_path: PathText
    """A .demo file, or a folder of them."""
    demo_pairing: Pairing = "auto"
    """Which record holds the action taken after an observation: the next, the same, or auto to tell from the file."""
    demo_image_order: FloatOrder = "auto"
    """Axis order of uncompressed images, where the file does not settle it."""


class GAILSettings(DemoSettings, LearnedRewardSettings):
    """Reward for resembling demonstrations."""

    use_actions: bool = False
    """Show the discriminator actions as well as observations."""
    use_vail: bool = False
    """Put a variational bottleneck in the discriminator."""


class RewardSignals(Section):
    """Says which model validates each entry of `reward_signals`."""

    extrinsic: RewardSettings = RewardSettings()
    curiosity: CuriositySettings = CuriositySettings()
    rnd: RNDSettings = RNDSettings()
    gail: GAILSettings = Field(default=None)  # type: ignore[assignment]  # Read only when written.


class SelfPlaySettings(Section):
    """Training against earlier versions of the policy."""

    lenient: ClassVar[bool] = True

    save_steps: PositiveCount = 20000
    """Learner's steps between snapshots."""
    team_change: PositiveCount = 100000
    """Learner's steps before another team learns. By default 5 times save_steps."""
    swap_steps: PositiveCount = 2000
    """Opponents' steps between changes of opponent."""
    window: PositiveCount = 10
    """Snapshots kept to draw opponents from."""
    play_against_latest_model_ratio: Fraction = 0.5
    """Chance that the opponent is the current policy."""
    initial_elo: Number = 1200.0
    """Rating at the start of the run."""
    favor_hard_opponents: bool = False
    """Draw a snapshot more often the more the learner loses to it."""

    @model_validator(mode="after")
    def _follow_save_steps(self) -> Self:
        _derive(self, "team_change", 5 * self.save_steps)
        return self


class CloningSettings(DemoSettings):
    """Supervised learning from demonstrations, beside the trainer's own updates."""

    lenient: ClassVar[bool] = True

    steps: Count = 0
    """Steps over which cloning fades out; 0 keeps it on."""
    strength: NonNegative = 1.0
    """Cloning's learning rate as a multiple of the trainer's."""
    samples_per_update: Count = 0
    """Most demonstrated steps in one pass; 0 uses all."""
    num_epoch: PositiveCount | None = None
    """Passes in each update; null means 3."""
    batch_size: PositiveCount | None = None
    """Steps in one gradient step; null means the trainer's."""


class BehaviorSettings(Section):
    """Everything about training one behavior."""

    trainer_type: TrainerType = "ppo"
    """The learning algorithm."""
    hyperparameters: Hyperparameters = Field(default=None, validate_default=True)
    """The algorithm's settings; the keys depend on trainer_type."""
    checkpoint_interval: PositiveCount = 500000
    """Steps between checkpoints."""
    network_settings: NetworkSettings = NetworkSettings()
    """The shape of the policy and the critic."""
    reward_signals: dict[str, SerializeAsAny[RewardSettings]] = Field(default=None, validate_default=True)
    """Reward streams by name: extrinsic (the default), curiosity, rnd, gail."""
    init_path: PathText | None = None
    """A checkpoint to take the first weights from."""
    frozen: bool = False
    """Act with the loaded weights and never learn, while other behaviors do."""
    keep_checkpoints: Integer = 5
    """Numbered checkpoints kept; 0 or less keeps all."""
    even_checkpoints: bool = False
    """Set checkpoint_interval to max_steps / keep_checkpoints."""
    max_steps: PositiveCount = 500000
    """Steps after which learning stops."""
    time_horizon: PositiveCount = 64
    """Steps after which an agent's trajectory is cut and its value estimated."""
    summary_freq: PositiveCount = 50000
    """Steps between summaries."""
    threaded: bool = False
    """Learn while the game keeps stepping."""
    self_play: SelfPlaySettings | None = None
    """Train against earlier versions of the policy."""
    behavioral_cloning: CloningSettings | None = None
    """Also imitate demonstrations directly."""

    @property
    def saves_replay(self) -> bool:
        return (
            isinstance(self.hyperparameters, SACHyperparameters) and self.hyperparameters.save_replay_buffer
        )

    @field_validator("hyperparameters", mode="before")
    @classmethod
    def _validate_for_trainer(cls, written: Any, info: ValidationInfo) -> Hyperparameters:
        if "trainer_type" not in info.data:  # Already an error, and the keys cannot be judged without it.
            return PPOHyperparameters()
        return HYPERPARAMETERS[info.data["trainer_type"]].model_validate(written)

    @field_validator("reward_signals", mode="before")
    @classmethod
    def _validate_by_name(cls, written: Mapping[str, Any] | None) -> dict[str, RewardSettings]:
        signals = RewardSignals.model_validate(written)
        return {name: getattr(signals, name) for name in written or ["extrinsic"]}

    @field_validator("even_checkpoints")
    @classmethod
    def _check_divisor(cls, even: bool, info: ValidationInfo) -> bool:
        if even and info.data.get("keep_checkpoints", 1) < 1:
            raise ValueError("needs a keep_checkpoints of 1 or more to divide max_steps by")
        return even

    @model_validator(mode="after")
    def _space_checkpoints_evenly(self) -> Self:
        if self.even_checkpoints:
            self.__dict__["checkpoint_interval"] = max(1, self.max_steps // self.keep_checkpoints)
        return self
