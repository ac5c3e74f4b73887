"""The training process of a run with workers. It sends requests, records rollouts, and never touches a game."""

from abc import ABC, abstractmethod
from collections import defaultdict, deque
from dataclasses import replace
from typing import Generic, NamedTuple, Protocol

import numpy as np

from sparring.distributed.messages import NewBehavior, OutputT, Request, TaskT, WorkerRollout
from sparring.experience.table import Experience, Table
from sparring.selfplay.league import Pairing
from sparring.steps import GAME_SHIFT, Aggregation, Array
from sparring.terminal import Interrupts
from sparring.training.behavior import BehaviorTrainer
from sparring.training.trainer import Trainer

POLL_SECONDS = 0.2  # On Windows, Ctrl-C is not noticed during a wait.

_NO_ROWS = np.zeros(0, np.int64)


class WorkerPool(Protocol[TaskT, OutputT]):
    """Numbered workers, and the transport to them. It replaces those that fail, or raises if that is no use."""

    @property
    def playing(self) -> list[int]:
        """The workers whose games are under way, in order."""

    def start(self) -> None:
        """Launch the workers."""

    def free_slots(self) -> list[int]:
        """The workers that have room for a request, each once for every request that it has room for."""

    def send(self, worker: int, request: Request[TaskT]) -> None:
        """Pass on a request, without waiting."""

    def receive(self) -> list[tuple[int, WorkerRollout[OutputT] | None]]:
        """Wait briefly for rollouts. Each worker's come in order. None says that it is lost, with its requests."""

    def close(self) -> None:
        """Stop every worker and its games."""


class RolloutConditions(NamedTuple):
    """How the run stood when a request was sent, and so what its rollout was played under."""

    updates: dict[str, int]  # by behavior
    lessons: dict[str, int]
    pairing: Pairing


