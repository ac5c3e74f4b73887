"""Settings as they were written, before validation, and where each key came from."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

KeyPath = tuple[str | int, ...]

_SWITCHED_OFF_BY_NULL = ("memory", "body", "self_play", "behavioral_cloning")


class Place(NamedTuple):
    """A line of a file, a flag (line 0), or nothing to point at for settings given in Python."""

    source: str = ""
    line: int = 0

    def __str__(self) -> str:
        return f"{self.source}:{self.line}" if self.line else self.source


class Problem(NamedTuple):
    """Something to tell the user about one key."""

    path: KeyPath
    text: str


@dataclass(frozen=True)
class Document:
    """Plain dictionaries and lists, with the place of every key in them."""

    values: dict[str, Any]
    places: dict[KeyPath, Place]

    def describe(self, problems: list[Problem]) -> list[str]:
        """One `file:line: key.path: text` for each distinct problem, in the order of the file."""
        located = []
        for problem in problems:
            path = self._origin(problem.path)
            place = self.places.get(self._written_part(path), Place())
            located.append((place, ": ".join(filter(None, [str(place), _dotted(path), problem.text]))))
        return list(dict.fromkeys(line for _, line in sorted(located, key=lambda pair: pair[0])))

    def _origin(self, path: KeyPath) -> KeyPath:
        """The path under default_settings if a behavior inherited this key, otherwise the path itself."""
        if len(path) < 3 or path[0] != "behaviors":
            return path
        inherited = ("default_settings", *path[2:])
        own_depth, inherited_depth = len(self._written_part(path)) - 2, len(self._written_part(inherited)) - 1
        return inherited if inherited_depth > own_depth else path

    def _written_part(self, path: KeyPath) -> KeyPath:
        while path and path not in self.places:
            path = path[:-1]
        return path


def from_mapping(settings: Mapping[str, Any]) -> Document:
    """A copy of settings given in Python, with keys and paths as text."""
    places: dict[KeyPath, Place] = {}

    def copied(value: Any, path: KeyPath) -> Any:
        places[path] = Place()
        if holds_arguments(path):
            return value
        if isinstance(value, Mapping):
            return {str(key): copied(item, (*path, str(key))) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [copied(item, (*path, index)) for index, item in enumerate(value)]
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    return Document(copied(settings, ()), places)


def holds_arguments(path: KeyPath) -> bool:
    """Whether this key's contents go to the user's own code, so that no settings model gives them types."""
    return (
        path == ("env_settings", "env_kwargs")
        or path[-3::2] == ("encoders", "arguments")
        or path[-2:] == ("body", "arguments")
    )


def merged(base: Any, over: Any, key: str = "") -> Any:
    """`over` laid on `base`, key by key at every depth. Changes neither."""
    if not isinstance(base, dict):
        return over
    if over is None and key not in _SWITCHED_OFF_BY_NULL:  # A heading with nothing under it.
        return base
    if not isinstance(over, dict):
        return over
    if key in ("encoders", "body"):  # One class's arguments mean nothing to another.
        return base | over if key == "encoders" else over
    return base | {name: merged(base.get(name), value, name) for name, value in over.items()}


def _dotted(path: KeyPath) -> str:
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path).removeprefix(".")


def differences(then: Any, now: Any, key: str = "") -> list[str]:
    """Each difference between two nested settings, in words."""
    if isinstance(then, dict) and isinstance(now, dict):
        inner = (differences(then.get(name), now.get(name), f"{key}.{name}") for name in then | now)
        return [change for changes in inner for change in changes]
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return differences(dict(enumerate(then)), dict(enumerate(now)), key)
    words = ["off" if value is None else "on" if isinstance(value, dict) else value for value in (then, now)]
    return [] if then == now else [f"{key[1:]} was {words[0]} and is now {words[1]}"]
