"""A search space: the values to try for some of a behavior's keys, each named by its dotted path."""

from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any, Self

import yaml
from pydantic import model_validator

from sparring.config.behavior import BehaviorSettings
from sparring.config.document import Document, Problem, from_mapping, merged
from sparring.config.fields import Number, Section, did_you_mean
from sparring.config.validation import validate
from sparring.config.yaml_file import read_yaml
from sparring.errors import ConfigError

Value = bool | int | float | str
# A sweep sets these itself, or they would make trials incomparable.
_FIXED = {"trainer_type", "max_steps", "summary_freq", "frozen", "target_reward", "plateau_steps"}


class Range(Section):
    """Any number between two, or any whole number if the key takes only those."""

    low: int | Number
    high: int | Number
    log: bool = False

    @model_validator(mode="after")
    def _check_ends(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("low must be below high, and above 0 with log")
        return self


class _WrittenRange(Range):
    low: Number
    high: Number


Space = dict[str, Range | list[Value]]


def default_space(behavior: BehaviorSettings, *, keep_network: bool) -> Space:
    """The trainer's, less the keys that this behavior lacks. Loaded weights need `keep_network`."""
    text = resources.files(__package__).joinpath("spaces.yaml").read_text(encoding="utf-8")
    written, keys = yaml.safe_load(text)[behavior.trainer_type], flat_values(behavior)
    usable = [key for key in written if key in keys and not (keep_network and key.startswith("network_"))]
    return _checked(from_mapping({key: written[key] for key in usable}), behavior)


def read_space(file: Path, behavior: BehaviorSettings) -> Space:
    """Every choice and each end of a range is tried on the behavior now, so that no slip costs a trial."""
    return _checked(read_yaml(file), behavior)


def with_values(behavior: BehaviorSettings, values: Mapping[str, Any]) -> BehaviorSettings:
    written = behavior.model_dump()
    for key, value in values.items():
        for part in reversed(key.split(".")):
            value = {part: value}
        written = merged(written, value)
    checked = validate(BehaviorSettings, written)
    if checked.section is None:
        raise ConfigError(" ".join(problem.text for problem in checked.errors))
    return checked.section


def flat_values(behavior: BehaviorSettings) -> dict[str, Any]:
    """The behavior's single values, by dotted path."""

    def leaves(section: dict[str, Any], prefix: str) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in section.items():
            found |= leaves(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        return found

    return leaves(behavior.model_dump(), "")


def _checked(document: Document, behavior: BehaviorSettings) -> Space:
    space, problems = {}, []
    for key, written in document.values.items():
        try:
            space[key] = _dimension(key, written, behavior)
        except ConfigError as error:
            problems.append(Problem((key,), str(error)))
    if not document.values:
        problems.append(Problem((), "the space has no keys. Name at least one."))
    if problems:
        raise ConfigError("\n".join(document.describe(problems)))
    return space


def _dimension(key: str, written: Any, behavior: BehaviorSettings) -> Range | list[Value]:
    def typed(value: Any) -> Any:
        """As the settings read it."""
        read = flat_values(with_values(behavior, {key: value})).get(key)
        if not isinstance(read, Value):
            raise ConfigError("only numbers, true, false and text can be searched.")
        return read

    keys = flat_values(behavior).keys() - _FIXED
    if key not in keys:
        hint = did_you_mean(key, keys) or " Write its whole path, as in hyperparameters.learning_rate."
        raise ConfigError(f"not a key of this behavior that can be searched.{hint}")
    if isinstance(written, list) and written:
        return list(dict.fromkeys(map(typed, written)))
    if not isinstance(written, dict):
        raise ConfigError("expected a list of choices, as [64, 128], or a range, as {low: 1, high: 9}.")
    ends, problems, _ = validate(_WrittenRange, written)
    if ends is None:
        raise ConfigError(" ".join(": ".join([*map(str, path), text]) for path, text in problems))
    low, high = typed(ends.low), typed(ends.high)
    if type(low) not in (int, float):
        raise ConfigError("it is not a number, so give a list of choices.")
    return Range(low=low, high=high, log=ends.log)
