"""`--learners N`: starting and stopping the N - 1 processes that share this one's gradient steps."""

import logging
import os
import pickle
import signal
import sys
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import psutil
import torch
import torch.distributed as dist

from sparring.algorithms.base import Algorithm
from sparring.config.behavior import BehaviorSettings
from sparring.config.registry import adopt
from sparring.config.rewards import RewardSettings
from sparring.config.settings import RunSettings
from sparring.errors import ConfigError, SparringError
from sparring.fast.choose import build_algorithm
from sparring.fast.hardware import choose_devices, modest_threads
from sparring.fast.shared import JoinIn, LostContact, Ranks
from sparring.processes import ChildFunction, pickle_for_child
from sparring.spec import BehaviorSpec
from sparring.terminal import SIGNALS
from sparring.training.prepare import BuildShared

_COLLECTIVE_TIMEOUT = timedelta(minutes=5)  # of rank 0, for one collective
_IDLE_TIMEOUT = timedelta(days=20)  # of the others, which also wait while the game plays or is paused
_DYING_SECONDS = 1


@contextmanager
def extra_learners(settings: RunSettings) -> Iterator[BuildShared | None]:
    """Start the other ranks, and give a function that builds an algorithm on all. Leaves no process behind.

    Gives None if this process learns alone.
    """
    size = settings.cluster_settings.learners
    if size == 1 or settings.checkpoint_settings.inference:
        yield None
        return
    _check_possible(settings)
    devices = choose_devices(size, settings.torch_settings.device)
    with ExitStack() as stack:
        store = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)), "store")
        stack.enter_context(_environment())
        stack.callback(_leave_group, devices[0])
        others: dict[int, ChildFunction] = {}
        for rank in range(1, size):
            others[rank] = ChildFunction(_serve, rank, devices, store)
            stack.callback(ChildFunction.stop_all, [others[rank]], patience=0)  # It holds nothing of worth.
        for rank, child in others.items():
            _await_start(rank, child)
        try:
            yield partial(_build_on_all_ranks, _join_group(0, devices, store), settings)
        except LostContact as error:
            causes = [cause for rank, child in others.items() if (cause := _failure_of(rank, child))]
            what = " ".join(causes) or f"The other learners do not answer ({error})."
            raise SparringError(
                f"{what} What was learned has been saved. Go on with --resume, and any number of --learners."
            ) from error


def _build_on_all_ranks(
    ranks: Ranks, run: RunSettings, spec: BehaviorSpec, settings: BehaviorSettings, rng: np.random.Generator
) -> Algorithm:
    """Build the algorithm here and on the other ranks. Only rank 0's has reward models and cloning."""
    autograd = run.torch_settings.autograd
    algorithm = build_algorithm(spec, settings, rng, autograd=autograd, ranks=ranks)
    streams = dict.fromkeys(settings.reward_signals, RewardSettings(module="extrinsic"))
    bare = settings.model_copy(update={"reward_signals": streams, "behavioral_cloning": None})
    order = pickle_for_child(
        (spec, bare, autograd, run.user_classes()),
        "A class of yours",
        "Create such objects inside its constructor.",
    )
    with ranks.leading(order):
        return algorithm


def _await_start(rank: int, child: ChildFunction) -> None:
    """Wait until a learner runs, since the rendezvous would wait in vain for one that has died."""
    try:
        child.connection.recv()
    except EOFError:
        raise SparringError(
            f"Learner {rank} ended before it had started. In a script, a run with several learners "
            'must be started under `if __name__ == "__main__":`.'
        ) from None


def _failure_of(rank: int, child: ChildFunction) -> str | None:
    """Say how a learner has failed. None if it lives, or has only left because another did."""
    code = child.exit_status(_DYING_SECONDS)
    with suppress(EOFError, OSError):
        if child.connection.poll():
            return f"Learner {rank} failed with {child.connection.recv().rstrip('.')}."
    return f"Learner {rank} ended with exit code {code}; memory may have run out." if code else None


