"""A worker process: it plays a game of its own with local copies of the models, and learns into the shared ones."""

import dataclasses
import itertools
import logging
import pickle
import signal
import sys
from collections import defaultdict
from contextlib import closing, suppress
from logging.handlers import QueueHandler
from multiprocessing.connection import Connection
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch

from sparring import ram
from sparring.algorithms.catalog import build_learner
from sparring.config.hyperparameters import A3CHyperparameters
from sparring.config.imports import adopt
from sparring.distributed.a3c.messages import Met, Orders, Progress, Work
from sparring.distributed.a3c.replica import Replica
from sparring.distributed.assignment import Assignment
from sparring.engines.catalog import open_env
from sparring.engines.draws import own_draws
from sparring.engines.protocol import Env
from sparring.engines.watchdog import ignore_interrupt_keys
from sparring.errors import SparringError
from sparring.fast.choose import choose_actor
from sparring.fast.threads import modest_threads
from sparring.health.evidence import STRIDE
from sparring.play.collector import Collector
from sparring.play.quarantine import Quarantined
from sparring.steps import DECIDING, TRUNCATED, Actions, Report, Stat, Steps
from sparring.training.start import seed_behavior
from sparring.training.trainee import checked_update

_MOST_SILENT_EXCHANGES = 256  # A worker that makes no updates still reports, and so hears when to stop.


def work(connection: Connection, pickled_job: bytes) -> None:
    """Runs until the coordinator hangs up."""
    ignore_interrupt_keys()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the game is closed
    with suppress(EOFError, ConnectionError):
        # From the parent process, never from a file.
        assignment, parameters, encoders = pickle.loads(pickled_job)
        adopt(encoders)
        logger = logging.getLogger("sparring")
        logger.handlers, logger.propagate = [QueueHandler(SimpleNamespace(put_nowait=connection.send))], False
        logger.setLevel(assignment.log_level)
        try:
            env = open_env(assignment.settings, assignment.seed, assignment.log_folder, assignment.factory)
            with closing(env), modest_threads(), ram.explaining_shortage():
                torch.set_num_threads(1)  # The workers are the parallelism.
                env.set_parameters(own_draws(parameters, assignment.seed))
                _Worker(connection, assignment, Quarantined(env)).play()
        except SparringError as error:
            connection.send(error)


class _Seat(NamedTuple):
    """One behavior in this worker."""

    replica: Replica
    collector: Collector
    longest_episode: int  # 0 for no cap


class _Worker:
    def __init__(self, connection: Connection, assignment: Assignment, env: Env) -> None:
        self._connection, self._assignment, self._env = connection, assignment, env
        self._seats: dict[str, _Seat] = {}
        self._global_steps: dict[str, int] = {}
        self._work: defaultdict[str, Work] = defaultdict(Work)
        self._stats: list[Stat] = []
        self._sample: dict[str, Steps] = {}  # whole batches, for the health checks
        self._reset_due = False

    def play(self) -> None:
        report, silent = self._env.reset(), 0
        for exchange in itertools.count():
            if exchange % STRIDE == 0:
                self._sample = report.steps
            for name in [name for name in report.steps if name not in self._seats]:
                self._meet(name)
            actions = self._act(self._cut_at_cap(report))
            updated = [name for name in report.steps if self._learn(name)]
            silent += 1
            if updated or silent == _MOST_SILENT_EXCHANGES:
                self._report()
                silent = 0
            report = self._reset() if self._reset_due else self._env.step(actions)

    def _meet(self, name: str) -> None:
        spec, settings = self._env.behaviors[name], self._assignment.settings.for_behavior(name)
        state, shared, orders = self._ask(Met(name, spec, alone=len(self._env.behaviors) == 1))
        rng = seed_behavior(name, self._assignment.seed)
        learner = build_learner(spec, settings, "cpu", rng)
        replica, policy, hyper = Replica.of(learner, state, shared), learner.policy, settings.hyperparameters
        actor = choose_actor(policy, settings.network_settings.deterministic, rng)
        cap = hyper.max_episode_length if isinstance(hyper, A3CHyperparameters) else 0
        self._seats[name] = _Seat(replica, Collector(spec, actor, policy.memory_size, record=True), cap)
        self._obey(orders)

    def _cut_at_cap(self, report: Report) -> Report:
        """A game cannot be told to end one episode. So when one reaches its cap, all are truncated, and it is reset."""
        seats = [(self._seats[name], steps) for name, steps in report.steps.items()]
        if not any(seat.collector.roster.goes_past(seat.longest_episode, steps) for seat, steps in seats):
            return report
        self._reset_due = True
        return dataclasses.replace(
            report, steps={name: _truncated(steps) for name, steps in report.steps.items()}
        )

    def _act(self, report: Report) -> dict[str, Actions]:
        for game in report.restarted:
            self._forget(game)
        self._stats += report.stats
        actions = {}
        for name, steps in report.steps.items():
            chosen, episodes = self._seats[name].collector.act(steps)
            if chosen is not None:
                actions[name] = chosen
                self._work[name].decisions += len(chosen.discrete)
            if episodes is not None:
                self._work[name].episodes.append(episodes._replace(steps=_light(episodes.steps)))
        for name in report.dropped.keys() & self._seats.keys():
            self._seats[name].collector.forget(report.dropped[name])
        return actions

    def _learn(self, name: str) -> bool:
        (replica, collector, _), work = self._seats[name], self._work[name]
        if collector.table is None or not replica.learner.ready(collector.table):
            return False
        step = self._global_steps[name] + work.decisions
        work.metrics, work.skipped = checked_update(replica.learner, collector.drain(), step)
        work.moments = replica.new_moments()
        return True

    def _report(self) -> None:
        orders = self._ask(Progress(dict(self._work), Report(self._sample, self._stats)))
        self._work, self._stats, self._sample = defaultdict(Work), [], {}
        self._obey(orders)

    def _obey(self, orders: Orders) -> None:
        for name, seat in self._seats.items():
            status = orders.behaviors[name]
            self._global_steps[name] = status.step
            seat.replica.adopt_moments(status.moments)
            if not status.training:
                seat.collector.table = None
                seat.replica.pull()  # Other workers may have had the last word.
        if orders.parameters is not None:
            self._env.set_parameters(own_draws(orders.parameters, self._assignment.seed))
        self._reset_due |= orders.reset

    def _ask(self, message: Met | Progress) -> Any:
        self._connection.send(message)
        return self._connection.recv()

    def _reset(self) -> Report:
        self._reset_due = False
        self._forget(None)
        return self._env.reset()

    def _forget(self, game: int | None) -> None:
        for seat in self._seats.values():
            seat.collector.forget(game)


def _truncated(steps: Steps) -> Steps:
    return dataclasses.replace(
        steps, ending=np.where(steps.ending == DECIDING, np.int8(TRUNCATED), steps.ending)
    )


def _light(steps: Steps) -> Steps:
    """Without the columns that only a learner needs."""
    return dataclasses.replace(steps, observations=[], masks=steps.masks[:, :0])
