"""Finding the Python code that a setting names."""

import importlib
import itertools
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from sparring.errors import ConfigError

_GIVEN: dict[str, type] = {}  # classes that importing would not find, by the names that `name_of` gave them


def name_of(kind: type) -> str:
    """A name under which `import_named` finds the class: in any process, if it stands at the top of a module."""
    if getattr(sys.modules.get(kind.__module__), kind.__name__, None) is kind:
        return f"{kind.__module__}:{kind.__name__}"
    # Numbered, since one function may make several classes of one name.
    names = (f"{kind.__module__}:{kind.__name__}#{number}" for number in itertools.count(1))
    return next(name for name in names if _GIVEN.setdefault(name, kind) is kind)


def unimportable(names: Iterable[str]) -> dict[str, type]:
    """Of the named classes, those that a child process has to be sent, and to `adopt`."""
    in_notebook = not hasattr(sys.modules["__main__"], "__file__")
    wanted = [name for name in names if name in _GIVEN or (in_notebook and name.startswith("__main__:"))]
    return {name: import_named(name) for name in wanted}


def adopt(classes: dict[str, type]) -> None:
    _GIVEN.update(classes)


def import_named(name: str) -> Any:
    """The module `package.module`, or the attribute `package.module:Name`.

    The working directory is searched last, so a file beside the config needs no installing.
    """
    if name in _GIVEN:
        return _GIVEN[name]
    module_name, _, attribute = name.partition(":")
    if "#" in attribute or (module_name == "__main__" and not hasattr(sys.modules["__main__"], attribute)):
        raise ConfigError(
            f"Cannot import {name!r}: it was defined in a script or inside a function, where other processes do "
            "not find it. Use it from the code that defines it, or play the run's .onnx file. To use it "
            "anywhere, define it at the top level of a module of its own."
        )
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        module = importlib.import_module(module_name)
        return getattr(module, attribute) if attribute else module
    except Exception as error:  # Importing runs the user's code, which may raise anything.
        raise ConfigError(
            f"Cannot import {name!r}: {type(error).__name__}: {error}. Check the spelling, and that the module "
            "and what it needs are installed or lie in the working directory."
        ) from error
