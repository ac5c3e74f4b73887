"""A gRPC server for one game, which passes its calls to the trainer's thread as bytes."""

import os
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from queue import Empty, SimpleQueue
from typing import Any

# gRPC reads these when it loads. It logs straight to the console, about failures that we report ourselves
# and about the fork that starts a player.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")

import grpc

from sparring.engines.unity.conversation import GOODBYE
from sparring.errors import GameError

_SERVICE = "communicator_objects.UnityToExternalProto"
_OPTIONS = (
    ("grpc.so_reuseport", 0),  # Or two trainers could share a port, and each other's games.
    # The most that protobuf can write. Our own limit is applied later: gRPC drops a message without a word.
    ("grpc.max_receive_message_length", 2**31 - 1),
)
_LAST_REPLY_SECONDS = 0.5

Inbox = SimpleQueue[tuple["Server", bytes]]


class Server:
    """Puts each request into `inbox`, and keeps the game waiting until `reply` is called."""

    def __init__(self, port: int, inbox: Inbox) -> None:
        self._inbox = inbox
        self._replies: SimpleQueue[bytes] = SimpleQueue()
        self._thread = _DaemonThread()
        methods = {"Exchange": grpc.unary_unary_rpc_method_handler(self._exchange)}
        handler = grpc.method_handlers_generic_handler(_SERVICE, methods)
        self._server = grpc.server(self._thread, handlers=[handler], options=_OPTIONS)
        try:
            for host in _loopback_hosts():
                self._server.add_insecure_port(f"{host}:{port}")
        except RuntimeError as error:
            self._server.start()  # Only a server that has started gives back the addresses it did bind.
            self.close()
            raise GameError(
                f"Port {port} is in use or not allowed. Stop the trainer or program that holds it, "
                "or give players other ports with --base-port."
            ) from error
        self._server.start()

    def reply(self, message: bytes) -> None:
        self._replies.put(message)

    def say_goodbye(self) -> None:
        """Answer the waiting call, and every later one, with the order to quit."""
        self._replies.put(GOODBYE)

    def close(self) -> None:
        self.say_goodbye()
        self._server.stop(_LAST_REPLY_SECONDS).wait()
        self._thread.shutdown()

    def _exchange(self, request: bytes, context: object) -> bytes:
        self._inbox.put((self, request))
        reply = self._replies.get()
        if reply is GOODBYE:
            self.say_goodbye()
        return reply


def take_requests(inbox: Inbox, timeout: float) -> Iterator[tuple[Server, bytes]]:
    """Sleep until a request arrives, `timeout` seconds at most, then take all that are there."""
    try:
        yield inbox.get(timeout=timeout)
    except Empty:
        return
    for _ in range(inbox.qsize()):
        yield inbox.get()


class _DaemonThread(Executor):
    """Runs calls one at a time. Python would wait for a ThreadPoolExecutor's unanswered call at exit."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        threading.Thread(target=self._work, name="unity-calls", daemon=True).start()

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._jobs.put((future, lambda: fn(*args, **kwargs)))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._jobs.put(None)

    def _work(self) -> None:
        for future, job in iter(self._jobs.get, None):
            try:
                future.set_result(job())
            except Exception as error:
                future.set_exception(error)


def _loopback_hosts() -> list[str]:
    """Games dial "localhost", which can mean either address."""
    try:
        with socket.socket(socket.AF_INET6) as probe:
            probe.bind(("::1", 0))
    except OSError:
        return ["127.0.0.1"]
    return ["127.0.0.1", "[::1]"]
