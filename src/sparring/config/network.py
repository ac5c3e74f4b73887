"""The shape of a network: everything under `network_settings`."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from sparring.config.fields import (
    Arguments,
    Count,
    EmptyIsMapping,
    PositiveCount,
    Section,
)
from sparring.config.registry import BODIES, STORED, checked_class_path, name_of
from sparring.spec import Sensor

Activation = Literal["swish", "relu", "leaky_relu", "elu", "gelu", "tanh"]
ImageEncoder = Literal["simple", "nature_cnn", "resnet", "match3", "fully_connected"]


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


class ModuleSettings(Section):
    """A class of the user's, and what to build it with."""

    module: str
    """The torch.nn.Module subclass."""
    arguments: Arguments = Field(default_factory=dict)
    """Keyword arguments for its constructor."""

    @model_validator(mode="before")
    @classmethod
    def _expand_bare_module(cls, written: Any) -> Any:
        return {"module": written} if isinstance(written, str) or callable(written) else written

    @field_validator("module", mode="before")
    @classmethod
    def _name_class(cls, written: Any) -> Any:
        if callable(written) and not isinstance(written, type):
            raise ValueError(
                f"expected a class, got an object of the type {type(written).__name__}. The policy and its "
                "critics each build their own, with the keyword arguments under `arguments`"
            )
        return name_of(written) if isinstance(written, type) else written


class EncoderSettings(ModuleSettings):
    """The user's own network for one sensor. A bare string, or in Python the class, is short for `module`."""

    module: Annotated[str, AfterValidator(checked_class_path)]
    """The torch.nn.Module subclass, as package.module:ClassName."""


def _name_body(written: str, info: ValidationInfo) -> str:
    """A stored name stands even if its package is missing, which only matters once the network is built."""
    return written if info.context == STORED and ":" not in written else BODIES.name_for(written)


class BodySettings(ModuleSettings):
    """The user's own network for all sensors. A bare string, or in Python the class, is short for `module`."""

    module: Annotated[str, AfterValidator(_name_body)]
    """The torch.nn.Module subclass, as package.module:ClassName or by the name of an installed one."""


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
    activation: Activation = "swish"
    """The nonlinearity after each hidden layer. The encoders of images and entities keep their own."""
    vis_encode_type: ImageEncoder = "simple"
    """The encoder of image sensors. Under simple, an image of less than 20 pixels a side gets a smaller one."""
    standardize_images: bool = True
    """Subtract the mean picture of the first frames from the policy's images, and scale what is left."""
    convolve_boards: bool = False
    """Give a Python game's boards and small grids a convolution, with a plane for each category."""
    memory: MemorySettings | None = None
    """Give agents a memory."""
    goal_conditioning_type: Literal["hyper", "none"] = "hyper"
    """Whether goal signals generate the last layer's weights or are plain inputs."""
    deterministic: bool = False
    """Take the most likely action instead of sampling, in training too."""
    precision: Literal["auto", "float32"] = "auto"
    """auto lets large layers learn with bfloat16 products where the hardware has them."""
    encoders: Annotated[dict[str, EncoderSettings], EmptyIsMapping] = Field(default_factory=dict)
    """The user's own encoders, by sensor name."""
    body: BodySettings | None = None
    """The user's own network from all sensors to features, in place of the encoders and the hidden layers."""
    convolutions: Annotated[list[Convolution], Field(min_length=1, max_length=64)] = FULLY_CONV
    """The encoder of feature layers."""

    @field_validator("body")
    @classmethod
    def _check_no_encoders(cls, body: BodySettings | None, info: ValidationInfo) -> BodySettings | None:
        if body is not None and info.data.get("encoders"):
            raise ValueError(
                "a body reads every sensor itself, so `encoders` would go unused. Remove one of the two"
            )
        return body

    def user_modules(self) -> list[str]:
        """The names of the user's classes that building this network imports."""
        return [each.module for each in (*self.encoders.values(), self.body) if each is not None]

    def convolves(self, sensor: Sensor) -> bool:
        """Whether the sensor is read as a board. The user's own networks get it as it is."""
        built_in = self.body is None and sensor.name not in self.encoders
        return self.convolve_boards and built_in and sensor.board is not None

    @property
    def window(self) -> int:
        """How many consecutive steps are trained together."""
        return 1 if self.memory is None else self.memory.sequence_length
