"""What a sweep is asked to do: its search space, and the settings that each trial gets."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml
from pydantic import model_validator

from sparring.config.behavior import BehaviorSettings
from sparring.config.document import Document, Problem, from_mapping, merged
from sparring.config.fields import Number, Section, did_you_mean
from sparring.config.games import engine_of
from sparring.config.load import settings_yaml
from sparring.config.settings import CheckpointSettings, ClusterSettings, RunSettings
from sparring.config.validation import validate
from sparring.config.yaml_file import Dumper, read_yaml
from sparring.engines.base import Engine
from sparring.errors import ConfigError

SettingValue = bool | int | float | str
# A sweep sets these itself, or they would make trials incomparable.
_FIXED = {"trainer_type", "max_steps", "summary_freq", "frozen", "target_reward", "plateau_steps"}

# Ports and time-outs, unlike these, may change when a sweep is resumed.
_GAME_KEYS = "env_path", "env_args", "env_kwargs", "num_envs", "num_areas", "agents", "starcraft"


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


Space = dict[str, Range | list[SettingValue]]  # the values to try for a behavior's keys, by dotted path


def default_space(behavior: BehaviorSettings, *, keep_network: bool) -> Space:
    """The algorithm's space, less the keys that this behavior lacks. Loaded weights need `keep_network`."""
    # Only these can be absent. Any other unknown key is a slip in the algorithm, and is reported.
    optional, keys = ("reward_signals.", "network_settings."), flat_values(behavior)
    usable = {
        key: values
        for key, values in behavior.algorithm.sweep_space.items()
        if (key in keys or not key.startswith(optional)) and not (keep_network and key.startswith("network_"))
    }
    if not usable:
        raise ConfigError(
            f"The algorithm {behavior.trainer_type} does not say what to search. Give --space a YAML file with "
            "lines such as `reward_signals.extrinsic.gamma: [0.9, 0.99]`, or give its class a sweep_space."
        )
    try:
        return _checked(from_mapping(usable), behavior)
    except ConfigError as error:
        raise ConfigError(f"The sweep_space of {behavior.trainer_type} cannot be used:\n{error}") from None


def read_space(file: Path, behavior: BehaviorSettings) -> Space:
    """Read a space. Every choice and each end of a range is validated here, so that no slip costs a trial."""
    return _checked(read_yaml(file), behavior)


def with_values(behavior: BehaviorSettings, values: Mapping[str, Any]) -> BehaviorSettings:
    """Return the settings with these values, by dotted path. Raises `ConfigError` if they are not valid."""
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


def _dimension(key: str, written: Any, behavior: BehaviorSettings) -> Range | list[SettingValue]:
    def typed(value: Any) -> Any:
        """The value as the settings read it."""
        read = flat_values(with_values(behavior, {key: value})).get(key)
        if not isinstance(read, SettingValue):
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


@dataclass(frozen=True)
class SweepPlan:
    """The settings, the space and the size of a sweep's trials."""

    settings: RunSettings
    engine: Engine
    behavior: str | None  # that is tuned and scored; None for `default_settings` and the game's only one
    space: Space
    seeds: int  # trainings in a trial
    steps: int | None  # of each training; None for the settings' own

    @classmethod
    def of(
        cls, settings: RunSettings, behavior: str | None, space: Path | None, seeds: int, steps: int | None
    ) -> Self:
        """Fill in the behavior and the space that were left out, and refuse what cannot be swept."""
        if (engine := engine_of(settings.env_settings.env_path)).started_by_hand:
            raise ConfigError(
                "A sweep starts the game many times, so it cannot use one that you start yourself, as in the "
                "Unity Editor. Give --env."
            )
        if settings.checkpoint_settings.inference:
            raise ConfigError("A sweep trains. Leave out --inference.")
        if settings.preset != "default":
            raise ConfigError(
                f"The {settings.preset} preset would replace what a sweep tries. Remove `preset` from the config."
            )
        learning = [name for name, each in settings.behaviors.items() if not each.frozen]
        if behavior is None and len(learning) > 1:
            raise ConfigError(f"A sweep tunes one behavior. Give --behavior one of {learning}.")
        if behavior not in (None, *settings.behaviors) and settings.default_settings is None:
            raise ConfigError(f"--behavior is {behavior!r}, but the config lists {list(settings.behaviors)}.")
        behavior = behavior or next(iter(learning), None)
        tuned = settings.default_settings if behavior is None else settings.for_behavior(behavior)
        if tuned is None or tuned.frozen:
            raise ConfigError("There is nothing to tune. Name a behavior that is not frozen with --behavior.")
        loads = bool(tuned.init_path or settings.checkpoint_settings.initialize_from)
        searched = default_space(tuned, keep_network=loads) if space is None else read_space(space, tuned)
        return cls(settings, engine, behavior, searched, seeds, steps)

    def describe(self) -> dict[str, Any]:
        """All that must be equal for two trials to be comparable."""
        game = self.settings.model_dump(mode="json", include={"env_settings", "engine_settings"})
        game["env_settings"] = {key: game["env_settings"][key] for key in _GAME_KEYS}
        # As a file has them: a key that a later release adds is then absent while it has its default.
        written = yaml.safe_load(settings_yaml(self.settings))
        learning = {key: written[key] for key in ("default_settings", "behaviors", "environment_parameters")}
        space = {
            key: each.model_dump() if isinstance(each, Range) else each for key, each in self.space.items()
        }
        options = {
            "--behavior": self.behavior,
            "--seeds": self.seeds,
            "--steps": self.steps,
            "--space": space,
        }
        start = self.settings.checkpoint_settings.model_dump(include={"initialize_from"})
        return game | learning | options | start

    def for_trial(self, values: Mapping[str, SettingValue], run_id: str, minutes: float) -> RunSettings:
        """The settings for one training of a trial, which may take `minutes`."""
        settings, sweep = self._tuned(values), self.settings.checkpoint_settings
        if self.steps is not None:
            shorter = {"max_steps": self.steps}
            settings = settings.with_each_behavior(lambda own: own.model_copy(update=shorter))
        start = CheckpointSettings(
            results_dir=sweep.results_dir,
            run_id=f"{sweep.run_id}/{run_id}",
            initialize_from=sweep.initialize_from,
            force=True,  # A training that was cut short is begun again.
        )
        return settings.model_copy(update={"checkpoint_settings": start, "max_minutes": minutes})

    def config_text(self, values: Mapping[str, SettingValue]) -> str:
        """The user's settings with these values, without the sweep's own seed and folder."""
        written = yaml.safe_load(settings_yaml(self._tuned(values)))
        start = self.settings.checkpoint_settings
        written["env_settings"]["seed"] = -1
        written["checkpoint_settings"] = start.model_dump(include={"results_dir", "initialize_from"})
        return yaml.dump(written, Dumper=Dumper, sort_keys=False, allow_unicode=True)

    def _tuned(self, values: Mapping[str, SettingValue]) -> RunSettings:
        """The settings with these values, and without workers: the sweep's own run whole trials."""
        settings = self.settings.model_copy(update={"cluster_settings": ClusterSettings()})
        if self.behavior is None:
            defaults = settings.default_settings or BehaviorSettings()
            return settings.model_copy(update={"default_settings": with_values(defaults, values)})
        tuned = {self.behavior: with_values(settings.for_behavior(self.behavior), values)}
        return settings.model_copy(update={"behaviors": settings.behaviors | tuned})
