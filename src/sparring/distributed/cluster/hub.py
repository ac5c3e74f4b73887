"""The training process of a run with workers. It learns and keeps the books, and never touches a game."""

import logging
from collections.abc import Hashable
from functools import partial
from typing import NamedTuple

import ray

from sparring.config.hyperparameters import SACHyperparameters
from sparring.distributed.assignment import assign
from sparring.distributed.cluster.fleet import CALLS_AHEAD, Fleet
from sparring.distributed.cluster.intake import Intake
from sparring.distributed.cluster.messages import Cargo, Orders, Role, Shipment, Stranger, Weights
from sparring.engines.catalog import Factory
from sparring.nets.policy import Policy
from sparring.selfplay.snapshots import Snapshot
from sparring.steps import Aggregation
from sparring.training.interrupts import Interrupts
from sparring.training.supervisor import Supervisor
from sparring.training.trainee import Trainee

logger = logging.getLogger(__name__)

LAG, DISCARDED, WORKERS = "Workers/Policy Lag", "Workers/Discarded Share", "Workers/Playing"
MOST_LAG = 4  # updates. An on-policy learner discards steps that were played with older weights.
_SHARE_IN_FLIGHT = 0.5  # of an update's steps: the most that workers play before they are given new orders
_SAC_STEPS_A_ROUND = 256  # gradient steps, which stand in for an update there


class _Circumstances(NamedTuple):
    """How the run stood when orders were given, and so what their shipment was played under."""

    updates: dict[str, int]
    lessons: dict[str, int]
    rivals: list[Snapshot]


class Hub:
    """Workers get new orders only as their shipments are taken in, so a slow learner slows them."""

    def __init__(self, supervisor: Supervisor, factory: Factory | None) -> None:
        self._supervisor, self._settings = supervisor, supervisor.run.settings
        workers = self._settings.cluster_settings.workers
        self._intakes: dict[str, Intake] = {}
        self._published: dict[Hashable, Weights] = {}
        self._resets = 0
        self._logged: set[str] = set()
        self._fleet: Fleet[_Circumstances] = Fleet(
            workers, partial(assign, supervisor.run, factory), self._settings.env_settings.timeout_wait
        )

    def play(self, interrupts: Interrupts) -> None:
        """Returns when training is over."""
        supervisor, timers = self._supervisor, self._supervisor.timers
        while not supervisor.done:
            self._fleet.order(self._orders(), self._circumstances())
            arrivals = list(self._fleet.arrivals())
            interrupts.hold()
            for number, shipment, then in arrivals:
                self._take_in(number, shipment, then)
            timers.lap("workers" if self._intakes else "startup")
            for name, trainee in supervisor.trainees.items():
                # With a buffer smaller than one shipment from each, lag would grow with their number.
                if self._intakes[name].shipments >= len(self._fleet.playing) and trainee.learn(
                    supervisor.reporter
                ):
                    timers.lap("learning")
            self._resets += supervisor.steer()[1]
            for trainee in supervisor.trainees.values():
                supervisor.note_progress(trainee)
            supervisor.check_clock()
            interrupts.release()

    def close(self) -> None:
        self._fleet.close()

    def _take_in(self, number: int, shipment: Shipment | None, then: _Circumstances) -> None:
        if shipment is None:
            for intake in self._intakes.values():
                intake.forget(number)
            return
        for record in shipment.logs:
            self._relay(number, record)
        report, current = shipment.report, then.lessons == self._supervisor.lessons.numbers
        if [number] != self._fleet.playing[:1]:  # The latest value of several games would jump between them.
            report.stats = [stat for stat in report.stats if stat.aggregation is not Aggregation.MOST_RECENT]
        self._supervisor.note_report(report, exchanges=shipment.exchanges, in_lesson=current)
        for name, cargo in shipment.cargo.items():
            self._unload(number, self._supervisor.trainees[name], cargo, then)
        for name, stranger in shipment.strangers.items():
            self._meet(name, stranger)

    def _unload(self, number: int, trainee: Trainee, cargo: Cargo, then: _Circumstances) -> None:
        supervisor, name = self._supervisor, trainee.name
        trainee.count(cargo.decisions)
        if cargo.bout is not None:
            supervisor.league.note(name, cargo.bout, then.rivals)
        if cargo.episodes is not None:
            supervisor.note_episodes(
                name, cargo.episodes, in_lesson=then.lessons == supervisor.lessons.numbers
            )
        if cargo.experience is None or not trainee.training:
            return
        lag = trainee.updates - then.updates[name]
        discard = lag > MOST_LAG and trainee.learner.replay is None
        if discard:
            self._intakes[name].forget(number)
        else:
            self._intakes[name].add(number, cargo.experience)
        figures = {DISCARDED: float(discard), WORKERS: float(len(self._fleet.playing))}
        supervisor.reporter.add_metrics(name, figures if discard else figures | {LAG: float(lag)})

    def _meet(self, name: str, stranger: Stranger) -> None:
        supervisor = self._supervisor
        trainee = supervisor.meet(name, stranger.spec, alone=stranger.alone)
        if name not in self._intakes:
            trainee.source = self._intakes[name] = Intake(
                trainee.source.table, self._settings.env_settings.num_envs
            )
        for team in stranger.teams if name in supervisor.league.behaviors else ():
            supervisor.league.meet(team, name)

    def _orders(self) -> Orders:
        league, lessons = self._supervisor.league, self._supervisor.lessons
        roles = {}
        for name, trainee in self._supervisor.trainees.items():
            opponents = None
            if name in league.behaviors:
                opponents = {
                    team: self._publish((name, team), each.version, each.policy)
                    for team, each in league.opponents(name).items()
                }
            weights = self._publish(name, trainee.updates, trainee.policy)
            roles[name] = Role(weights, self._quota(trainee) if trainee.training else None, opponents)
        return Orders(roles, league.learning_team, dict(lessons.numbers), lessons.samplers(), self._resets)

    def _circumstances(self) -> _Circumstances:
        supervisor = self._supervisor
        updates = {name: trainee.updates for name, trainee in supervisor.trainees.items()}
        return _Circumstances(updates, dict(supervisor.lessons.numbers), supervisor.league.rivals())

    def _publish(self, key: Hashable, version: int, policy: Policy) -> Weights:
        """Ray frees a version once no orders mention it."""
        if key not in self._published or self._published[key].version != version:
            self._published[key] = Weights(version, ray.put(policy.copied_weights()))
        return self._published[key]

    def _quota(self, trainee: Trainee) -> int:
        hyper = trainee.settings.hyperparameters
        steps = (
            _SAC_STEPS_A_ROUND * hyper.steps_per_update
            if isinstance(hyper, SACHyperparameters)
            else hyper.buffer_size
        )
        return max(int(steps * _SHARE_IN_FLIGHT / CALLS_AHEAD / max(len(self._fleet.playing), 1)), 1)

    def _relay(self, number: int, record: logging.LogRecord) -> None:
        """A warning says whose it is. Other lines are the same from every worker, and are shown once."""
        if record.levelno >= logging.WARNING:
            record.msg = f"Worker {number}: {record.msg}"
        elif record.msg in self._logged:
            return
        elif record.levelno == logging.INFO:
            self._logged.add(record.msg)
        logging.getLogger(record.name).handle(record)
