"""Finding what runs a Godot game, and the command line that it gets."""

import logging
import os
import re
import shutil
import socket
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from filelock import FileLock

from sparring.engines.base import Launch
from sparring.errors import GameError
from sparring.processes import ChildProgram

logger = logging.getLogger(__name__)

_PROJECT_FILE = "project.godot"
_CLASS_TABLE = Path(".godot", "global_script_class_cache.cfg")
_UNFINISHED = Path(".godot", "sparring.importing")  # The editor writes the table before it imports assets.
_IMPORT_SECONDS, _POLL_SECONDS = 1800, 0.1


def game_command(path: str, launch: Launch) -> list[str]:
    """The program, and for a project what makes it run that. A project is imported first, if it never was."""
    given = Path(path)
    project = given.parent if given.name == _PROJECT_FILE else given
    if not os.path.isfile(project / _PROJECT_FILE):  # noqa: PTH113 (pathlib raises for a name that is too long)
        return [str(_exported_game(path))]
    command = [_engine(launch.options.godot), "--path", str(project)]
    if not _is_imported(project):
        try:
            with FileLock(project / ".godot" / "sparring.lock"):  # Other copies and workers wait.
                if not _is_imported(project):
                    _import(command, project, launch.debug)
        except OSError as error:
            raise GameError(
                f"Cannot import {project}: {error.strerror}. Copy it to a folder that you can write to."
            ) from error
    return command


def game_arguments(launch: Launch, port: int, seed: int, *, rendering: bool) -> list[str]:
    """At any time scale but 1, the game runs as fast as it can, and a tick is still 1/60 s of its own time."""
    watched = launch.engine_settings.time_scale == 1
    pace = [] if watched else ["--fixed-fps", "60"]
    shown = (rendering or watched) and not launch.engine_settings.no_graphics
    unpaced = [] if watched else ["--disable-vsync"]  # Otherwise each tick waits for the screen.
    window = unpaced if shown else ["--headless", "--disable-render-loop"]
    own = [f"--port={port}", f"--env_seed={seed}", "--speedup=1"]
    return [*pace, *window, *own, *(launch.env_settings.env_args or ())]


def _exported_game(path: str) -> Path:
    stem = re.sub(r"\.(app|exe|x86_64|arm64)$", "", path)
    candidates = {
        "win32": [Path(f"{stem}.exe")],
        "darwin": [*sorted(Path(f"{stem}.app", "Contents", "MacOS").glob("[!.]*")), Path(path)],
    }.get(sys.platform, [Path(path), Path(f"{stem}.x86_64"), Path(f"{stem}.arm64")])
    for candidate in candidates:
        if os.path.isfile(candidate) and candidate.suffix != ".pck":  # noqa: PTH113
            return candidate
    raise GameError(
        f"There is no Godot game at {path!r}. Name a game that was exported for this operating system, or the "
        f"folder that holds {_PROJECT_FILE}. For the editor, write just godot:"
    )


def _engine(setting: str | None) -> str:
    chosen = setting or os.environ.get("GODOT")
    for name in [os.path.expanduser(chosen)] if chosen else ["godot", "godot4"]:  # noqa: PTH111
        if found := shutil.which(name):
            return found
    raise GameError(
        (f"There is no program {chosen!r}. " if chosen else "A project needs Godot 4, which is not on PATH. ")
        + "Give the path of the engine's program in the variable GODOT, or in env_kwargs.godot."
    )


def _is_imported(project: Path) -> bool:
    return (project / _CLASS_TABLE).exists() and not (project / _UNFINISHED).exists()


def _import(command: list[str], project: Path, debug: bool) -> None:
    """Have the editor build the table of script classes, without which the plugin's scripts do not load."""
    logger.info("Importing %s, which is needed once.", project)
    (project / _UNFINISHED).touch()
    with ExitStack() as held:  # The editor's own listeners must not meet those of one that is open.
        ports = [
            held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(2)
        ]
    arguments = ["--headless", "--import", "--lsp-port", str(ports[0]), "--dap-port", str(ports[1])]
    editor = ChildProgram(command[0], [*command[1:], *arguments], show_output=debug)
    try:
        deadline = time.monotonic() + _IMPORT_SECONDS
        while editor.exit_status() is None and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        (project / _UNFINISHED).unlink()  # From here on, opening it in the editor is the remedy.
        if editor.exit_status() is None or not (project / _CLASS_TABLE).exists():
            raise GameError(
                f"Godot could not import {project}. Open it once in the editor.{editor.output_tail()}"
            )
    finally:
        editor.stop()
