"""Starting or joining Ray. Nothing else imports it before `connected` has."""

import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import Any

from sparring.config.settings import ClusterSettings, RunSettings
from sparring.engines.unity.messages import parse_version
from sparring.errors import ConfigError

logger = logging.getLogger(__name__)

_DIAL_SECONDS = 5  # Ray itself would keep trying for minutes.
_LOCAL_STORE_BYTES = 1 << 30  # What is in flight is bounded. Ray would set a third of the memory aside.
_CLUSTER_SWITCH = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"
_FIRST_WITH_TOKENS = (2, 52)
_HARMLESS_QUESTION = "/ray.rpc.NodeInfoGcsService/GetClusterId"


@contextmanager
def connected(settings: RunSettings) -> Iterator[None]:
    """Does nothing without workers, or in a program that has called `ray.init` itself."""
    with ExitStack() as undo:
        if settings.workers:
            _connect(settings.cluster_settings, undo)
        yield


def _connect(cluster: ClusterSettings, undo: ExitStack) -> None:
    if find_spec("ray") is None:
        raise ConfigError('--workers needs Ray. Install it with: pip install "sparring[ray]"')
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    import ray

    if _wants_token() and parse_version(ray.__version__) < _FIRST_WITH_TOKENS:
        raise ConfigError(
            f"A token is set for Ray, but Ray {ray.__version__} ignores it, and would let anyone in. "
            'On every node, stop Ray, run pip install "ray>=2.52", and start it again.'
        )
    if ray.is_initialized():
        return
    if threading.current_thread() is threading.main_thread():  # Ray replaces the handler for good.
        undo.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM) or signal.SIG_DFL)
    undo.callback(ray.shutdown)
    address = None if cluster.ray_address == "local" else cluster.ray_address
    options = _own_ray(cluster.workers, undo) if address is None else {"address": _reachable(address)}
    logger.info("Starting Ray on this machine." if address is None else f"Joining Ray at {address}.")
    if (
        address is not None
        and sys.platform in ("win32", "darwin")
        and os.environ.get(_CLUSTER_SWITCH) not in ("1", "true")
    ):
        logger.warning(
            "On Windows and macOS, Ray keeps to one machine. For more, set %s=1 on every node before "
            "`ray start`, and here too. Ray does not support such clusters.",
            _CLUSTER_SWITCH,
        )
    try:
        ray.init(log_to_driver=False, logging_level=logging.ERROR, **options)
    except Exception as error:  # Ray has no one type for a refused token, another version or a missing node.
        raise ConfigError(
            f"Ray could not be {'started' if address is None else f'joined at {address}'}: {error}\n"
            "Run Sparring on a node of the cluster, with the cluster's Python, Ray and token."
        ) from error
    if address is not None:
        _check_locked(ray.get_runtime_context().gcs_address)


def _wants_token() -> bool:
    if mode := os.environ.get("RAY_AUTH_MODE"):
        return mode.lower() == "token"
    return bool(os.environ.get("RAY_AUTH_TOKEN") or os.environ.get("RAY_AUTH_TOKEN_PATH"))


def _check_locked(head: str) -> None:
    """Ask the head a question without a token. Joining proves nothing: some Rays that need none accept any."""
    import grpc

    with grpc.insecure_channel(head, [("grpc.enable_http_proxy", 0)]) as channel:
        try:
            channel.unary_unary(_HARMLESS_QUESTION)(b"", timeout=_DIAL_SECONDS)
        except grpc.RpcError:  # It wants a token, or TLS.
            return
    problem = f"The Ray cluster at {head} asks for no token, so whoever can reach it can run any code on it."
    remedy = "Start every node again with RAY_AUTH_MODE=token (docs/cluster.md)"
    if _wants_token():
        raise ConfigError(f"{problem} {remedy}, or set RAY_AUTH_MODE=disabled here to use it as it is.")
    logger.warning("%s %s.", problem, remedy)


def _own_ray(workers: int, undo: ExitStack) -> dict[str, Any]:
    """A Ray that listens on loopback only. On Linux it would otherwise take the machine's outward address."""
    from ray._private import ray_constants

    switch, before = _CLUSTER_SWITCH, ray_constants.ENABLE_RAY_CLUSTER
    undo.callback(os.environ.__setitem__, switch, str(int(before)))
    undo.callback(setattr, ray_constants, "ENABLE_RAY_CLUSTER", before)
    os.environ[switch], ray_constants.ENABLE_RAY_CLUSTER = "0", False  # for its processes, and for this one
    return {
        "address": "local",
        "num_cpus": workers,  # Slow games leave room for more workers than cores.
        "include_dashboard": False,
        "object_store_memory": _LOCAL_STORE_BYTES,
    }


def _reachable(address: str) -> str:
    host, _, port = address.rpartition(":")
    try:
        if address != "auto":
            socket.create_connection((host.strip("[]"), int(port)), _DIAL_SECONDS).close()
    except (OSError, UnicodeError) as error:
        raise ConfigError(
            f"No Ray answers at {address}: {error}. Give --ray the address that `ray start --head` printed."
        ) from error
    return address
