"""Finding, starting and ending a built Unity player."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import IO

from sparring.config.settings import EngineSettings
from sparring.engines.watchdog import end_with_us, kill_with_descendants
from sparring.errors import GameError

_TAIL_LINES, _TAIL_BYTES = 20, 4096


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


class Player:
    """A running player. It is detached from the terminal, so that Ctrl-C reaches only the trainer."""

    def __init__(
        self,
        program: Path,
        arguments: Sequence[str],
        show_output: bool,
        working_folder: Path | None = None,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        after_flag = pairwise(arguments)
        self._log = next((Path(path) for flag, path in after_flag if flag.lower() == "-logfile"), None)
        # A player that cannot start, as for a missing library, says so here and not in its log.
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `end`)
        output = None if show_output else self._output
        # On Windows, a launch script in our console would die with it, and hide its player from the watchdog.
        apart = "CREATE_NEW_PROCESS_GROUP" if show_output else "CREATE_NO_WINDOW"
        try:
            self._process = subprocess.Popen(
                [program, *arguments],
                cwd=working_folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                creationflags=getattr(subprocess, apart, 0),
            )
        except OSError as error:
            self._output.close()
            remedy = "Check that it is a complete build for this operating system and processor."
            if isinstance(error, PermissionError):
                remedy = "Make it executable (chmod +x), on a drive that allows programs."
            raise GameError(f"Cannot run the player {program}: {error.strerror}. {remedy}") from error
        end_with_us(self._process.pid)

    def exit_status(self) -> int | None:
        """None while it runs. Negative if a signal ended it."""
        return self._process.poll()

    def last_words(self) -> str:
        """The end of its log and of its console output, as paragraphs to add to a message."""
        tails = {"its output": _tail(self._output)}
        if self._log:
            with contextlib.suppress(OSError), self._log.open("rb") as log:
                tails[str(self._log)] = _tail(log)
        return "".join(f"\nThe end of {source}:\n{tail}" for source, tail in tails.items() if tail)

    def end(self, deadline: float) -> None:
        """Kill it, unless it exits by itself before `time.monotonic()` reaches `deadline`."""
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(max(deadline - time.monotonic(), 0))
        finally:
            # All that it started goes too, as the program may be a script that started the real player.
            if sys.platform == "win32":
                kill_with_descendants(self._process.pid)
            else:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._process.pid, signal.SIGKILL)
            self._process.kill()
            self._process.wait()
            self._output.close()


def _tail(file: IO[bytes]) -> str:
    file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
    lines = file.read().decode(errors="replace").strip().splitlines()
    return "\n".join(f"    {line}" for line in lines[-_TAIL_LINES:])
