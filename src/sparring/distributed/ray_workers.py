"""`--workers N`: Ray actors play with copies of the policies, and the training process learns from their steps."""

import logging
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import ray
from ray.exceptions import RayError, RayTaskError

from sparring.config.behavior import BehaviorSettings
from sparring.distributed.driver import POLL_SECONDS, RolloutBuffer, RolloutConditions, WorkerDriver
from sparring.distributed.messages import NewBehavior, Request, WorkerJob, WorkerRollout
from sparring.distributed.worker import Worker
from sparring.engines.base import Engine
from sparring.errors import ConfigError, GameClosed, GameError, GameUnusable, SparringError
from sparring.experience.table import Experience, Table
from sparring.nets.policy import Policy
from sparring.play.collector import PolicyCollector
from sparring.processes import LogRelay, send_logs
from sparring.spec import BehaviorSpec
from sparring.training.behavior import BehaviorTrainer
from sparring.training.trainer import Trainer

logger = logging.getLogger(__name__)

LAG, DISCARDED, WORKERS = "Workers/Policy Lag", "Workers/Discarded Share", "Workers/Playing"
MAX_LAG = 4  # updates. An on-policy algorithm discards steps that were played with older weights.
REQUESTS_AHEAD = 2  # Each worker has one to play and one waiting. That is the whole queue.
_SHARE_IN_FLIGHT = 0.5  # of an update's steps: the most that workers play before they get new weights
_OFF_POLICY_STALENESS = 8  # An off-policy algorithm puts up with weights that are so many times older.
_ROLLOUT_SECONDS = 0.5

_CLOSING_SECONDS = 6
_MAX_FAILURES_IN_A_ROW = 3
_START_WARNING_SECONDS = 60  # before workers that have not started are mentioned
_SILENT_TIMEOUTS = 5  # A worker may spend several on a game that hangs, and on starting it again.
_MIN_SILENCE_SECONDS = 300  # It may also be compiling.
_LONGEST_COUNTED_PAUSE = (
    30  # seconds between two polls. Ray fetches another node's answer only during a poll.
)


class PublishedWeights(NamedTuple):
    """A policy's state in Ray's object store. A worker fetches it only if the version is new."""

    version: int
    reference: Any


class PlayTask(NamedTuple):
    """How a Ray worker is to play one behavior."""

    weights: PublishedWeights
    opponents: dict[int, PublishedWeights]  # under self-play: for each team but the learning one
    transitions: int | None  # that make a rollout; None if the behavior is not learning


class PlayingBehavior:
    """In a worker: acts with published weights, and gives the experience as its output."""

    episode_limit = 0

    def __init__(
        self, spec: BehaviorSpec, settings: BehaviorSettings, rng: np.random.Generator, task: PlayTask
    ) -> None:
        self._spec, self._settings, self._rng = spec, settings, rng
        self._transitions = task.transitions
        # By team of opponents, and None for the behavior's own.
        self._collectors: dict[int | None, PolicyCollector] = {}
        self._versions: dict[int | None, int] = {}

    def collector(self, opponent_team: int | None = None) -> PolicyCollector:
        if opponent_team not in self._collectors:
            policy = self._settings.algorithm.build_policy(self._spec, self._settings).requires_grad_(False)
            self._collectors[opponent_team] = PolicyCollector(
                policy, self._settings.network_settings.deterministic, self._rng, record=opponent_team is None
            )
        return self._collectors[opponent_team]

    def start_rollout(self, task: PlayTask) -> None:
        for team, weights in [(None, task.weights), *task.opponents.items()]:
            if self._versions.get(team) != weights.version:
                self.collector(team).load_weights(ray.get(weights.reference))
                self._versions[team] = weights.version
        self._transitions = task.transitions
        if task.transitions is None:
            self.collector().stop_recording()

    def advance(self, decisions: int) -> bool:
        table = self.collector().table
        return table is not None and self._transitions is not None and table.transitions >= self._transitions

    def end_rollout(self) -> Experience | None:
        return None if self.collector().table is None else self.collector().drain()


