"""How one behavior is trained: everything under `behaviors.<name>` or `default_settings`."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, SerializeAsAny, ValidationInfo, field_validator, model_validator

from sparring.config.fields import (
    Count,
    Fraction,
    Integer,
    NonNegative,
    Number,
    PathText,
    PositiveCount,
    Section,
    derive,
)
from sparring.config.hyperparameters import (
    HYPERPARAMETERS,
    Hyperparameters,
    PPOHyperparameters,
    SACHyperparameters,
)
from sparring.config.network import (
    NetworkSettings,
)

TrainerType = Literal["ppo", "sac", "poca", "a3c"]
Pairing = Literal["auto", "next", "same"]
FloatOrder = Literal["auto", "chw", "hwc"]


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
            derive(self, "network_settings", NetworkSettings(hidden_units=self.encoding_size))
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
        derive(self, "team_change", 5 * self.save_steps)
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
    target_reward: Number | None = None
    """Stop learning once the best model's mean reward, in the last lesson, has reached this."""
    plateau_steps: PositiveCount | None = None
    """Stop learning after this many steps without a better model."""
    judged_episodes: PositiveCount = 100
    """The fewest episodes on which a model is judged to be the best."""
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

    def with_hyperparameters(self, **values: Any) -> Self:
        return self.model_copy(update={"hyperparameters": self.hyperparameters.model_copy(update=values)})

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
