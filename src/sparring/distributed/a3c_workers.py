"""A3C across processes: each worker plays a game of its own, and learns into weights in shared memory.

The training process neither plays nor learns. It counts, reports and saves.
"""

import io
import logging
import pickle
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection, wait
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from sparring.algorithms.base import Algorithm, Metrics
from sparring.checkpoints.checkpoint import pack, unpack
from sparring.config.behavior import BehaviorSettings
from sparring.config.settings import RunSettings
from sparring.distributed.driver import POLL_SECONDS, RolloutConditions, WorkerDriver
from sparring.distributed.messages import NewBehavior, Request, WorkerJob, WorkerRollout
from sparring.distributed.worker import Worker
from sparring.engines.base import Engine
from sparring.errors import ConfigError, GameError, SparringError
from sparring.fast.actors import choose_actor
from sparring.fast.choose import build_algorithm
from sparring.nets.flat import AdamState
from sparring.nets.inputs import Normalizer
from sparring.ops.moments import Moments
from sparring.play.collector import Collector
from sparring.processes import CLOSING_SECONDS, ChildFunction, LogRelay, pickle_for_child, send_logs
from sparring.spec import BehaviorSpec
from sparring.terminal import Interrupts
from sparring.training.behavior import BehaviorTrainer
from sparring.training.trainer import Trainer

logger = logging.getLogger(__name__)

_ROLLOUT_EXCHANGES = 256  # Counted and not timed, so that a seeded run with one worker can be repeated.
_LAST_ROLLOUT_SECONDS = 5


def worker_count(settings: RunSettings) -> int:
    """How many A3C workers the settings ask for; 0 if no algorithm has workers of its own."""

    def most(behaviors: Iterable[BehaviorSettings | None]) -> int:
        return max((each.traits.workers for each in behaviors if each is not None), default=0)

    if settings.checkpoint_settings.inference:
        return 0
    return most(settings.behaviors.values()) or most([settings.default_settings])


class SharedModel(NamedTuple):
    """What makes a fresh algorithm in another process a `Replica` of this one."""

    optimizers: list[AdamState]  # in shared memory, with the weights that they train
    buffers: list[Tensor]  # in shared memory: what reward signals keep without an optimiser, such as counts
    state: bytes  # of the policy and the algorithm, since not all of them is trained: RND's target is not


class LearnTask(NamedTuple):
    """What an A3C worker is told of one behavior: how it stands over all workers."""

    step: int
    training: bool
    moments: list[Moments]  # of its normalisers
    model: SharedModel | None  # only in a worker's first task for the behavior


class WorkerUpdate(NamedTuple):
    """An update that a worker has made to the shared weights."""

    metrics: Metrics
    skipped: bool  # whether it was not finite
    moments: list[Moments]  # of what the normalisers saw in it


class Replica:
    """Ties an algorithm's optimisers to shared weights and statistics, which they then update without a lock.

    Normalisers are not shared so: a half-written variance would do real harm. Their moments travel in messages.
    """

    def __init__(self, algorithm: Algorithm, shared: list[AdamState]) -> None:
        self.algorithm, self._shared = algorithm, shared
        for optimizer, state in zip(algorithm.flat_optimizers, shared, strict=True):
            optimizer.join(state)
        modules = dict.fromkeys(
            module for each in algorithm.flat_optimizers for module in each.module.modules()
        )
        self._normalizers = [module for module in modules if isinstance(module, Normalizer)]
        self._adopted = self.moments()

    @classmethod
    def first(cls, algorithm: Algorithm) -> Self:
        """Put a copy of the algorithm's weights and optimiser states into shared memory."""
        copies: dict[int, Tensor] = {}  # Optimisers that update the same buffer must go on doing so.
        shared = []
        for optimizer in algorithm.flat_optimizers:
            values, storage = optimizer.values, optimizer.values.untyped_storage()
            whole = copies.setdefault(storage.data_ptr(), values.new_empty(0).set_(storage.clone()))
            own = whole.narrow(0, int(values.storage_offset()), len(values))
            parts = own, optimizer.means.clone(), optimizer.squares.clone(), torch.tensor(optimizer.steps)
            shared.append(AdamState(*(part.share_memory_() for part in parts)))
        return cls(algorithm, shared)

    @classmethod
    def of(cls, algorithm: Algorithm, model: SharedModel) -> Self:
        """Make a fresh algorithm a copy of the one that gave `model`."""
        policy_state, algorithm_state = unpack(torch.load(io.BytesIO(model.state), weights_only=True))
        algorithm.policy.load_state_dict(policy_state)
        algorithm.load_state_dict(algorithm_state)
        algorithm.streams.join_buffers(model.buffers)
        return cls(algorithm, model.optimizers)

    def share(self) -> SharedModel:
        """What another process needs for `of`."""
        file = io.BytesIO()
        states = [self.algorithm.policy.state_dict(), self.algorithm.state_dict()]
        torch.save(pack(states, "the state that a worker starts from"), file)
        return SharedModel(self._shared, self.algorithm.streams.share_buffers(), file.getvalue())

    def pull(self) -> None:
        """Copy the shared weights into this process's."""
        for optimizer in self.algorithm.flat_optimizers:
            optimizer.pull()

    def moments(self) -> list[Moments]:
        """The running mean and variance of each normaliser."""
        return [normalizer.moments for normalizer in self._normalizers]

    def new_moments(self) -> list[Moments]:
        """The statistics of the samples that this copy has seen since `adopt_moments`."""
        return [now.without(then) for now, then in zip(self.moments(), self._adopted, strict=True)]

    def add_moments(self, seen_elsewhere: list[Moments]) -> None:
        """Merge in the statistics of samples that another copy has seen."""
        self.adopt_moments([own.merged(new) for own, new in zip(self.moments(), seen_elsewhere, strict=True)])

    def adopt_moments(self, moments: list[Moments]) -> None:
        """Replace each normaliser's statistics."""
        self._adopted = moments
        for normalizer, each in zip(self._normalizers, moments, strict=True):
            normalizer.adopt(each)


