"""Finding a built Unity player, and what to start it with."""

import contextlib
import os
import re
import sys
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from sparring.config.settings import EngineSettings
from sparring.errors import GameError
from sparring.processes import ChildProgram


def find_player(env_path: str, platform: str = sys.platform) -> Path:
    """The program that `env_path` stands for, which may be given with or without its extension."""
    given = os.path.abspath(os.path.expanduser(env_path.strip()))  # noqa: PTH100, PTH111 (these never raise)
    stem = re.sub(r"\.(app|exe|x86_64|x86)$", "", given)
    if platform == "win32":
        inside = [path for path in Path(stem).glob("*.exe") if not path.name.startswith("UnityCrashHandler")]
        candidates = [Path(f"{stem}.exe"), *sorted(inside)]
        expected = f"{stem}.exe or a folder that holds the .exe"
    elif platform == "darwin":
        folder = Path(f"{stem}.app", "Contents", "MacOS")
        candidates = [folder / Path(stem).name, *sorted(folder.glob("[!.]*"))]
        expected = f"{stem}.app"
    else:
        candidates = [Path(f"{stem}.x86_64"), Path(f"{stem}.x86"), Path(stem)]
        expected = f"{stem}.x86_64, {stem}.x86 or the file {stem}"
    for candidate in candidates:
        if os.path.isfile(candidate):  # noqa: PTH113 (pathlib raises for a folder that is off limits)
            return candidate
    raise GameError(
        f"There is no Unity player at {env_path!r}: looked for {expected}. "
        "Give --env the path of a build for this operating system, or leave it out to train in the Editor."
    )


def player_arguments(
    game: int, port: int, engine: EngineSettings, log: Path | None, env_args: Sequence[str]
) -> list[str]:
    headless = engine.no_graphics or (engine.no_graphics_monitor and game != 0)
    graphics = ["-nographics", "-batchmode"] if headless else []
    return [*graphics, "--mlagents-port", str(port), *(["-logFile", str(log)] if log else []), *env_args]


def prepare_log(game: int, log_folder: Path | None, env_args: Sequence[str]) -> Path | None:
    """Where the player should log, unless the user has chosen. The log of the launch before is kept."""
    if log_folder is None or "-logfile" in map(str.lower, env_args):
        return None
    log = log_folder.absolute() / f"Player-{game}.log"
    log_folder.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(OSError):  # There is none, or another program has it open.
        log.replace(log.with_stem(f"{log.stem}-prev"))
    return log


def start_player(program: Path, arguments: Sequence[str], show_output: bool) -> ChildProgram:
    log = next((Path(path) for flag, path in pairwise(arguments) if flag.lower() == "-logfile"), None)
    return ChildProgram(program, arguments, show_output=show_output, log=log)
