"""What a sweep is asked to do, and the settings that each trial gets from that."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml

from sparring.config.behavior import BehaviorSettings
from sparring.config.load import settings_yaml
from sparring.config.settings import CheckpointSettings, ClusterSettings, RunSettings
from sparring.config.yaml_file import Dumper
from sparring.errors import ConfigError
from sparring.tools.sweep.space import Range, Space, Value, default_space, read_space, with_values

# Ports and time-outs, unlike these, may change when a sweep is resumed.
_GAME_KEYS = "env_path", "env_args", "env_kwargs", "num_envs", "num_areas", "agents", "starcraft"


@dataclass(frozen=True)
class Plan:
    settings: RunSettings
    behavior: str | None  # that is tuned and scored; None for `default_settings` and the game's only one
    space: Space
    seeds: int  # trainings in a trial
    steps: int | None  # of each training; None for the settings' own

    @classmethod
    def of(
        cls, settings: RunSettings, behavior: str | None, space: Path | None, seeds: int, steps: int | None
    ) -> Self:
        """Fill in the behavior and the space that were left out, and refuse what cannot be swept."""
        if settings.env_settings.env_path is None:
            raise ConfigError(
                "A sweep starts the game many times, so it cannot use the Unity Editor. Give --env."
            )
        if settings.checkpoint_settings.inference:
            raise ConfigError("A sweep trains. Leave out --inference.")
        if settings.preset == "tuned":
            raise ConfigError(
                "The tuned preset would replace what a sweep tries. Remove `preset` from the config."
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
        return cls(settings, behavior, searched, seeds, steps)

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

    def for_trial(self, values: Mapping[str, Value], run_id: str, minutes: float) -> RunSettings:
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

    def config_text(self, values: Mapping[str, Value]) -> str:
        """The user's settings with these values, without the sweep's own seed and folder."""
        written = yaml.safe_load(settings_yaml(self._tuned(values)))
        start = self.settings.checkpoint_settings
        written["env_settings"]["seed"] = -1
        written["checkpoint_settings"] = start.model_dump(include={"results_dir", "initialize_from"})
        return yaml.dump(written, Dumper=Dumper, sort_keys=False, allow_unicode=True)

    def _tuned(self, values: Mapping[str, Value]) -> RunSettings:
        """The workers are the sweep's own: each runs whole trials."""
        settings = self.settings.model_copy(update={"cluster_settings": ClusterSettings()})
        if self.behavior is None:
            defaults = settings.default_settings or BehaviorSettings()
            return settings.model_copy(update={"default_settings": with_values(defaults, values)})
        tuned = {self.behavior: with_values(settings.for_behavior(self.behavior), values)}
        return settings.model_copy(update={"behaviors": settings.behaviors | tuned})
