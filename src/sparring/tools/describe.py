"""What a recording, a checkpoint or an ONNX model holds, as plain values and as text."""

import math
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from sparring.demos.framing import SUFFIX, find_demos, holds_demos, is_json, read_file
from sparring.demos.godot import read_episodes
from sparring.demos.recording import arrange, decode_file, detect_pairing, open_decoder
from sparring.errors import SparringError
from sparring.spec import BehaviorSpec, Leaf
from sparring.steps import DECIDING

Description = dict[str, Any]

_LABEL_WIDTH = 19


def describe(path: Path) -> list[Description]:
    """One description a file. A folder stands for its recordings, or else for its newest checkpoints."""
    suffix = path.suffix.lower()
    try:
        path.stat()
        if holds_demos(path):
            return [(_godot_recording if is_json(each) else _recording)(each) for each in find_demos(path)]
        if path.is_dir() or suffix == ".pt":
            return _checkpoints(path)
        if suffix == ".onnx":
            return [_onnx(path)]
    except OSError as error:
        raise SparringError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    raise SparringError(
        f"Cannot tell what {path} is. Name a {SUFFIX}, .json, .pt or .onnx file, or a folder."
    )


def as_lines(description: Description) -> Iterator[str]:
    """The file's path, and a line for each fact."""
    yield description["path"]
    for label, text in _facts(description):
        yield f"  {label:{_LABEL_WIDTH}}{text}"


def _common(kind: str, path: Path, behavior: str, spec: BehaviorSpec) -> Description:
    of_python_game = {"actions": spec.actions, "one_hots": spec.one_hots}
    return {
        "kind": kind,
        "path": str(path),
        "bytes": path.stat().st_size,
        "behavior": behavior,
        "sensors": [
            {"name": each.name, "shape": each.shape, "dtype": each.dtype, "goal": each.goal}
            for each in spec.sensors
        ],
        "continuous": spec.continuous,
        "branches": spec.branches,
        **{key: list(map(asdict, leaves)) for key, leaves in of_python_game.items() if leaves},
    }


def _recording(path: Path) -> Description:
    file = read_file(path)
    recording = decode_file(file, open_decoder(file))
    rows, steps = arrange(recording), recording.steps
    (endings,) = np.nonzero(steps.ending != DECIDING)
    earned = np.cumsum(steps.reward, dtype=np.float64)
    return _common("recording", path, recording.name, recording.spec) | {
        "records": len(steps),
        "pairs": int((rows.answer >= 0).sum()),
        "pairing": detect_pairing(recording),
        "episodes": int(rows.episode.max(initial=-1)) + 1,
        "finished_episodes": len(endings),
        "mean_reward": float(earned[endings[-1]] / len(endings)) if len(endings) else None,
        "total_reward": float(earned[-1]),
    }


def _godot_recording(path: Path) -> Description:
    episodes = read_episodes(path)
    sizes = (
        {"observation_size": len(episodes[0][0][0]), "action_size": len(episodes[0][1][0])}
        if episodes
        else {}
    )
    counts = {"pairs": sum(len(actions) for _, actions in episodes), "episodes": len(episodes)}
    return {"kind": "recording", "path": str(path), "bytes": path.stat().st_size, **sizes, **counts}


def _checkpoints(path: Path) -> list[Description]:
    # Here, so that a look at a recording does not wait for torch.
    from sparring.checkpoints.checkpoint import find_checkpoints, read_checkpoint
    from sparring.nets.shared import memory_size

    descriptions = []
    for each in find_checkpoints(path):
        checkpoint = read_checkpoint(each)
        network = checkpoint.settings.network_settings
        remembered = network.memory.memory_size if network.memory else 0
        if any(key.startswith("body.memory.normalizer") for key in checkpoint.policy):  # traces
            remembered = memory_size(checkpoint.spec, network)
        tensors = [value for value in checkpoint.policy.values() if hasattr(value, "shape")]
        details = {
            "trainer": checkpoint.settings.trainer_type,
            "step": checkpoint.step,
            "memory_size": remembered,
            "policy_weights": sum(math.prod(tensor.shape) for tensor in tensors),
        }
        descriptions.append(_common("checkpoint", each, checkpoint.behavior, checkpoint.spec) | details)
    return descriptions


def _onnx(path: Path) -> Description:
    from sparring.export.godot import open_model
    from sparring.files import newest

    policy = open_model(newest(path))
    return _common("onnx", path, path.stem, policy.spec) | {"memory_size": policy.memory_size}


def _facts(description: Description) -> Iterator[tuple[str, str]]:
    for key, value in description.items():
        if key == "sensors":
            yield from ((f"sensor {index}", _sensor(**sensor)) for index, sensor in enumerate(value))
        elif key in ("actions", "one_hots"):
            yield from ((key[:-1].replace("_", "-"), Leaf(**leaf).describe()) for leaf in value)
        elif key != "path" and value is not None:
            yield key.replace("_", " "), _text(value)


def _sensor(name: str, shape: tuple[int, ...], dtype: str, goal: bool) -> str:
    return f"{list(shape)} {dtype}{' goal' if goal else ''} {name}".rstrip()


def _text(value: object) -> str:
    match value:
        case int():
            return f"{value:,}"
        case float():
            return f"{value:,.3f}"
        case tuple():
            return str(list(value))
    return str(value)
