"""Single settings of the run that a model came from. To load them all would import the classes that they name."""

from pathlib import Path
from typing import Any

from sparring.checkpoints.folder import RunFolder
from sparring.config.games import engine_of
from sparring.config.load import load_settings
from sparring.config.settings import RunSettings
from sparring.config.yaml_file import read_yaml


def stored_section(path: Path, name: str) -> dict[str, Any]:
    """A section of the configuration of the run in which `path` lies. Empty if there is none."""
    for folder in [path, *path.absolute().parents[:3]]:
        if (file := RunFolder(folder).configuration).is_file():
            return read_yaml(file).values.get(name) or {}
    return {}


def with_stored_starcraft(settings: RunSettings, path: Path) -> RunSettings:
    """A StarCraft II model fits only the agents and the screen that it was trained with."""
    stored = stored_section(path, "env_settings").get("starcraft")
    if not stored or "starcraft" not in engine_of(settings.env_settings.env_path).reads:
        return settings
    view = load_settings(
        {"env_settings": {"env_path": settings.env_settings.env_path, "starcraft": stored}}
    ).env_settings.starcraft
    return settings.model_copy(
        update={"env_settings": settings.env_settings.model_copy(update={"starcraft": view})}
    )