def _serve(connection: Connection, rank: int, devices: list[torch.device], store: Path) -> None:
    """A further learner's process: carry out rank 0's orders until it is gone."""
    for number in SIGNALS:  # They are for rank 0, which may have an update to finish.
        signal.signal(number, signal.SIG_IGN)
    logging.disable(logging.WARNING)  # Rank 0 says the same.
    connection.send("started")
    try:
        ranks = _join_group(rank, devices, store)
        with modest_threads():
            while True:
                _carry_out(ranks.next_order(), ranks)
    except LostContact:
        pass
    except Exception as error:
        connection.send(traceback.format_exception_only(error)[0].splitlines()[0])
    os._exit(0)  # At once, since the others learn of it when its sockets close.


def _carry_out(order: JoinIn | bytes, ranks: Ranks) -> None:
    """Share in a gradient step, or build an algorithm, whose steps then join the routines."""
    if isinstance(order, JoinIn):
        ranks.routines[order.routine](*order.arguments)
    else:
        spec, settings, autograd, classes = pickle.loads(order)  # From rank 0, never from a file.
        adopt(classes)
        build_algorithm(spec, settings, np.random.default_rng(0), autograd=autograd, ranks=ranks)


def _join_group(rank: int, devices: list[torch.device], store: Path) -> Ranks:
    """Join the process group. Orders and tables always go by gloo, in which a rank can wait without spinning."""
    size, device, hook = len(devices), devices[rank], sys.excepthook
    if device.type == "cuda":
        torch.cuda.set_device(device)
    try:
        dist.init_process_group(
            "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo",
            store=dist.FileStore(str(store), size),  # type: ignore[attr-defined]
            rank=rank,
            world_size=size,
            timeout=_IDLE_TIMEOUT if rank else _COLLECTIVE_TIMEOUT,
        )
    except RuntimeError as error:
        reason = str(error).partition("\n")[0]
        raise SparringError(f"The learners cannot reach each other: {reason} Pass --learners 1.") from error
    sys.excepthook = hook  # PyTorch's would outlast the run.
    return Ranks(rank, size, device)


def _leave_group(device: torch.device) -> None:
    if not dist.is_initialized():
        return
    if device.type == "cuda":  # NCCL's orderly end may wait for the others.
        dist.distributed_c10d._abort_process_group()
    else:
        dist.destroy_process_group()


@contextmanager
def _environment() -> Iterator[None]:
    """Keep all traffic on loopback. Have a failure of NCCL's raised where it happens, not end the process."""
    interfaces = psutil.net_if_addrs().items()
    loopback = next((name for name, own in interfaces if "127.0.0.1" in [each.address for each in own]), None)
    if loopback is None:
        raise SparringError(
            "No network interface has the address 127.0.0.1. Bring it up, or pass --learners 1."
        )
    wanted = {
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": f"={loopback}",
        "NCCL_IB_DISABLE": "1",
        "TORCH_NCCL_BLOCKING_WAIT": "1",
        "TORCH_NCCL_ASYNC_ERROR_HANDLING": "0",
    }
    before = {name: os.environ[name] for name in wanted if name in os.environ}
    os.environ.update(wanted)
    try:
        yield
    finally:
        for name in wanted:
            del os.environ[name]
        os.environ.update(before)


def _check_possible(settings: RunSettings) -> None:
    behaviors = [*settings.behaviors.values(), settings.default_settings]
    if any(each is not None and each.traits.workers for each in behaviors):
        raise ConfigError(
            "--learners does not apply to a3c, whose workers each learn already. "
            "Raise hyperparameters.workers instead."
        )
    if not (dist.is_available() and dist.is_gloo_available()):
        raise ConfigError("--learners needs torch.distributed, which this PyTorch lacks. Pass --learners 1.")
    if dist.is_initialized():
        raise ConfigError(
            "--learners starts its own processes, but this one is in a torch.distributed group already. "
            "Start it without torchrun, and one such run at a time."
        )
