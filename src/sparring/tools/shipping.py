"""Writing the files of tiers and students, and playing them as they will be shipped."""

import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from sparring.checkpoints.folder import file_name
from sparring.checkpoints.lineups import Lineup
from sparring.errors import ConfigError
from sparring.files import explain, write_atomically
from sparring.tools.evaluate import Evaluator


def as_shipped(evaluator: Evaluator, by_behavior: Mapping[str, bytes], seed_offset: int) -> Lineup:
    """ONNX models as players, before they have a place."""
    models = []
    with tempfile.TemporaryDirectory(prefix="sparring-") as folder:
        for name, data in by_behavior.items():
            write_file(file := Path(folder, "model.onnx"), data)
            models += [
                replace(each, behavior=name) for each in evaluator.load(file, seed_offset=seed_offset).models
            ]
    return Lineup(models)


def write_models(path: Path, by_behavior: Mapping[str, bytes]) -> list[Path]:
    """Write one behavior's file to `path`, or several into a folder of that name without the suffix."""
    files = {
        path.with_suffix("") / f"{file_name(name)}{path.suffix}": data for name, data in by_behavior.items()
    }
    files = {path: next(iter(files.values()))} if len(files) == 1 else files
    for file, data in files.items():
        write_file(file, data)
    return list(files)


def write_file(path: Path, data: bytes) -> None:
    try:
        write_atomically(path, data)
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {explain(error)} Choose another --output.") from error


def check_free(paths: list[Path], overwrite: bool) -> None:
    """Refuse, before any play, files that could not be written or would be replaced. See `write_models`."""
    for path in paths:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            taken = [each for each in (path, *path.with_suffix("").glob(f"*{path.suffix}")) if each.exists()]
        except OSError as error:
            raise ConfigError(f"Cannot write {path}: {explain(error)} Choose another --output.") from error
        if taken and not overwrite:
            raise ConfigError(
                f"{taken[0]} exists already. Choose another --output, or pass --force to replace it."
            )
