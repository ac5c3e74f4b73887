"""Finding an installed StarCraft II and its maps, and driving one process of it through a websocket."""

import contextlib
import os
import socket
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import websocket
from google.protobuf.message import DecodeError
from s2clientprotocol import sc2api_pb2 as api

from sparring.config.fields import did_you_mean
from sparring.errors import GameError
from sparring.processes import ChildProgram

_GAME_SOURCE = "https://github.com/Blizzard/s2client-proto#downloads"
_MAP_SOURCE = "https://github.com/google-deepmind/pysc2#get-the-maps"
# The usual root folder, and the program inside a version's folder.
_PLACES = {
    "win32": ("C:/Program Files (x86)/StarCraft II", "SC2_x64.exe"),
    "darwin": ("/Applications/StarCraft II", "SC2.app/Contents/MacOS/SC2"),
    "linux": ("~/StarCraftII", "SC2_x64"),
}

_HOST = "127.0.0.1"
_RETRY_SECONDS = 0.05
_QUIT_SECONDS = 3.0
_ALREADY_ENDED = "Game has already ended"  # Harmless: the next observation has the result.


class Install(NamedTuple):
    """The newest version of the game, and how to start it."""

    root: Path
    program: Path
    working_folder: Path | None
    environment: dict[str, str]
    arguments: tuple[str, ...] = ()


class GameMap(NamedTuple):
    path: str  # inside the Maps folder
    data: bytes


def find_install(platform: str = sys.platform) -> Install:
    usual_root, program = _PLACES.get(platform, _PLACES["linux"])
    root = Path(os.environ.get("SC2PATH") or usual_root).expanduser().absolute()
    versions = [each for each in (root / "Versions").glob("Base*") if each.name[4:].isdecimal()]
    versions = [each for each in versions if (each / program).is_file()]
    if not versions:
        raise GameError(
            f"StarCraft II is not in {root}: there is no Versions/BaseNNNNN/{program}. Set SC2PATH to its folder, "
            f"or get it from Blizzard ({_GAME_SOURCE}). --env builtin:MoveToBeacon is a simulation that needs no game."
        )
    newest = max(versions, key=lambda version: int(version.name[4:]))
    environment = dict(os.environ)
    if platform == "linux":
        folders = [environment.get("LD_LIBRARY_PATH"), str(root / "Libs")]
        environment["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))
    working_folder = root / "Support64" if platform == "win32" else None
    # Where the game has graphics, every copy would otherwise take the whole screen.
    arguments = ("-displayMode", "0") if platform in ("win32", "darwin") else ()
    return Install(root, newest / program, working_folder, environment, arguments)


def read_map(root: Path, name: str) -> GameMap:
    folder = root / "Maps" / "mini_games"
    maps = {path.stem: path for path in sorted(folder.glob("*.SC2Map"))}
    if name not in maps:
        present = f" It has: {', '.join(maps)}." if maps else ""
        raise GameError(
            f"There is no map {name!r} in {folder}.{did_you_mean(name, maps)}{present} "
            f"The mini-games are a separate download: {_MAP_SOURCE}."
        )
    try:
        return GameMap(f"mini_games/{name}.SC2Map", maps[name].read_bytes())
    except OSError as error:
        raise GameError(f"Cannot read {maps[name]}: {error.strerror}. Check its permissions.") from error


class Connection:
    """Starts the game at once. Responses come in the order of their requests, which may be sent ahead."""

    def __init__(self, install: Install, port: int, timeout: float) -> None:
        self._port, self._timeout = port, timeout
        self._socket: websocket.WebSocket | None = None
        self._sent = self._received = 0
        self._folder = tempfile.TemporaryDirectory(prefix="sparring-sc2-", ignore_cleanup_errors=True)
        arguments = ["-listen", _HOST, "-port", str(port), *install.arguments]
        arguments += ["-dataDir", f"{install.root}{os.sep}", "-tempDir", f"{self._folder.name}{os.sep}"]
        try:
            self._process = ChildProgram(
                install.program,
                arguments,
                working_folder=install.working_folder,
                environment=install.environment,
            )
        except GameError:
            self._folder.cleanup()
            raise

    def connect(self) -> None:
        """Wait for the game. While it loads it refuses connections, and then answers 404 for a time."""
        deadline = time.monotonic() + self._timeout
        while self._process.exit_status() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError, websocket.WebSocketException):
                # A socket of our own, or the library would follow the environment's proxy settings.
                plain = socket.create_connection((_HOST, self._port), self._timeout)
                plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                address = f"ws://{_HOST}:{self._port}/sc2api"
                self._socket = websocket.create_connection(address, socket=plain, redirect_limit=0)
                return
            time.sleep(_RETRY_SECONDS)
        raise self._lost(f"did not listen on port {self._port} within {self._timeout} s")

    def ask(self, kind: str, **fields: Any) -> Any:
        """Send a request, and return the field of the same name in its `Response`."""
        self.send(kind, **fields)
        return getattr(self.receive(), kind)

    def send(self, kind: str, **fields: Any) -> None:
        """`kind` names a field of `Request`, such as "step", and `fields` fill it."""
        assert self._socket is not None
        self._sent += 1
        body: dict[str, Any] = {kind: fields}
        request = api.Request(id=self._sent, **body)
        try:
            self._socket.send_binary(request.SerializeToString())
        except (OSError, websocket.WebSocketException) as error:
            raise self._lost("closed the connection") from error

    def receive(self) -> api.Response:
        assert self._socket is not None
        try:
            opcode, data = self._socket.recv_data()
            if opcode == websocket.ABNF.OPCODE_CLOSE:
                raise self._lost("closed the connection")
            response = api.Response.FromString(data)
        except websocket.WebSocketTimeoutException as error:
            raise self._lost(f"did not answer within {self._timeout} s") from error
        except (OSError, websocket.WebSocketException) as error:
            raise self._lost("closed the connection") from error
        except DecodeError as error:
            raise GameError("StarCraft II sent something that is not a Response. Check SC2PATH.") from error
        self._received += 1
        if response.HasField("id") and response.id != self._received:
            raise GameError(f"StarCraft II answered request {response.id} in place of {self._received}.")
        _check_errors(response)
        return response

    def close(self) -> None:
        """Call once."""
        deadline = time.monotonic()
        if self._socket is not None:
            with contextlib.suppress(OSError, websocket.WebSocketException):
                self._socket.send_binary(api.Request(quit=api.RequestQuit()).SerializeToString())
                deadline += _QUIT_SECONDS
        try:
            self._process.stop(deadline)
        finally:
            if self._socket is not None:
                self._socket.shutdown()
            self._folder.cleanup()

    def _lost(self, symptom: str) -> GameError:
        if (status := self._process.exit_status()) is not None:
            symptom = f"exited with status {status}"
        advice = "raise --timeout-wait" if "within" in symptom else "continue with --resume"
        return GameError(
            f"StarCraft II {symptom}. Check that it runs by itself, and {advice}.{self._process.output_tail()}"
        )


def _check_errors(response: api.Response) -> None:
    errors = [error for error in response.error if _ALREADY_ENDED not in error]
    kind = response.WhichOneof("response")
    if kind in ("create_game", "join_game", "restart_game") and getattr(response, kind).HasField("error"):
        reply = getattr(response, kind)
        errors.append(f"{reply.Error.Name(reply.error)} {reply.error_details}".strip())
    if errors:
        raise GameError(
            f"StarCraft II refused {kind or 'a request'}: {'; '.join(errors)}. "
            "Check that the map is a single-player mini-game, and that the game is up to date."
        )