class RayDriver(WorkerDriver[PlayTask, Experience]):
    """Publishes weights to the workers, and learns from the experience that they send."""

    def __init__(self, trainer: Trainer, engine: Engine) -> None:
        settings = trainer.run.settings
        job_for = partial(WorkerJob.of, trainer.run, engine)
        super().__init__(trainer, RayPool(settings.workers, job_for, settings.env_settings.timeout_wait))
        self._buffers: dict[str, RolloutBuffer] = {}
        self._published: dict[Hashable, PublishedWeights] = {}

    def _add_behavior(self, worker: int, name: str, new: NewBehavior) -> None:
        behavior = self._trainer.add_behavior(name, new.spec, alone=new.alone, seen=new.seen)
        if name not in self._buffers:
            table = Table(new.spec, behavior.policy.memory_size) if behavior.training else None
            self._buffers[name] = RolloutBuffer(table, self._trainer.run.settings.env_settings.num_envs)
            behavior.learn_from(self._buffers[name])

    def _tasks(self, worker: int) -> dict[str, PlayTask]:
        return {name: self._task(behavior) for name, behavior in self._trainer.behaviors.items()}

    def _record_output(
        self, worker: int, behavior: BehaviorTrainer, output: Experience, conditions: RolloutConditions
    ) -> None:
        if not behavior.training:
            return
        buffer, lag = self._buffers[behavior.name], behavior.updates - conditions.updates[behavior.name]
        metrics = {WORKERS: float(len(self._pool.playing))}
        if lag > MAX_LAG and not behavior.settings.traits.off_policy:
            buffer.forget(worker)
            behavior.record_metrics(metrics | {DISCARDED: 1.0})
        else:
            buffer.add(worker, output)
            behavior.record_metrics(metrics | {DISCARDED: 0.0, LAG: float(lag)})

    def _forget_worker(self, worker: int) -> None:
        for buffer in self._buffers.values():
            buffer.forget(worker)

    def _learn(self) -> None:
        for name, buffer in self._buffers.items():
            # With a buffer smaller than one rollout from each worker, lag would grow with their number.
            if buffer.rollouts >= len(self._pool.playing):
                self._trainer.behaviors[name].learn()

    def _task(self, behavior: BehaviorTrainer) -> PlayTask:
        opponents = {
            team: self._publish((behavior.name, team), collector.version, collector.policy)
            for team, collector in self._trainer.league.opponents(behavior.name).items()
        }
        weights = self._publish(behavior.name, behavior.updates, behavior.policy)
        return PlayTask(
            weights, opponents, self._rollout_transitions(behavior) if behavior.training else None
        )

    def _publish(self, key: Hashable, version: int, policy: Policy) -> PublishedWeights:
        """Put a new version into Ray's object store, which frees it once no request mentions it."""
        if key not in self._published or self._published[key].version != version:
            self._published[key] = PublishedWeights(version, ray.put(policy.copied_weights()))
        return self._published[key]

    def _rollout_transitions(self, behavior: BehaviorTrainer) -> int:
        traits = behavior.settings.traits
        steps = traits.rollout_steps * (_OFF_POLICY_STALENESS if traits.off_policy else 1)
        return max(int(steps * _SHARE_IN_FLIGHT / REQUESTS_AHEAD / max(len(self._pool.playing), 1)), 1)


class _RayActor:
    """A worker as Ray runs it. Each answer brings what it has logged."""

    def __init__(self, job: WorkerJob) -> None:
        self._logs: list[logging.LogRecord] = []
        send_logs(self._logs.append, job.log_level)
        self.worker = Worker(job, PlayingBehavior, max_seconds=_ROLLOUT_SECONDS)
        self._has_answered = False

    def play(self, request: Request[PlayTask]) -> tuple[WorkerRollout[Experience], list[logging.LogRecord]]:
        """The first answer comes at once, so that a game that hangs is not taken for a lack of nodes."""
        rollout: WorkerRollout[Experience] = (
            self.worker.play(request) if self._has_answered else WorkerRollout()
        )
        self._has_answered = True
        logs, self._logs[:] = self._logs.copy(), []
        return rollout, logs

    def close(self) -> None:
        self.worker.close()


@dataclass
class _RemoteWorker:
    actor: Any
    failures: int  # of those that had its number, since one of them last played
    calls: deque[Any] = field(default_factory=deque)
    has_answered: bool = False  # Until then, it may be waiting for a node.
    has_played: bool = False
    silence: float = 0.0  # seconds since its last call, and so since its last answer