class LearningBehavior:
    """In a worker: acts and learns with a replica. Each update ends a rollout, and is its output."""

    def __init__(
        self,
        spec: BehaviorSpec,
        settings: BehaviorSettings,
        rng: np.random.Generator,
        task: LearnTask,
        *,
        autograd: bool,
    ) -> None:
        assert task.model is not None
        torch.set_num_threads(1)  # The workers are the parallelism.
        algorithm = build_algorithm(spec, settings, rng, device="cpu", autograd=autograd)
        self._replica = Replica.of(algorithm, task.model)
        actor = choose_actor(algorithm.policy, settings.network_settings.deterministic, rng)
        self._collector = Collector(spec, actor, algorithm.policy.memory_size, record=True)
        self.episode_limit = settings.traits.episode_limit
        self._step = task.step
        self._update: WorkerUpdate | None = None

    def collector(self, opponent_team: int | None = None) -> Collector:
        return self._collector

    def start_rollout(self, task: LearnTask) -> None:
        self._step, self._update = task.step, None
        self._replica.adopt_moments(task.moments)
        if not task.training:
            self._collector.stop_recording()
            self._replica.pull()  # Other workers may have had the last word.

    def advance(self, decisions: int) -> bool:
        self._step += decisions
        algorithm, table = self._replica.algorithm, self._collector.table
        if table is None or not algorithm.ready(table):
            return False
        metrics, skipped = algorithm.train_on(self._collector.drain(), self._step)
        self._update = WorkerUpdate(metrics, skipped, self._replica.new_moments())
        return True

    def end_rollout(self) -> WorkerUpdate | None:
        return self._update


class A3CDriver(WorkerDriver[LearnTask, WorkerUpdate]):
    """Shares each behavior's model with the workers, and records the updates that they make to it."""

    def __init__(self, trainer: Trainer, engine: Engine) -> None:
        settings = trainer.run.settings
        size = worker_count(settings)
        if size > 1 and engine.started_by_hand:
            raise ConfigError(
                f"a3c has {size} workers, but the Unity Editor is a single game. Set workers to 1, or name a "
                "built player with --env."
            )

        def job_for(worker: int, restarts: int) -> WorkerJob:
            return WorkerJob.of(trainer.run, engine, worker, launch=restarts * size + worker)

        super().__init__(trainer, PipePool(size, job_for, settings.env_settings.max_lifetime_restarts))
        self._replicas: dict[str, Replica] = {}
        # By worker, the behaviors that it has found, and whether it has been sent each one's model.
        self._has_model: defaultdict[int, dict[str, bool]] = defaultdict(dict)

    def run(self, interrupts: Interrupts) -> None:
        """Return when training is over, and the updates that were under way then have been recorded."""
        super().run(interrupts)
        interrupts.hold()
        deadline = time.monotonic() + _LAST_ROLLOUT_SECONDS
        while any(self._unanswered[worker] for worker in self._pool.playing) and time.monotonic() < deadline:
            self._process(self._pool.receive())

    def _add_behavior(self, worker: int, name: str, new: NewBehavior) -> None:
        settings = self._trainer.run.settings.for_behavior(name)
        if not (settings.traits.workers or settings.frozen):
            raise ConfigError(
                f"The game's behavior {name!r} would train with {settings.trainer_type}, which cannot "
                "share a run with a3c. Give it trainer_type: a3c too."
            )
        behavior = self._trainer.add_behavior(name, new.spec, alone=new.alone, seen=new.seen)
        if name not in self._replicas:
            self._replicas[name] = Replica.first(behavior.algorithm)
        self._has_model[worker][name] = False

    def _tasks(self, worker: int) -> dict[str, LearnTask]:
        tasks, has_model = {}, self._has_model[worker]
        for name in has_model:
            behavior, replica = self._trainer.behaviors[name], self._replicas[name]
            model = None if has_model[name] else replica.share()
            tasks[name] = LearnTask(behavior.step, behavior.training, replica.moments(), model)
            has_model[name] = True
        return tasks

    def _record_output(
        self, worker: int, behavior: BehaviorTrainer, output: WorkerUpdate, conditions: RolloutConditions
    ) -> None:
        replica = self._replicas[behavior.name]
        replica.pull()
        replica.add_moments(output.moments)
        behavior.record_update(output.metrics, output.skipped)

    def _forget_worker(self, worker: int) -> None:
        self._has_model[worker].clear()


