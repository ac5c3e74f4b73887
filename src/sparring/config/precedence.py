"""What a typed flag does to the *other* keys of the file: it beats each one that conflicts with it."""

import glob
import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sparring.config.behavior import BehaviorSettings
from sparring.config.document import Document, KeyPath, Problem
from sparring.config.flags import flag_names
from sparring.config.games import spelled_env
from sparring.config.review import misfits
from sparring.config.settings import CheckpointSettings, RunSettings

logger = logging.getLogger(__name__)

_START = "checkpoint_settings"
# By section and typed key: the keys beside it that give way, unless they were typed too.
_BEATS = {
    (_START, "resume"): ["force", "auto_resume", "initialize_from"],
    (_START, "load_model"): ["force", "auto_resume", "initialize_from"],
    (_START, "auto_resume"): ["resume", "load_model", "force"],
    (_START, "force"): ["resume", "load_model", "auto_resume"],
    (_START, "initialize_from"): ["resume", "load_model"],
    (_START, "inference"): ["force"],  # It would move aside the run that was to be watched.
    (_START, "train_model"): ["inference"],
    ("engine_settings", "no_graphics_monitor"): ["no_graphics"],
}


def give_way(settings: RunSettings, written: Document, typed: Document) -> tuple[RunSettings, list[Problem]]:
    """`settings` with the beaten keys at their defaults, and a note for each.

    Args:
        settings: what `typed` laid over `written` resolves to.
        written: the file alone.
        typed: the flags alone.
    """
    beaten = {
        path: winner
        for path, winner in [*_beaten(settings, typed), *_of_another_game(settings, written, typed)]
        if path not in typed.places and _value(settings, path)
    }
    for section, key in beaten:
        values = getattr(settings, str(section))
        default = type(values).model_fields[key].get_default(call_default_factory=True)
        settings = settings.model_copy(update={str(section): values.model_copy(update={key: default})})
    if _is_on(settings, typed, (_START, "initialize_from")) and not _resumes(settings.checkpoint_settings):
        settings, paths = _without_init_paths(settings, typed)
        beaten |= dict.fromkeys(paths, (_START, "initialize_from"))
    notes = [Problem(path, f"ignored, since {_name(settings, by)} was given.") for path, by in beaten.items()]
    return settings, notes


def with_one_start(settings: RunSettings, typed: Document) -> RunSettings:
    """Settle what is left between keys of equal rank: resuming comes before starting in any other way."""
    start = settings.checkpoint_settings
    changes: dict[str, Any] = {"resume": _resumes(start)}
    if start.auto_resume and (_START, "force") not in typed.places:
        changes["force"] = False
    if changes["resume"] and start.initialize_from is not None:
        if not start.auto_resume:  # There it is meant for the first start only.
            logger.warning("Resuming, so initialize_from (%s) is ignored.", start.initialize_from)
        changes["initialize_from"] = None
    return settings.model_copy(update={_START: start.model_copy(update=changes)})


def _beaten(settings: RunSettings, typed: Document) -> Iterator[tuple[KeyPath, KeyPath]]:
    """Each key that must give way if it is set, with the typed key that beats it."""
    for winner, keys in _BEATS.items():
        if _is_on(settings, typed, winner):
            yield from (((winner[0], key), winner) for key in keys)
    start = settings.checkpoint_settings
    if _is_on(settings, typed, (_START, "force")) and _resumes(start) and start.initialize_from is None:
        yield (_START, "inference"), (_START, "force")  # The weights to watch are about to be moved aside.
    if (_START, "resume") in typed.places and not start.resume:  # Only Python can say so.
        yield (_START, "load_model"), (_START, "resume")
        if _is_saved(start):
            yield (_START, "auto_resume"), (_START, "resume")


def _of_another_game(
    settings: RunSettings, written: Document, typed: Document
) -> Iterator[tuple[KeyPath, KeyPath]]:
    """The keys that suit the file's game, but not the one that was typed in its place."""
    winner, own = ("env_settings", "env_path"), written.values.get("env_settings")
    if winner in typed.places and isinstance(own, dict) and isinstance(own.get("env_path"), str):
        game = settings.env_settings.model_copy(update={"env_path": spelled_env(own["env_path"])})
        anyway = {path for path, _ in misfits(settings.model_copy(update={"env_settings": game}))}
        yield from ((path, winner) for path, _ in misfits(settings) if path not in anyway)


def _without_init_paths(settings: RunSettings, typed: Document) -> tuple[RunSettings, list[KeyPath]]:
    start, dropped = settings.checkpoint_settings, list[KeyPath]()

    def cleared(own: BehaviorSettings, *at: str) -> BehaviorSettings:
        # A bare name picks a file of the typed run, and a frozen behavior is part of the game.
        if not re.search(r"[/\\]", own.init_path or "") or own.frozen or (*at, "init_path") in typed.places:
            return own
        dropped.append((*at, "init_path"))
        return own.model_copy(update={"init_path": None})

    def lacks(name: str) -> bool:
        """Whether the typed run has nothing for one of several behaviors."""
        source = Path(start.results_dir, start.initialize_from or "")
        return len(settings.behaviors) > 1 and not os.path.isdir(source / name)  # noqa: PTH112  It never raises.

    listed = settings.behaviors.items()
    behaviors = {name: own if lacks(name) else cleared(own, "behaviors", name) for name, own in listed}
    defaults = settings.default_settings and cleared(settings.default_settings, "default_settings")
    return settings.model_copy(update={"behaviors": behaviors, "default_settings": defaults}), dropped


def _resumes(start: CheckpointSettings) -> bool:
    return start.resume or start.load_model or (start.auto_resume and _is_saved(start))


def _is_saved(start: CheckpointSettings) -> bool:
    return bool(glob.glob("*/*.pt", root_dir=start.write_path))  # noqa: PTH207  No bad name makes it raise.


def _is_on(settings: RunSettings, typed: Document, path: KeyPath) -> bool:
    return path in typed.places and bool(_value(settings, path))


def _name(settings: RunSettings, path: KeyPath) -> str:
    section, key = map(str, path)
    return flag_names()[section, key] if _value(settings, path) else f"{key}=False"


def _value(settings: RunSettings, path: KeyPath) -> Any:
    section, key = map(str, path)
    return getattr(getattr(settings, section), key)
