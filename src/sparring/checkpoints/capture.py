"""Copying the running state of objects out as plain data, and back into freshly built ones.

It follows attributes, so a game or a learner needs no code of its own for this. Nothing in the data names a class
or a function. It passes over what a fresh object has anyway: settings, specs, callables (networks and actors among
them), optimisers, and the attributes that a class lists in `NOT_CAPTURED`.
"""

import io
from collections import deque
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel

from sparring.nets.flat import FlatAdam
from sparring.spec import BehaviorSpec
from sparring.steps import Actions, Aggregation, Stat, Steps

_FIXED = BaseModel, BehaviorSpec, FlatAdam, torch.device
# What may be rebuilt from its parts. Any other object is filled in where it stands.
_VALUES: dict[type, Callable[[list[Any]], Any]] = {
    list: list,
    tuple: tuple,
    set: set,
    Stat: lambda parts: Stat(parts[0], parts[1], Aggregation(parts[2])),
    Actions: Actions._make,
    Steps: lambda parts: Steps(*parts),
}
_BY_NAME = {kind.__name__: build for kind, build in _VALUES.items()}


def capture(value: Any) -> Any:
    """Tensors, numbers, text, and `(kind, content)` pairs of those."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, np.generic | Aggregation):
        return np.asarray(value).item()
    if isinstance(value, np.ndarray):
        np.save(file := io.BytesIO(), value, allow_pickle=False)
        return torch.frombuffer(bytearray(file.getvalue()), dtype=torch.uint8)
    if isinstance(value, np.random.Generator):
        return "generator", value.bit_generator.state
    if callable(value) or isinstance(value, _FIXED):
        return "fixed", None
    if isinstance(value, dict):
        return "dict", {key: capture(item) for key, item in value.items()}
    if type(value) in _VALUES or isinstance(value, deque):
        parts = _attributes(value).values() if is_dataclass(value) else value
        return type(value).__name__, [capture(part) for part in parts]
    return "object", {name: capture(item) for name, item in _attributes(value).items()}


def reinstate(target: Any, captured: Any) -> None:
    """Put an object into a captured state. If it is not laid out alike, raise ValueError and change nothing."""
    changes: list[Callable[[], None]] = []
    try:
        _plan(target, captured, changes)
    except (AttributeError, KeyError, TypeError) as error:
        raise ValueError(str(error)) from error
    for change in changes:
        change()


def _plan(now: Any, captured: Any, changes: list[Callable[[], None]]) -> Any:
    """The value that should stand where `now` does. What has to be changed in place joins `changes`."""
    if isinstance(captured, torch.Tensor):
        return np.load(io.BytesIO(captured.numpy().tobytes()), allow_pickle=False)
    if not isinstance(captured, tuple):
        return captured
    kind, content = captured
    if kind == "generator":
        changes.append(partial(setattr, now.bit_generator, "state", content))
    elif kind == "object":
        if (own := _attributes(now)).keys() != content.keys():
            raise ValueError(f"a {type(now).__name__} has other attributes now")
        for name, item in content.items():
            changes.append(partial(object.__setattr__, now, name, _plan(own[name], item, changes)))
    elif kind == "dict":
        return {key: _plan((now or {}).get(key), item, changes) for key, item in content.items()}
    elif kind != "fixed":
        earlier = dict(enumerate(now if isinstance(now, list | tuple) else ()))
        parts = [_plan(earlier.get(index), item, changes) for index, item in enumerate(content)]
        return deque(parts, now.maxlen) if kind == "deque" else _BY_NAME[kind](parts)
    return now


def _attributes(value: Any) -> dict[str, Any]:
    names = [field.name for field in fields(value)] if is_dataclass(value) else vars(value)
    return {name: getattr(value, name) for name in names if name not in getattr(value, "NOT_CAPTURED", ())}