@dataclass
class _WorkerProcess:
    child: ChildFunction
    restarts: int  # of its number
    has_started: bool = False
    busy: bool = False  # with a request


class PipePool:
    """Workers as child processes, each with a pipe and one request at a time.

    Args:
        size: How many.
        job_for: Gives a job, from the worker's number and how often that has been restarted.
        max_restarts: How often a worker that dies is replaced.
    """

    def __init__(self, size: int, job_for: Callable[[int, int], WorkerJob], max_restarts: int) -> None:
        self._size, self._job_for, self._max_restarts = size, job_for, max_restarts
        self._workers: dict[int, _WorkerProcess] = {}
        self._relay = LogRelay()

    @property
    def playing(self) -> list[int]:
        return [number for number, worker in self._workers.items() if worker.has_started]

    def start(self) -> None:
        logger.info("Starting %d workers.", self._size)
        for number in range(self._size):
            self._launch(number, restarts=0)

    def free_slots(self) -> list[int]:
        return [number for number, worker in self._workers.items() if not worker.busy]

    def send(self, worker: int, request: Request[LearnTask]) -> None:
        self._workers[worker].busy = True
        self._workers[worker].child.send(request)

    def receive(self) -> list[tuple[int, WorkerRollout[WorkerUpdate] | None]]:
        ready = wait([worker.child.connection for worker in self._workers.values()], POLL_SECONDS)
        rollouts: list[tuple[int, WorkerRollout[WorkerUpdate] | None]] = []
        for number, worker in self._workers.items():
            if worker.child.connection not in ready:
                continue
            try:
                message = worker.child.connection.recv()
            except (EOFError, OSError):
                self._replace(number)
                rollouts.append((number, None))
                continue
            worker.has_started = True
            if isinstance(message, SparringError):
                raise message
            if isinstance(message, logging.LogRecord):
                self._relay(message, f"Worker {number}")
            else:
                worker.busy = False
                rollouts.append((number, message))
        return rollouts

    def close(self) -> None:
        """Stop the workers. Each notices at the end of its rollout and closes its game, or else is killed."""
        ChildFunction.stop_all([worker.child for worker in self._workers.values()], CLOSING_SECONDS)

    def _launch(self, number: int, restarts: int) -> None:
        job = pickle_for_child(
            self._job_for(number, restarts),
            "The game, its factory or a class of yours",
            "Create such objects inside a factory or a constructor.",
        )
        self._workers[number] = _WorkerProcess(ChildFunction(_serve, job), restarts)

    def _replace(self, number: int) -> None:
        dead = self._workers[number]
        ChildFunction.stop_all([dead.child], CLOSING_SECONDS)
        what = f"Worker {number} ended with exit code {dead.child.exit_status()}"
        if not (dead.has_started or dead.restarts):
            raise GameError(
                f"{what} before it had played. In a script, a3c must be started under "
                '`if __name__ == "__main__":`.'
            )
        if dead.restarts == self._max_restarts:
            raise GameError(
                f"{what}, after {dead.restarts} restarts. Its game may be crashing or running out of memory. "
                "To try for longer, raise max_lifetime_restarts."
            )
        logger.warning("%s. Another takes its place.", what)
        self._launch(number, dead.restarts + 1)


def _serve(connection: Connection, pickled_job: bytes) -> None:
    """A worker process: answer requests until the training process hangs up."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the game is closed
    job = pickle.loads(pickled_job)  # From the parent process, never from a file.
    send_logs(connection.send, job.log_level)
    build_behavior = partial(LearningBehavior, autograd=job.settings.torch_settings.autograd)
    worker = Worker(job, build_behavior, max_exchanges=_ROLLOUT_EXCHANGES)
    with suppress(EOFError, ConnectionError), closing(worker):
        try:
            while True:
                connection.send(worker.play(connection.recv()))
        except SparringError as error:
            connection.send(error)
