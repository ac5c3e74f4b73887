"""What every entry of `reward_signals` has, and the keys that name demonstrations."""

from typing import Literal

from sparring.config.fields import Fraction, Number, PathText, Section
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


class DemoSettings(Section):
    """Which demonstrations to read, and how."""

    demo_path: PathText
    """A .demo file, or a folder of them."""
    demo_pairing: Pairing = "auto"
    """Which record holds the action taken after an observation: the next, the same, or auto to tell from the file."""
    demo_image_order: FloatOrder = "auto"
    """Axis order of uncompressed images, where the file does not settle it."""