class RayPool:
    """Workers as Ray actors. Ray holds one back until some node has a CPU for it.

    Args:
        size: How many.
        job_for: Gives a job, from the worker's number and how many have been launched before it.
        timeout: The seconds for which a worker waits for its game.
    """

    def __init__(self, size: int, job_for: Callable[[int, int], WorkerJob], timeout: float) -> None:
        self._size, self._job_for, self._launches = size, job_for, 0
        self._max_silence = max(_SILENT_TIMEOUTS * timeout, _MIN_SILENCE_SECONDS)
        self._remote = ray.remote(num_cpus=1, scheduling_strategy="SPREAD")(_RayActor)
        self._workers: dict[int, _RemoteWorker] = {}
        self._relay = LogRelay()
        self._anyone_has_played = False
        self._check_start_at: float | None = None
        self._polled_at = time.monotonic()

    @property
    def playing(self) -> list[int]:
        return sorted(number for number, worker in self._workers.items() if worker.has_played)

    def start(self) -> None:
        for number in range(self._size):
            self._launch(number, failures=0)

    def free_slots(self) -> list[int]:
        """A worker has one slot until it plays, since a second request would only grow stale."""
        return [
            number
            for number, worker in self._workers.items()
            for _ in range(len(worker.calls), REQUESTS_AHEAD if worker.has_played else 1)
        ]

    def send(self, worker: int, request: Request[PlayTask]) -> None:
        remote = self._workers[worker]
        remote.calls.append(remote.actor.play.remote(request))
        remote.silence = 0.0

    def receive(self) -> list[tuple[int, WorkerRollout[Experience] | None]]:
        calls = [call for worker in self._workers.values() for call in worker.calls]
        ray.wait(calls, timeout=POLL_SECONDS)
        ready, now = set(ray.wait(calls, num_returns=len(calls), timeout=0)[0]), time.monotonic()
        # A slow callback or update keeps this process from listening, which is not the workers' silence.
        waited, self._polled_at = min(now - self._polled_at, _LONGEST_COUNTED_PAUSE), now
        answers = [
            (number, rollout)
            for number in list(self._workers)
            for rollout in self._answers(number, ready, waited)
        ]
        self._warn_of_late_starts()
        return answers

    def close(self) -> None:
        """Kill the workers, after giving those that play the time to close their games."""
        workers, self._workers = self._workers.values(), {}
        try:
            if closings := [worker.actor.close.remote() for worker in workers if worker.has_played]:
                ray.wait(closings, num_returns=len(closings), timeout=_CLOSING_SECONDS)
        finally:
            for worker in workers:
                ray.kill(worker.actor)

    def _launch(self, number: int, failures: int) -> None:
        try:
            actor = self._remote.remote(self._job_for(number, self._launches))
        except TypeError as error:
            raise ConfigError(
                f"The game, its factory or a class of yours cannot be sent to a worker: {error.__cause__ or error}. "
                "Create such objects inside a factory or a constructor."
            ) from error
        self._workers[number] = _RemoteWorker(actor, failures)
        self._launches += 1
        self._check_start_at = time.monotonic() + _START_WARNING_SECONDS

    def _answers(
        self, number: int, ready: set[Any], waited: float
    ) -> Iterator[WorkerRollout[Experience] | None]:
        """A worker's rollouts among the calls that are `ready`, and then None if it has failed."""
        worker = self._workers[number]
        worker.silence += waited
        if worker.has_answered and worker.calls[0] not in ready and worker.silence > self._max_silence:
            silence = GameError(
                f"It has not answered for {self._max_silence:g} s. "
                f"If the game is only slow, raise timeout_wait: a worker gets {_SILENT_TIMEOUTS} times that."
            )
            self._replace(number, silence)
            yield None
        while worker.calls and worker.calls[0] in ready:
            yield self._fetch(number, worker.calls.popleft())

    def _fetch(self, number: int, call: Any) -> WorkerRollout[Experience] | None:
        worker = self._workers[number]
        rollout: WorkerRollout[Experience]
        try:
            rollout, logs = ray.get(call)
        except RayError as error:
            self._replace(number, error.cause if isinstance(error, RayTaskError) else error)
            return None
        for record in logs:
            self._relay(record, f"Worker {number}")
        worker.has_answered = True
        if rollout.exchanges and not worker.has_played:
            worker.has_played, worker.failures, self._anyone_has_played = True, 0, True
            logger.info("Worker %d is playing.", number)
        return rollout

    def _replace(self, number: int, cause: BaseException) -> None:
        failed = self._workers.pop(number)
        failed.calls.clear()
        ray.kill(failed.actor)
        # Once others have played with these settings, a newcomer's complaint is about its node.
        newcomer = self._anyone_has_played and not failed.has_played
        if isinstance(cause, GameClosed | GameUnusable) or (isinstance(cause, ConfigError) and not newcomer):
            raise cause
        what = f"Worker {number} has failed: {_describe_failure(cause)}"
        if not self._anyone_has_played:  # Then the fault is in the set-up, and would only come again.
            raise GameError(
                f"{what}\nEvery node needs this Sparring, and the game at the same path."
            ) from cause
        if failed.failures + 1 < _MAX_FAILURES_IN_A_ROW:
            logger.warning("%s\nAnother takes its place once a node has room.", what)
            self._launch(number, failed.failures + 1)
        elif self._workers:
            logger.warning("%s\nAfter %d failures in a row, it is given up.", what, _MAX_FAILURES_IN_A_ROW)
        else:
            raise GameError(f"{what}\nIt was the last. Mend that, and go on with --resume.") from cause

    def _warn_of_late_starts(self) -> None:
        if self._check_start_at is not None and time.monotonic() > self._check_start_at:
            self._check_start_at = None
            if late := sum(not worker.has_answered for worker in self._workers.values()):
                logger.warning(
                    "%d of %d workers have not begun to play. Each needs a free CPU, and Ray has %g in all. "
                    "They start when a node joins.",
                    late,
                    len(self._workers),
                    ray.cluster_resources().get("CPU", 0),
                )


def _describe_failure(cause: BaseException) -> str:
    """One line on a failure. Ray's own messages run over many, and end in the reason."""
    if isinstance(cause, SparringError):
        return str(cause)
    return f"{type(cause).__name__}: {(str(cause).strip().splitlines() or [''])[-1]}"
