"""The settings that a run's configuration.yaml records: those that really ran, and that run it again."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import yaml

from sparring.checkpoints.folder import RunFolder
from sparring.config.behavior import BehaviorSettings
from sparring.config.hyperparameters import OnPolicyHyperparameters
from sparring.config.settings import RunSettings
from sparring.errors import ConfigError
from sparring.files import current
from sparring.training.start import Run

_UNTUNED_VERSION = 1


def as_run(run: Run, in_force: Mapping[str, BehaviorSettings]) -> RunSettings:
    """`in_force` has the settings of the behaviors that have appeared."""
    settings = run.settings
    in_force = {name: _without_workers(own, settings.for_behavior(name)) for name, own in in_force.items()}
    unlisted = [own for name, own in in_force.items() if name not in settings.behaviors]
    defaults = unlisted[0] if unlisted else settings.default_settings
    listed = {name: own for name, own in in_force.items() if name in settings.behaviors or own != defaults}
    # The preset is still needed for a behavior that is yet to appear. Applied twice, it changes nothing more.
    applied = in_force and settings.behaviors.keys() <= in_force.keys() and (unlisted or defaults is None)
    start = {"resume": False, "load_model": False, "force": False, "initialize_from": _first_weights(run)}
    changes = {
        "default_settings": defaults,
        "behaviors": settings.behaviors | listed,
        "preset": "default" if applied else settings.preset,
        "env_settings": settings.env_settings.model_copy(update={"seed": run.seed}),
        "checkpoint_settings": settings.checkpoint_settings.model_copy(update=start),
    }
    return settings.model_copy(update=changes)


def _without_workers(own: BehaviorSettings, given: BehaviorSettings) -> BehaviorSettings:
    """The file's `workers` imply `vtrace`. Written down, it would stay on after `--resume --workers 0`."""
    if not isinstance(given.hyperparameters, OnPolicyHyperparameters):
        return own
    return own.with_hyperparameters(vtrace=given.hyperparameters.vtrace)


def _first_weights(run: Run) -> str | None:
    """The run that this one was initialized from, also if that was before a resume."""
    asked = run.settings.checkpoint_settings
    if asked.resume:
        with suppress(OSError, yaml.YAMLError, LookupError, TypeError):  # There is none, or it is damaged.
            earlier = yaml.safe_load(current(run.folder.configuration).read_bytes())
            source = earlier["checkpoint_settings"]["initialize_from"]
            return source if isinstance(source, str) else None
    if run.source is not None and asked.initialize_from == asked.run_id:  # --force has moved it aside.
        return os.path.relpath(run.source.path, asked.results_dir)
    return asked.initialize_from


def untuned_path(folder: RunFolder) -> Path:
    return folder.logs / "untuned.json"


def untuned_record(settings: RunSettings, in_force: Mapping[str, BehaviorSettings]) -> bytes | None:
    """Each replaced hyperparameter's given and tuned value, by behavior, for `--resume --preset default`."""
    changes: dict[str, dict[str, object]] = {}
    for name, own in in_force.items() if settings.preset == "tuned" else ():
        given = settings.for_behavior(name).hyperparameters.model_dump(mode="json")
        for key, value in own.hyperparameters.model_dump(mode="json").items():
            if value != given[key]:
                changes.setdefault(name, {})[key] = given[key], value
    return (
        json.dumps({"version": _UNTUNED_VERSION, "behaviors": changes}, indent=4).encode()
        if changes
        else None
    )


def untuned(settings: RunSettings, folder: RunFolder) -> RunSettings:
    """The run's saved `settings` with the given values back, except where they have been changed since."""
    if not (path := current(untuned_path(folder))).exists():
        return settings
    behaviors, defaults = dict(settings.behaviors), settings.default_settings
    try:
        for name, changes in json.loads(path.read_bytes())["behaviors"].items():
            if (own := settings.behaviors.get(name, settings.default_settings)) is None:
                continue
            now = own.hyperparameters.model_dump(mode="json")
            back = {key: given for key, (given, tuned) in changes.items() if now.get(key) == tuned}
            own = own.model_copy(update={"hyperparameters": own.hyperparameters.model_validate(now | back)})
            if name in behaviors:
                behaviors[name] = own
            else:
                defaults = own
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise ConfigError(f"Cannot read {path}, so the preset cannot be undone. Pass a config.") from error
    return settings.model_copy(update={"behaviors": behaviors, "default_settings": defaults})
