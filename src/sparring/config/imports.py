"""Finding the Python code that a setting names."""

import importlib
import sys
from pathlib import Path
from typing import Any

from sparring.errors import ConfigError


def import_named(name: str) -> Any:
    """The module `package.module`, or the attribute `package.module:Name`.

    The working directory is searched last, so a file beside the config needs no installing.
    """
    module_name, _, attribute = name.partition(":")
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
