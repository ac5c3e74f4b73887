"""What every entry of `reward_signals` has, and the keys that name demonstrations."""

from typing import Literal, Self

from pydantic import model_validator

from sparring.config.fields import Fraction, NonNegative, Number, PathText, PositiveCount, Section, derive
from sparring.config.network import NetworkSettings

Pairing = Literal["auto", "next", "same"]
FloatOrder = Literal["auto", "chw", "hwc"]


class RewardSettings(Section):
    """A reward stream. The game's own, `extrinsic`, has no further keys."""

    module: str | None = None
    """Your own RewardSignal, as package.module:ClassName; null finds it by the stream's name."""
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
