"""The settings that a run's configuration.yaml records: those that really ran, and that run it again."""

import os
from collections.abc import Mapping
from contextlib import suppress

import yaml

from sparring.config.behavior import BehaviorSettings
from sparring.config.settings import RunSettings
from sparring.run.files import current
from sparring.run.start import Run


def as_run(run: Run, in_force: Mapping[str, BehaviorSettings]) -> RunSettings:
    """`in_force` has the settings of the behaviors that have appeared."""
    settings = run.settings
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
