"""Where a run's settings come from when the user gives no config or a partial one, or asks for several seeds."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sparring.checkpoints.folder import RunFolder
from sparring.checkpoints.stored import with_stored_starcraft
from sparring.config.behavior import BehaviorSettings
from sparring.config.document import Document, merged
from sparring.config.games import engine_of
from sparring.config.load import load_settings, read_config
from sparring.config.partial import (
    Config,
    is_partial,
    laid_over,
    says_how_to_learn,
    with_each_default,
    with_values_of,
)
from sparring.config.settings import RunSettings
from sparring.errors import ConfigError
from sparring.files import newest

logger = logging.getLogger(__name__)

AUTO_LEARNER = "dsac"
ConfigSource = Path | Mapping[str, Any] | None


def completed_settings(
    config: ConfigSource,
    defaults: Mapping[str, Any] | None,
    overrides: Mapping[str, Any],
    *,
    preset: str = "auto",
    runnable: bool = True,
) -> RunSettings:
    """`load_settings`, with the game's `defaults` for what a missing or partial config leaves out.

    Args:
        defaults: None for those of the game that `overrides` or `config` names.
        preset: for a config that names none, and does not say how to learn.
    """
    written = Document({}, {}) if config is None else read_config(config)
    game = dict(defaults or _default_config(merged(written.values, dict(overrides))) or {})
    if config is not None and not (game and is_partial(written.values)):
        return load_settings(written, overrides, runnable=runnable)
    game = game or {"default_settings": {}}
    if not says_how_to_learn(written.values):
        game["preset"] = preset

    def loaded(base: Config) -> RunSettings:
        return load_settings(
            Document(laid_over(base, written.values), written.places), overrides, runnable=runnable
        )

    with _without_warnings():
        draft = loaded(game)
    if _starts_auto_afresh(draft):
        game = engine_of(draft.env_settings.env_path).auto_config(game, written.values)
    return loaded(game if config is None else _as_trained(game, draft))


def run_settings(
    config: ConfigSource,
    defaults: Mapping[str, Any] | None,
    overrides: Mapping[str, Any],
    *,
    preset: str = "auto",
) -> RunSettings:
    """Load `config`. Without one, use a resumed run's own, or `defaults` fitted to the weights that it loads."""
    settings = completed_settings(config, defaults, overrides, preset=preset)
    if config is not None:
        return settings
    asked = settings.checkpoint_settings
    folder = RunFolder(Path(asked.write_path))
    if asked.initialize_from is not None:
        source = Path(asked.results_dir, asked.initialize_from)
        return _with_saved_networks(with_stored_starcraft(settings, source), RunFolder(source))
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
    asked = completed_settings(config, defaults, overrides)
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


def _default_config(values: Config) -> Config | None:
    """That of the game which settings name before they are validated. A fault in the name is reported later."""
    game = values.get("env_settings")
    if isinstance(game, dict) and isinstance(game.get("env_path"), str):
        with suppress(ConfigError):
            return engine_of(game["env_path"]).default_config()
    return None


@contextmanager
def _without_warnings() -> Iterator[None]:
    """For a first look at settings that are then loaded again."""
    reading = logging.getLogger("sparring.config")
    level = reading.level
    reading.setLevel(logging.ERROR)
    try:
        yield
    finally:
        reading.setLevel(level)


def _starts_auto_afresh(settings: RunSettings) -> bool:
    """Whether the auto preset is free to take its own learner, and the steps are counted from 0."""
    start = settings.checkpoint_settings
    if settings.preset != "auto" or start.resume or settings.distributed:
        return False
    loaded = _starting_settings(settings, None) if start.initialize_from else None
    return loaded is None or loaded.trainer_type == AUTO_LEARNER


def _as_trained(defaults: Config, settings: RunSettings) -> Config:
    """The defaults with the values that a resumed run had, or with the network of the weights that are loaded.

    The same partial config may have stood for other settings then: in another release, game or command.
    """
    start = settings.checkpoint_settings
    if start.resume and (path := newest(RunFolder(Path(start.write_path)).configuration)).exists():
        saved = read_config(path).values
        listed, common = saved.get("behaviors") or {}, saved.get("default_settings")

        def resumed(name: str | None, own: Config) -> Config:
            return with_values_of(listed.get(name) or common or next(iter(listed.values()), own), own)

        game = with_values_of(saved.get("env_settings") or {}, defaults.get("env_settings", {}))
        return with_each_default(defaults, resumed) | {"env_settings": game}

    def initialized(name: str | None, own: Config) -> Config:
        if (loaded := _starting_settings(settings, name)) is None:
            return own
        return own | {
            "network_settings": with_values_of(
                loaded.network_settings.model_dump(), own.get("network_settings", {})
            )
        }

    return with_each_default(defaults, initialized)


def _starting_settings(settings: RunSettings, name: str | None) -> BehaviorSettings | None:
    """Those of a behavior's `init_path`, or else of its checkpoint or the only one in the `initialize_from` run."""
    start = settings.checkpoint_settings
    own = (
        settings.behaviors.get(name or "")
        or settings.default_settings
        or next(iter(settings.behaviors.values()))
    )
    paths = [Path(own.init_path)] if own.init_path else []
    if start.initialize_from is not None:
        source = RunFolder(Path(start.results_dir, start.initialize_from))
        paths += [source.newest_checkpoint(name)] if name else []
        paths += source.newest_checkpoints()
    if (path := next(filter(os.path.isfile, paths), None)) is None:
        return None
    from sparring.checkpoints.checkpoint import read_checkpoint  # Only here is PyTorch needed.

    return read_checkpoint(path).settings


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
    saved = {each.behavior: each.settings for each in map(read_checkpoint, paths)}
    only = next(iter(saved.values())) if len(saved) == 1 else None

    def shaped(own: BehaviorSettings, loaded: BehaviorSettings | None) -> BehaviorSettings:
        if loaded is None:
            return own
        if loaded.trainer_type == AUTO_LEARNER:  # No other algorithm has its network.
            own = own.model_copy(
                update={"trainer_type": AUTO_LEARNER, "hyperparameters": type(loaded.hyperparameters)()}
            )
        # A file must not decide what code runs, so a user's encoders and body need their config.
        kept: dict[str, Any] = {
            "encoders": {},
            "body": None,
            "deterministic": own.network_settings.deterministic,
        }
        return own.model_copy(update={"network_settings": loaded.network_settings.model_copy(update=kept)})

    defaults = settings.default_settings
    names = [*settings.behaviors, *(saved if defaults and not only else ())]
    behaviors = {name: shaped(settings.for_behavior(name), saved.get(name, only)) for name in names}
    return settings.model_copy(
        update={"behaviors": behaviors, "default_settings": defaults and shaped(defaults, only)}
    )
