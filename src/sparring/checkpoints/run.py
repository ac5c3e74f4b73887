"""A run: what is settled before it begins, and the record of the settings that really ran."""

import json
import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import yaml

from sparring.checkpoints.checkpoint import ImportedCheckpoint, read_checkpoint
from sparring.checkpoints.folder import TENSORFLOW_FILES, RunFolder, claim_folder, sole_use
from sparring.checkpoints.mlagents_run import TOO_OLD, preserve_their_run
from sparring.config.behavior import BehaviorSettings
from sparring.config.settings import RunSettings
from sparring.errors import CheckpointError, ConfigError
from sparring.files import current

logger = logging.getLogger(__name__)

_UNTUNED_VERSION = 1


@dataclass(frozen=True)
class Run:
    """One start of a training, in a folder that it has to itself."""

    settings: RunSettings
    seed: int
    folder: RunFolder
    source: RunFolder | None  # the run that `initialize_from` names


@contextmanager
def begin_run(settings: RunSettings) -> Iterator[Run]:
    """Claim the folder for as long as this lasts, and settle the seed."""
    with sole_use(settings.checkpoint_settings):
        folder, source = claim_folder(settings.checkpoint_settings)
        for each in filter(None, [folder, source]):
            if each.has(*TENSORFLOW_FILES) and not each.has("*/*.pt"):
                raise CheckpointError(f"{each.path} was trained with TensorFlow. {TOO_OLD}")
        preserve_their_run(folder)
        seed = _seed(settings, folder)
        logger.info("Results go to %s. The seed is %d.", folder.path, seed)
        yield Run(settings, seed, folder, source)


def _seed(settings: RunSettings, folder: RunFolder) -> int:
    """A run that drew its seed keeps it when resumed. ML-Agents does not record one."""
    if settings.env_settings.seed == -1 and not settings.checkpoint_settings.inference:
        for checkpoint in map(read_checkpoint, folder.newest_checkpoints()):
            if not isinstance(checkpoint, ImportedCheckpoint):
                return checkpoint.seed
    return settings.env_settings.real_seed()


def as_run(run: Run, in_force: Mapping[str, BehaviorSettings], *, keep_preset: bool = False) -> RunSettings:
    """The settings for configuration.yaml: those that really ran, and that run it again.

    `in_force` has the settings of the behaviors that have appeared. `keep_preset`: it may yet change them.
    """
    settings = run.settings
    in_force = {name: _without_workers(own, settings.for_behavior(name)) for name, own in in_force.items()}
    unlisted = [own for name, own in in_force.items() if name not in settings.behaviors]
    defaults = unlisted[0] if unlisted else settings.default_settings
    listed = {name: own for name, own in in_force.items() if name in settings.behaviors or own != defaults}
    # The preset is still needed for a behavior that is yet to appear. Applied twice, it changes nothing more.
    applied = in_force and settings.behaviors.keys() <= in_force.keys() and (unlisted or defaults is None)
    start = {"resume": False, "load_model": False, "force": False, "initialize_from": first_weights(run)}
    changes = {
        "default_settings": defaults,
        "behaviors": settings.behaviors | listed,
        "preset": "default" if applied and not keep_preset else settings.preset,
        "env_settings": settings.env_settings.model_copy(update={"seed": run.seed}),
        "checkpoint_settings": settings.checkpoint_settings.model_copy(update=start),
    }
    return settings.model_copy(update=changes)


def _without_workers(own: BehaviorSettings, given: BehaviorSettings) -> BehaviorSettings:
    """The file's `workers` imply some hyperparameters. Written down, they would outlast `--resume --workers 0`."""
    plain = given.hyperparameters if given.trainer_type == own.trainer_type else type(own.hyperparameters)()
    return own.with_hyperparameters(**{key: getattr(plain, key) for key in own.traits.with_workers})


def first_weights(run: Run) -> str | None:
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
    if not (path := current(folder.untuned)).exists():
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
