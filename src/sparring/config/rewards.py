"""Everything under `reward_signals`: the keys that all signals have, and finding the class that has the rest."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, SerializeAsAny, TypeAdapter, ValidationInfo

from sparring.config.fields import Fraction, Number, PathText, Section, Unchecked, did_you_mean
from sparring.config.network import NetworkSettings
from sparring.config.registry import REWARD_SIGNALS, STORED, as_value_error

DemoPairing = Literal["auto", "next", "same"]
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
    demo_pairing: DemoPairing = "auto"
    """Which record holds the action taken after an observation: the next, the same, or auto to tell from the file."""
    demo_image_order: FloatOrder = "auto"
    """Axis order of uncompressed images, where the file does not settle it."""


class _UncheckedSignal(RewardSettings, Unchecked):
    """The stored settings of a reward signal that is not built in."""


def validate_signals(written: Any, context: Any) -> dict[str, RewardSettings]:
    """Each entry as the `Settings` of its signal's class. With no entry there is the game's reward alone."""
    written = {"extrinsic": None} if written in (None, {}) else written
    # Pydantic does not show a value's validator its key, so the name goes along with the entry.
    named = (
        {name: (name, entry) for name, entry in written.items()} if isinstance(written, Mapping) else written
    )
    return _SIGNALS.validate_python(named, context=context)


def built_in_signals() -> dict[str, type[Section]]:
    return {name: _settings_of(name) for name in REWARD_SIGNALS.built_in}


def _settings_of(signal: str) -> type[RewardSettings]:
    return REWARD_SIGNALS.settings_class(signal, "Settings", RewardSettings)


def _validate_signal(named: tuple[str, Any], info: ValidationInfo) -> RewardSettings:
    name, written = named
    if isinstance(written, RewardSettings):
        return written
    if isinstance(written, type) or (isinstance(written, str) and re.fullmatch(r"[\w.]+:[\w#]+", written)):
        written = {"module": written}  # A bare class is short for that.
    module = written.get("module") if isinstance(written, Mapping) else None
    if info.context == STORED and (module or name) not in REWARD_SIGNALS.built_in:
        return _UncheckedSignal.model_validate(written)
    with as_value_error():
        if module is None:
            section = _settings_of(_known_signal(name))
        elif name in REWARD_SIGNALS.built_in or not re.fullmatch(r"\w[\w -]*", name):
            raise ValueError("a stream with a module needs a name of its own, of letters, digits, - and _")
        else:
            written = {**written, "module": REWARD_SIGNALS.name_for(module)}
            section = _settings_of(written["module"])
    return section.model_validate(written, context=info.context)


def _known_signal(name: str) -> str:
    if name in REWARD_SIGNALS.built_in or name in REWARD_SIGNALS.names():
        return name
    if name in RewardSettings.model_fields:
        raise ValueError("unknown key. It belongs under a reward signal's name: check the indentation")
    names = REWARD_SIGNALS.names()
    listed = f" The signals are {', '.join(names)}. For your own, add module: package.module:Class"
    raise ValueError(f"unknown key.{did_you_mean(name, names) or listed}")


_SIGNALS = TypeAdapter(
    dict[str, Annotated[SerializeAsAny[RewardSettings], BeforeValidator(_validate_signal)]]
)
