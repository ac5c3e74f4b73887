"""Starting or joining Ray. Nothing else imports it before `connected` has."""

import logging
import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import Any

from sparring.config.settings import ClusterSettings, RunSettings
from sparring.errors import ConfigError

logger = logging.getLogger(__name__)

_DIAL_SECONDS = 5  # Ray itself would keep trying for minutes.
_LOCAL_STORE_BYTES = 1 << 30  # What is in flight is bounded. Ray would set a third of the memory aside.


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

    if ray.is_initialized():
        return
    if threading.current_thread() is threading.main_thread():  # Ray replaces the handler for good.
        undo.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM) or signal.SIG_DFL)
    undo.callback(ray.shutdown)
    address = None if cluster.ray_address == "local" else cluster.ray_address
    options = _own_ray(cluster.workers, undo) if address is None else {"address": _reachable(address)}
    logger.info("Starting Ray on this machine." if address is None else f"Joining Ray at {address}.")
    try:
        ray.init(log_to_driver=False, logging_level=logging.ERROR, **options)
    except Exception as error:  # Ray has no one type for a refused token, another version or a missing node.
        raise ConfigError(
            f"Ray could not be {'started' if address is None else f'joined at {address}'}: {error}\n"
            "Run Sparring on a node of the cluster, with the cluster's Python, Ray and token."
        ) from error


def _own_ray(workers: int, undo: ExitStack) -> dict[str, Any]:
    """A Ray that listens on loopback only. On Linux it would otherwise take the machine's outward address."""
    from ray._private import ray_constants

    switch, before = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", ray_constants.ENABLE_RAY_CLUSTER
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