class WorkerDriver(ABC, Generic[TaskT, OutputT]):
    """Trains with a pool of workers. A subclass says what they are to do for each behavior, and uses the output.

    A worker gets a request only once an earlier one is answered, so a slow training process slows the workers.
    Every step is counted here, so none is lost to a race.
    """

    def __init__(self, trainer: Trainer, pool: WorkerPool[TaskT, OutputT]) -> None:
        self._trainer, self._pool = trainer, pool
        self._unanswered: defaultdict[int, deque[RolloutConditions]] = defaultdict(deque)  # by worker
        self._agents: dict[int, dict[str, int]] = {}  # by worker and behavior
        self._resets = 0

    def run(self, interrupts: Interrupts) -> None:
        """Return when training is over."""
        self._pool.start()
        while not self._trainer.done:
            for worker in self._pool.free_slots():
                self._send(worker)
            rollouts = self._pool.receive()
            interrupts.hold()
            self._process(rollouts)
            interrupts.release()

    def close(self) -> None:
        self._pool.close()

    @abstractmethod
    def _add_behavior(self, worker: int, name: str, new: NewBehavior) -> None:
        """Add a behavior that a worker has found to the trainer, which may know it from another."""

    @abstractmethod
    def _tasks(self, worker: int) -> dict[str, TaskT]:
        """Return the task for each behavior in the worker's next request."""

    @abstractmethod
    def _record_output(
        self, worker: int, behavior: BehaviorTrainer, output: OutputT, conditions: RolloutConditions
    ) -> None:
        """Take in what a rollout has brought for one behavior."""

    @abstractmethod
    def _forget_worker(self, worker: int) -> None:
        """Drop what is kept for a lost worker. One that takes its number starts afresh."""

    def _learn(self) -> None:
        """Make the updates that are due in this process."""

    def _send(self, worker: int) -> None:
        trainer, league, lessons = self._trainer, self._trainer.league, dict(self._trainer.lessons.numbers)
        teams = {name: league.teams_of(name) for name in league.behaviors if league.plays_by_team(name)}
        parameters = trainer.lessons.samplers()
        auto = trainer.run.settings.preset == "auto"
        chosen = {name: behavior.settings for name, behavior in trainer.behaviors.items() if auto}
        request = Request(
            self._tasks(worker),
            teams,
            league.learning_team,
            lessons,
            parameters,
            self._resets,
            chosen,
            league.phase.fixed_opponent,
        )
        self._pool.send(worker, request)
        updates = {name: behavior.updates for name, behavior in trainer.behaviors.items()}
        self._unanswered[worker].append(RolloutConditions(updates, lessons, league.pairing()))

    def _process(self, rollouts: list[tuple[int, WorkerRollout[OutputT] | None]]) -> None:
        trainer = self._trainer
        trainer.timers.lap("workers" if trainer.behaviors else "startup")
        for worker, rollout in rollouts:
            if rollout is None:
                self._unanswered[worker].clear()
                self._agents.pop(worker, None)
                self._forget_worker(worker)
            else:
                self._record(worker, rollout, self._unanswered[worker].popleft())
        self._learn()
        self._resets += trainer.advance_schedules().reset
        trainer.report_and_save()

    def _record(self, worker: int, rollout: WorkerRollout[OutputT], conditions: RolloutConditions) -> None:
        trainer, league, report = self._trainer, self._trainer.league, rollout.report
        in_lesson = conditions.lessons == trainer.lessons.numbers
        if [worker] != self._pool.playing[:1]:  # The latest value of several games would jump between them.
            report.stats = [stat for stat in report.stats if stat.aggregation is not Aggregation.MOST_RECENT]
        trainer.record_report(report, exchanges=rollout.exchanges, in_lesson=in_lesson)
        self._agents[worker] = rollout.agents
        for own in league.record(rollout.played, conditions.pairing):
            agents = sum(each.get(own.behavior, 0) for each in self._agents.values())
            trainer.record_steps(
                own.behavior, own.decisions, own.episodes, agents=agents, in_lesson=in_lesson
            )
        for name, output in rollout.outputs.items():
            self._record_output(worker, trainer.behaviors[name], output, conditions)
        for name, new in rollout.new_behaviors.items():
            self._add_behavior(worker, name, new)
            for team in new.teams if name in league else ():
                league.meet(team, name)


class RolloutBuffer:
    """Splices the workers' experience of one behavior into the table that a single pool of games would have given.

    Episodes run on from one rollout to the next, so returns, windows and groups are not cut there.
    """

    def __init__(self, table: Table | None, games_each: int) -> None:
        self.table, self._games_each = table, games_each
        self.rollouts = 0  # in the table
        self._open_rows: dict[int, Array] = {}  # by worker, in the order in which it will send them again

    def add(self, worker: int, part: Experience) -> None:
        """Append a rollout's experience, which starts with the rows that were open in the worker's last."""
        if self.table is not None:
            shift = worker * self._games_each << GAME_SHIFT  # Every worker numbers its games from 0.
            part = replace(part, agent=part.agent + shift, group=part.group + shift * (part.group != 0))
            self._open_rows[worker] = self.table.splice(part, self._open_rows.get(worker, _NO_ROWS))
            self.rollouts += 1

    def forget(self, worker: int) -> None:
        """Abandon the worker's open rows, since its next rollout will not follow on from its last."""
        rows = self._open_rows.pop(worker, _NO_ROWS)
        if self.table is not None:
            self.table.abandon(rows)

    def drain(self) -> Experience:
        """Everything added since the last call. Rows still waiting for an outcome also stay."""
        assert self.table is not None
        kept = np.sort(np.concatenate([_NO_ROWS, *self._open_rows.values()]))
        self._open_rows = {worker: np.searchsorted(kept, rows) for worker, rows in self._open_rows.items()}
        self.rollouts = 0
        return self.table.drain(kept)

    def stop_recording(self) -> None:
        self.table = None
