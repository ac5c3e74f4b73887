"""Where a run's settings come from when the user names no config, or asks for several seeds."""

import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from sparring.checkpoints.folder import RunFolder
from sparring.config.behavior import BehaviorSettings
from sparring.config.document import merged
from sparring.config.load import load_settings
from sparring.config.network import NetworkSettings
from sparring.config.settings import RunSettings
from sparring.errors import ConfigError
from sparring.files import newest

logger = logging.getLogger(__name__)

ConfigSource = Path | Mapping[str, Any] | None


def with_tuned_preset(defaults: Mapping[str, Any] | None) -> dict[str, Any]:
    """What stands for a missing config: the game's defaults, or ML-Agents', under the tuned preset."""
    return {**(defaults or {"default_settings": {}}), "preset": "tuned"}


def run_settings(
    config: ConfigSource, defaults: Mapping[str, Any] | None, overrides: Mapping[str, Any]
) -> RunSettings:
    """Load `config`. Without one, use a resumed run's own, or `defaults` fitted to the weights that it loads."""
    settings = load_settings(with_tuned_preset(defaults) if config is None else config, overrides)
    if config is not None:
        return settings
    asked = settings.checkpoint_settings
    folder = RunFolder(Path(asked.write_path))
    if asked.initialize_from is not None:
        return _with_saved_networks(settings, RunFolder(Path(asked.results_dir, asked.initialize_from)))
    if not (asked.resume and folder.holds_a_run()):
        return settings
    if not (saved := newest(folder.configuration)).exists():  # ML-Agents writes it only at exit.
        return _with_saved_networks(settings, folder)
    logger.info("No config was given, so the run goes on with %s.", saved)
    # How and where that start was made says nothing about this one: it may only have watched, or been moved.
    start = asked.model_dump() | {"load_model": False, "train_model": False}
    settings = load_settings(saved, merged(dict(overrides), {"checkpoint_settings": start}))
    if "preset" in overrides and settings.preset == "default":  # The file holds the tuned values.
        from sparring.checkpoints.run import untuned

        settings = untuned(settings, folder)
    return _with_unlisted(settings, folder)


def settings_by_seed(
    config: ConfigSource, defaults: Mapping[str, Any] | None, overrides: Mapping[str, Any], count: int
) -> Iterator[RunSettings]:
    """`run_settings` for `count` seeds in a row, each in the folder `seed<N>` of the run id.

    The first is the seed that was set, or else 1. A resume also starts the seeds that have not begun.
    """
    asked = load_settings(with_tuned_preset(defaults) if config is None else config, overrides)
    start, first = asked.checkpoint_settings, asked.env_settings.seed
    if start.inference:
        raise ConfigError(
            f"--inference watches one run. Leave out --seeds, and pass --run-id {start.run_id}/seed1."
        )
    saved = RunFolder(Path(start.write_path)).seeds() if start.resume or start.auto_resume else {}
    if start.resume and not saved:
        raise ConfigError(
            f"{start.write_path} holds no seeds to resume. Check --run-id, or leave out --resume."
        )
    first = min(saved, default=1) if first == -1 else first
    how = {"resume": False, "load_model": False, "auto_resume": True} if saved else {}
    for seed in range(first, first + count):
        logger.info("Run %d of %d has the seed %d.", seed - first + 1, count, seed)
        own = {
            "env_settings": {"seed": seed},
            "checkpoint_settings": {"run_id": f"{start.run_id}/seed{seed}", **how},
        }
        # A seed that begins on a resume has to train as the others did, and not with the game's defaults.
        source = (
            newest(saved[min(saved)].configuration)
            if config is None and saved and seed not in saved
            else config
        )
        yield run_settings(source, defaults, merged(dict(overrides), own))


def _with_unlisted(settings: RunSettings, folder: RunFolder) -> RunSettings:
    """Add the behaviors that some releases of ML-Agents train, and yet leave out of the saved config."""
    listed = {folder.newest_checkpoint(name) for name in settings.behaviors}
    if settings.default_settings is not None or not (paths := set(folder.newest_checkpoints()) - listed):
        return settings
    from sparring.checkpoints.checkpoint import ImportedCheckpoint, read_checkpoint

    found = (each for each in map(read_checkpoint, sorted(paths)) if isinstance(each, ImportedCheckpoint))
    unlisted = {each.behavior: BehaviorSettings() for each in found}
    return settings.model_copy(update={"behaviors": unlisted | settings.behaviors})


def _with_saved_networks(settings: RunSettings, source: RunFolder) -> RunSettings:
    """Shape the networks like those of the `source` run."""
    from sparring.checkpoints.checkpoint import read_checkpoint  # Only here is PyTorch needed.

    paths = source.newest_checkpoints()
    saved = {each.behavior: each.settings.network_settings for each in map(read_checkpoint, paths)}
    only = next(iter(saved.values())) if len(saved) == 1 else None

    def shaped(own: BehaviorSettings, network: NetworkSettings | None) -> BehaviorSettings:
        if network is None:
            return own
        # A file must not decide what code runs, so a user's encoders and body need their config.
        kept: dict[str, Any] = {
            "encoders": {},
            "body": None,
            "deterministic": own.network_settings.deterministic,
        }
        return own.model_copy(update={"network_settings": network.model_copy(update=kept)})

    defaults = settings.default_settings
    names = [*settings.behaviors, *(saved if defaults and not only else ())]
    behaviors = {name: shaped(settings.for_behavior(name), saved.get(name, only)) for name in names}
    return settings.model_copy(
        update={"behaviors": behaviors, "default_settings": defaults and shaped(defaults, only)}
    )
