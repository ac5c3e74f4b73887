"""One launch of one game: finding and starting its player if it has one, and how long it may stay silent."""

import contextlib
import math
import os
import re
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path

from sparring.config.settings import EngineSettings
from sparring.engines.unity.conversation import Conversation, Received, Stage
from sparring.engines.unity.server import Server
from sparring.errors import GameError
from sparring.processes import ChildProgram


class UnityGame:
    """The Editor or a player, with the server that it talks to."""

    def __init__(
        self,
        number: int,
        port: int,
        server: Server,
        conversation: Conversation,
        timeout: float,
        follows_stop: bool,
    ) -> None:
        """`follows_stop` says that the Editor has left Play mode, and that this is the wait for its return."""
        self.number, self.port, self.timeout = number, port, timeout
        self.server, self.conversation = server, conversation
        self.player: ChildProgram | None = None  # None for the Editor
        self.deadline = math.inf  # Infinite while it is the game that waits for us.
        self.has_reported = False
        self._follows_stop = follows_stop
        self._reset_pending = False  # It was busy when the others were reset.

    @property
    def name(self) -> str:
        return f"Player {self.number} (port {self.port})" if self.player else "The Unity Editor"

    def attach(self, player: ChildProgram) -> None:
        self.player = player

    def receive(self, request: bytes, limit_mib: int) -> Received:
        if (needed := math.ceil(len(request) / 2**20)) > limit_mib:
            raise GameError(
                f"{self.name} sent a message of {len(request):,} bytes, and the limit is {limit_mib:,} MiB. "
                f"Raise env_settings.unity_message_mib (--unity-message-mib) to {needed} or more, "
                "or send less at once: fewer agents, or smaller or compressed images."
            )
        received = self.conversation.receive(request)
        self.has_reported |= bool(received.batches)
        return received

    def answer_at_once(self, received: Received) -> bool:
        """Answer a message that needs no actions. If it does need them, stop the clock and return False."""
        if received.reply is not None:
            self.send(received.reply)
        elif self._reset_pending:
            self._reset_pending = False
            self.send(self.conversation.reset())
        elif received.batches:
            self.deadline = math.inf
            return False
        elif self.has_reported:
            self.send(self.conversation.step([]))
        else:
            self.server.reply(self.conversation.step([]))  # The time allowed for a first decision runs on.
        return True

    def reset_later(self) -> None:
        """Reset a game that is not waiting for us, with the answer to its next message."""
        if self.conversation.stage in (Stage.READY, Stage.RECORDS):
            self._reset_pending = True
        elif self.deadline == math.inf:  # The handshake ends with a reset anyway.
            self.start_clock()

    def send(self, reply: bytes) -> None:
        self.server.reply(reply)
        self.start_clock()

    def start_clock(self) -> None:
        self.deadline = time.monotonic() + self.timeout

    def problem(self) -> str | None:
        """Why the message that we are waiting for will not come, and the remedy. None if it still may."""
        if self.deadline == math.inf:
            return None
        if self.player and (status := self.player.exit_status()) is not None:
            return self._explain_exit(status)
        return self._explain_silence() if time.monotonic() > self.deadline else None

    @property
    def has_left(self) -> bool:
        """Whether it is gone by choice, as opposed to having failed."""
        stage = self.conversation.stage
        return stage is Stage.GOODBYE or (self._follows_stop and stage is Stage.NOTHING)

    def output_tail(self) -> str:
        return self.player.output_tail() if self.player else ""

    def explain_goodbye(self) -> str:
        if self.has_reported:
            return f"{self.name} quit."
        return f"{self.name} quit before its first decision. Look for a call to Application.Quit()."

    def _explain_exit(self, status: int) -> str:
        how = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
        if self.has_reported:
            return f"{self.name} {how}."
        when = "it connected" if self.conversation.stage is Stage.NOTHING else "its first decision"
        return (
            f"{self.name} {how} before {when}. Check that the build runs when started by hand. "
            "On a machine without a display, add --no-graphics."
        )

    def _explain_silence(self) -> str:
        limit = f"{self.timeout:g} s"
        if self.has_reported:
            return (
                f"{self.name} sent nothing for {limit}. If it is only slow or paused, raise --timeout-wait."
            )
        if self.conversation.stage is not Stage.NOTHING:
            return (
                f"{self.name} connected, but no agent asked for a decision within {limit}. Check that an "
                "agent has Behavior Type Default, and a Decision Requester or calls to RequestDecision()."
            )
        if self.player:
            return (
                f"{self.name} did not connect within {limit}. Check that the build's first scene has an "
                "active Agent. If it is slow to start, raise --timeout-wait."
            )
        if self._follows_stop:
            return f"Play was not pressed again within {limit}, so the run ends."
        return (
            f"{self.name} did not connect to port {self.port} within {limit}. Start the trainer first, then "
            "press Play in a scene that has an active Agent. For more time, raise --timeout-wait."
        )


def end_games(games: Iterable[UnityGame], timeout: float) -> None:
    """Tell the games to quit, and kill the players that are left after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    with ExitStack() as stack:  # Every step is taken, even after an error or a second Ctrl-C.
        for game in games:
            game.server.say_goodbye()
            stack.callback(game.server.close)
            if game.player:
                # Until the handshake is over, a player takes a goodbye as the cue to play on alone.
                listens = game.conversation.stage not in (Stage.NOTHING, Stage.VERSIONS)
                stack.callback(game.player.stop, deadline if listens else 0.0)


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
