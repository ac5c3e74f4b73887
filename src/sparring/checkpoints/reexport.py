"""Exporting saved checkpoints."""

from pathlib import Path

from sparring.checkpoints.checkpoint import ImportedCheckpoint, find_checkpoints, read_checkpoint
from sparring.checkpoints.folder import NEWEST_CHECKPOINT, RunFolder
from sparring.errors import ConfigError, ExportError
from sparring.export.model import export_policy
from sparring.files import write_atomically


def export_checkpoints(source: Path, output: Path | None, *, import_encoders: bool = False) -> list[Path]:
    """Write the ONNX model of a checkpoint, or of each behavior in a run's folder. Returns the files.

    `output` is an `.onnx` file or a folder. By default a model goes where training would have put it.
    """
    paths = find_checkpoints(source)
    one_file = output is not None and output.suffix.lower() == ".onnx"
    if one_file and len(paths) > 1:
        raise ConfigError(
            f"{source} has {len(paths)} behaviors, so the output must be a folder, not {output}."
        )
    written = []
    for path in paths:
        checkpoint = read_checkpoint(path)
        model = export_policy(checkpoint.build_policy(import_encoders=import_encoders))
        if output is not None:
            target = output if one_file else RunFolder(output).model(checkpoint.behavior)
        elif isinstance(checkpoint, ImportedCheckpoint):  # The usual places hold ML-Agents' own models.
            target = path.with_suffix(".sparring.onnx")
        else:
            target = _usual_place(path, checkpoint.behavior)
        try:
            write_atomically(target, model)
        except OSError as error:
            raise ExportError(f"Cannot write {target}: {error}. Choose another --output.") from error
        written.append(target)
    return written


def _usual_place(checkpoint: Path, behavior: str) -> Path:
    run = RunFolder(checkpoint.absolute().parent.parent)
    in_its_run = (
        checkpoint.name == NEWEST_CHECKPOINT and run.behavior(behavior) == checkpoint.absolute().parent
    )
    return run.model(behavior) if in_its_run else checkpoint.with_suffix(".onnx")
