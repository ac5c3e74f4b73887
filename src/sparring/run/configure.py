"""Where a run's settings come from when the user names no config."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sparring.config.behavior import BehaviorSettings
from sparring.config.document import merged
from sparring.config.load import load_settings
from sparring.config.network import NetworkSettings
from sparring.config.settings import RunSettings
from sparring.run.folder import RunFolder

logger = logging.getLogger(__name__)

Source = Path | Mapping[str, Any] | None


def with_tuned_preset(defaults: Mapping[str, Any] | None) -> dict[str, Any]:
    """What stands for a missing config: the game's defaults, or ML-Agents', under the tuned preset."""
    return {**(defaults or {"default_settings": {}}), "preset": "tuned"}


def run_settings(
    config: Source, defaults: Mapping[str, Any] | None, overrides: Mapping[str, Any]
) -> RunSettings:
    """`config` if there is one. Otherwise a resumed run's own, or `defaults` fitted to the weights that it loads."""
    settings = load_settings(with_tuned_preset(defaults) if config is None else config, overrides)
    asked = settings.checkpoint_settings
    saved = RunFolder(Path(asked.results_dir, asked.run_id)).configuration
    if config is None and asked.resume and saved.exists():
        logger.info("No config was given, so the run goes on with %s.", saved)
        # The folder may have been moved or renamed since.
        place: dict[str, Any] = {
            "run_id": asked.run_id,
            "results_dir": asked.results_dir,
            "initialize_from": None,
        }
        place["inference"] = asked.inference  # ML-Agents also saves the settings of a run that only watched.
        return load_settings(saved, merged(dict(overrides), {"checkpoint_settings": place}))
    if config is None and asked.initialize_from is not None:
        return _with_saved_networks(settings, RunFolder(Path(asked.results_dir, asked.initialize_from)))
    return settings


def _with_saved_networks(settings: RunSettings, source: RunFolder) -> RunSettings:
    """Shape the networks like those of the `source` run."""
    from sparring.run.checkpoint import read_checkpoint  # Only here is PyTorch needed.

    paths = source.newest_checkpoints()
    saved = {each.behavior: each.settings.network_settings for each in map(read_checkpoint, paths)}
    only = next(iter(saved.values())) if len(saved) == 1 else None

    def shaped(own: BehaviorSettings, network: NetworkSettings | None) -> BehaviorSettings:
        if network is None:
            return own
        # A file must not decide what code runs, so custom encoders still need their config.
        kept = {"encoders": {}, "deterministic": own.network_settings.deterministic}
        return own.model_copy(update={"network_settings": network.model_copy(update=kept)})

    defaults = settings.default_settings
    names = [*settings.behaviors, *(saved if defaults and not only else ())]
    behaviors = {name: shaped(settings.for_behavior(name), saved.get(name, only)) for name in names}
    return settings.model_copy(
        update={"behaviors": behaviors, "default_settings": defaults and shaped(defaults, only)}
    )
