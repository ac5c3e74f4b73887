"""One start of a game, and its socket. A message is its length in 4 little-endian bytes, and then a JSON object."""

import json
import math
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from sparring.errors import GameError
from sparring.processes import ChildProgram

Message = dict[str, Any]
_Result = TypeVar("_Result")

_HANDSHAKE = {"type": "handshake", "major_version": "0", "minor_version": "7"}
_LENGTH_BYTES = 4
_POLL_SECONDS = 0.2  # How often a wait looks at the program. On Windows, Ctrl-C is seen only then.
_QUIT_SECONDS = 3


class GameLost(GameError):
    """The game has hung up, died or gone silent. Starting it again may help."""

    def __init__(self, message: str, *, hung_up: bool = False) -> None:
        super().__init__(message)
        self.hung_up = hung_up


class Connection:
    """Listens at once, since a game dials only once. Port 0 stands for any that is free."""

    def __init__(self, port: int, timeout: float, most_mib: int) -> None:
        try:
            self._listener = socket.create_server(("127.0.0.1", port))
        except OSError as error:
            raise GameError(
                f"Cannot listen on port {port}: {error.strerror}. Stop the other trainer that uses it, or give both "
                "the game (--port=N) and env_kwargs.editor_port another."
            ) from error
        self._listener.settimeout(_POLL_SECONDS)
        self.port: int = self._listener.getsockname()[1]
        self.program: ChildProgram | None = None  # None for the editor's game
        self._socket: socket.socket | None = None
        self._timeout, self._most_mib = timeout, most_mib

    def greet(self) -> Message:
        """Wait for the game, and return its `env_info`."""
        how = (
            "Check that its scene"
            if self.program
            else "Start the trainer first, then press Play in a scene that"
        )
        silence = (
            f"did not connect to port {self.port} within {self._timeout:g} s. {how} has a Sync node in Training mode, "
            "and an AIController. For more time, raise --timeout-wait."
        )
        self._socket, _ = self._wait(self._listener.accept, time.monotonic() + self._timeout, silence)
        self._listener.close()
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.send(_HANDSHAKE)
        self.send({"type": "env_info"})
        return self.receive("env_info")

    def send(self, message: Message) -> None:
        """A failure shows at the next `receive`."""
        assert self._socket is not None
        text = json.dumps(message, separators=(",", ":")).encode()
        with suppress(OSError):
            self._socket.settimeout(self._timeout)
            self._socket.sendall(len(text).to_bytes(_LENGTH_BYTES, "little") + text)

    def receive(self, kind: str) -> Message:
        """The next message, which must be of this type."""
        deadline = time.monotonic() + self._timeout
        size = int.from_bytes(self._read(_LENGTH_BYTES, deadline), "little")
        if (needed := math.ceil(size / 2**20)) > self._most_mib:
            raise GameError(
                f"The game announced a message of {size:,} bytes, and the limit is {self._most_mib:,} MiB. If that is "
                f"meant, raise env_kwargs.message_mib to {needed}. Otherwise use fewer agents or smaller images."
            )
        text = self._read(size, deadline)
        try:
            message = json.loads(text)
        except (ValueError, RecursionError):
            message = None
        if not isinstance(message, dict) or message.get("type") != kind:
            raise GameError(
                f"The game sent {bytes(text[:100])!r}, where a JSON object of the type {kind!r} was due. "
                "Check that it uses the Godot RL Agents plugin, with its sync.gd unchanged."
            )
        return message

    def output_tail(self) -> str:
        return self.program.output_tail() if self.program else ""

    def close(self, *, politely: bool = True) -> None:
        """Tell the game to quit, and kill what is left of it. Safe to call twice."""
        connection, program = self._socket, self.program
        try:
            if connection is not None and politely:
                self.send({"type": "close"})
            if program is not None:
                program.stop(time.monotonic() + _QUIT_SECONDS if connection and politely else 0)
        finally:
            self._socket = self.program = None
            self._listener.close()
            if connection is not None:
                connection.close()

    def _read(self, size: int, deadline: float) -> bytearray:
        assert self._socket is not None
        connection, data, filled = self._socket, bytearray(size), 0
        connection.settimeout(_POLL_SECONDS)
        silence = (
            f"sent nothing for {self._timeout:g} s. An error in a script stops it so. If it is only slow or paused, "
            "raise --timeout-wait."
        )
        while filled < size:
            count = self._wait(lambda: connection.recv_into(memoryview(data)[filled:]), deadline, silence)  # noqa: B023
            if not count:
                raise GameLost("The game has closed the connection.", hung_up=True)
            filled += count
        return data

    def _wait(self, attempt: Callable[[], _Result], deadline: float, silence: str) -> _Result:
        while True:
            try:
                return attempt()
            except TimeoutError:
                pass
            except OSError as error:
                raise GameLost(
                    f"The connection to the game broke: {error.strerror}.", hung_up=True
                ) from error
            if self.program is not None and (status := self.program.exit_status()) is not None:
                raise GameLost(f"The game exited with status {status}.")
            if time.monotonic() > deadline:
                raise GameLost(f"The game {silence}")
