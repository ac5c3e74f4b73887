"""`--learners N`: starting and stopping the N - 1 processes that share this one's gradient steps."""

import logging
import multiprocessing
import os
import signal
import sys
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import torch
import torch.distributed as dist

from sparring.algorithms.catalog import build_learner
from sparring.algorithms.protocol import Learner
from sparring.config.behavior import BehaviorSettings, RewardSettings
from sparring.config.settings import RunSettings
from sparring.engines.watchdog import end_with_us
from sparring.errors import ConfigError, SparringError
from sparring.fast.choose import choose_devices
from sparring.fast.ranks import LostContact, Ranks
from sparring.fast.shared import JoinIn
from sparring.fast.threads import modest_threads
from sparring.spec import BehaviorSpec
from sparring.training.interrupts import SIGNALS

_PATIENCE = timedelta(minutes=5)  # of rank 0, for one collective
_IDLE = timedelta(days=20)  # of the others, which also wait while the game plays or is paused
_DYING_SECONDS = 1


class _Build(NamedTuple):
    """Rank 0's order to build a behavior's learner."""

    spec: BehaviorSpec
    settings: BehaviorSettings


def build_shared_learner(
    spec: BehaviorSpec, settings: BehaviorSettings, rng: np.random.Generator, ranks: Ranks
) -> Learner:
    """Build it on every rank. Reward models and cloning learn on rank 0 alone, so only it has them."""
    learner = build_learner(spec, settings, str(ranks.device), rng, ranks)
    streams = dict.fromkeys(settings.reward_signals, RewardSettings())
    bare = settings.model_copy(update={"reward_signals": streams, "behavioral_cloning": None})
    with ranks.leading(_Build(spec, bare)):
        return learner


@contextmanager
def followers(settings: RunSettings) -> Iterator[Ranks | None]:
    """Gives this process's place as rank 0, or None if it learns alone. Leaves no process behind."""
    size = settings.cluster_settings.learners
    if size == 1 or settings.checkpoint_settings.inference:
        yield None
        return
    _check_possible(settings)
    devices = choose_devices(size, settings.torch_settings.device)
    with ExitStack() as stack:
        store = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)), "store")
        stack.enter_context(_environment())
        stack.callback(_leave, devices[0])
        others = [stack.enter_context(_Follower(rank, devices, store)) for rank in range(1, size)]
        for follower in others:
            follower.await_start()
        try:
            yield _meet(0, devices, store)
        except LostContact as error:
            causes = [cause for follower in others if (cause := follower.cause_of_death())]
            what = " ".join(causes) or f"The other learners do not answer ({error})."
            raise SparringError(
                f"{what} What was learned has been saved. Go on with --resume, and any number of --learners."
            ) from error


class _Follower:
    """One process. It holds nothing of worth, so it is simply killed at the end."""

    def __init__(self, rank: int, devices: list[torch.device], store: Path) -> None:
        context = multiprocessing.get_context("spawn")
        self._rank = rank
        self._news, theirs = context.Pipe(duplex=False)
        self._process = context.Process(target=_follow, args=(rank, devices, store, theirs))
        with theirs:
            self._process.start()
        end_with_us(self._process.pid)

    def __enter__(self) -> "_Follower":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.join()
        self._news.close()

    def await_start(self) -> None:
        """The rendezvous would wait in vain for a process that has died on the way there."""
        try:
            self._news.recv()
        except EOFError:
            raise SparringError(
                f"Learner {self._rank} ended before it had started. In a script, a run with several learners "
                'must be started under `if __name__ == "__main__":`.'
            ) from None

    def cause_of_death(self) -> str | None:
        """None if it lives, or has only left because another did."""
        self._process.join(_DYING_SECONDS)
        with suppress(EOFError, OSError):
            if self._news.poll():
                return f"Learner {self._rank} failed with {self._news.recv().rstrip('.')}."
        code = self._process.exitcode
        return f"Learner {self._rank} ended with exit code {code}; memory may have run out." if code else None


def _follow(rank: int, devices: list[torch.device], store: Path, news: Connection) -> None:
    """The life of a follower, which lasts until rank 0 is gone."""
    for number in SIGNALS:  # They are for rank 0, which may have an update to finish.
        signal.signal(number, signal.SIG_IGN)
    logging.disable(logging.WARNING)  # Rank 0 says the same.
    news.send("started")
    try:
        ranks = _meet(rank, devices, store)
        with modest_threads():
            while True:
                _obey(ranks.next_order(), ranks)
    except LostContact:
        pass
    except Exception as error:
        news.send(traceback.format_exception_only(error)[0].splitlines()[0])
    os._exit(0)  # At once, since the others learn of it when its sockets close.


def _obey(order: _Build | JoinIn, ranks: Ranks) -> None:
    if isinstance(order, JoinIn):
        ranks.routines[order.routine](*order.arguments)
    else:  # Its steps join the routines.
        build_learner(order.spec, order.settings, str(ranks.device), np.random.default_rng(0), ranks)


def _meet(rank: int, devices: list[torch.device], store: Path) -> Ranks:
    """Orders and tables always go by gloo, in which a rank can wait without spinning."""
    size, device, hook = len(devices), devices[rank], sys.excepthook
    if device.type == "cuda":
        torch.cuda.set_device(device)
    try:
        dist.init_process_group(
            "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo",
            store=dist.FileStore(str(store), size),  # type: ignore[attr-defined]
            rank=rank,
            world_size=size,
            timeout=_IDLE if rank else _PATIENCE,
        )
    except RuntimeError as error:
        reason = str(error).partition("\n")[0]
        raise SparringError(f"The learners cannot reach each other: {reason} Pass --learners 1.") from error
    sys.excepthook = hook  # PyTorch's would outlast the run.
    return Ranks(rank, size, device)


def _leave(device: torch.device) -> None:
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
    if any(each is not None and each.trainer_type == "a3c" for each in behaviors):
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
