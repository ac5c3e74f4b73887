"""The main process of an A3C run. It neither plays nor learns: it counts, reports, saves and answers."""

import logging
import time
from collections.abc import Iterable
from contextlib import closing

from sparring.config.behavior import BehaviorSettings
from sparring.config.hyperparameters import A3CHyperparameters
from sparring.config.imports import unimportable
from sparring.config.settings import RunSettings
from sparring.distributed.a3c.crew import Crew, Member
from sparring.distributed.a3c.messages import Job, Met, Orders, Progress, Status
from sparring.distributed.a3c.replica import Replica
from sparring.distributed.assignment import assign
from sparring.engines.catalog import Factory
from sparring.errors import ConfigError
from sparring.training.interrupts import Interrupts
from sparring.training.supervisor import Supervisor

logger = logging.getLogger(__name__)

_LAST_REPORT_SECONDS = 5


def worker_count(settings: RunSettings) -> int:
    """How many A3C workers the settings ask for; 0 if the run is played in one process."""

    def asked(behaviors: Iterable[BehaviorSettings | None]) -> list[int]:
        hypers = [each.hyperparameters for each in behaviors if each is not None]
        return [hyper.workers for hyper in hypers if isinstance(hyper, A3CHyperparameters)]

    counts = asked(settings.behaviors.values()) or asked([settings.default_settings])
    return 0 if settings.checkpoint_settings.inference else max(counts, default=0)


class Coordinator:
    """Every step is counted here, from the workers' reports, so none is lost to a race."""

    def __init__(self, supervisor: Supervisor, factory: Factory | None) -> None:
        self._supervisor, self._factory, self._settings = supervisor, factory, supervisor.run.settings
        self._size = worker_count(self._settings)
        if self._size > 1 and self._settings.env_settings.env_path is None:
            raise ConfigError(
                f"a3c has {self._size} workers, but the Unity Editor is a single game. Set workers to 1, or name a "
                "built player with --env."
            )
        self._crew = Crew(self._size, self._assign, self._settings.env_settings.max_lifetime_restarts)
        self._replicas: dict[str, Replica] = {}

    def play(self, interrupts: Interrupts) -> None:
        """Returns when training is over."""
        logger.info("Starting %d workers.", self._size)
        with closing(self._crew):
            self._crew.start()
            while not self._supervisor.done:
                for member, message in self._crew.requests():
                    self._supervisor.timers.lap("workers" if self._replicas else "startup")
                    interrupts.hold()
                    self._answer(member, message)
                    interrupts.release()
            interrupts.hold()
            self._hear_last_reports()

    def _answer(self, member: Member, message: Met | Progress) -> None:
        if isinstance(message, Met):
            replica = self._meet(message)
            member.answer((replica.state(), replica.shared, self._orders(member)))
        else:
            self._count(message)
            if self._supervisor.done:
                member.connection.close()
            else:
                member.answer(self._orders(member))

    def _hear_last_reports(self) -> None:
        """Each worker may be in one more rollout. Its update has to be counted, and saved."""
        deadline = time.monotonic() + _LAST_REPORT_SECONDS
        playing = [member for member in self._crew.members if member.has_spoken]
        while any(not member.connection.closed for member in playing) and time.monotonic() < deadline:
            for member, message in self._crew.requests():
                if isinstance(message, Progress):
                    self._count(message)
                member.connection.close()

    def _meet(self, met: Met) -> Replica:
        settings = self._settings.for_behavior(met.name)
        if settings.trainer_type != "a3c" and not settings.frozen:
            raise ConfigError(
                f"The game's behavior {met.name!r} would train with {settings.trainer_type}, which cannot "
                "share a run with a3c. Give it trainer_type: a3c too."
            )
        trainee = self._supervisor.meet(met.name, met.spec, alone=met.alone)
        if met.name not in self._replicas:
            self._replicas[met.name] = Replica.first(trainee.learner)
        return self._replicas[met.name]

    def _count(self, progress: Progress) -> None:
        supervisor = self._supervisor
        supervisor.note_report(progress.report)
        for name, work in progress.work.items():
            trainee, replica = supervisor.trainees[name], self._replicas[name]
            trainee.count(work.decisions)
            for episodes in work.episodes:
                supervisor.note_episodes(name, episodes)
            if work.metrics is not None:
                replica.pull()
                replica.add_moments(work.moments)
                trainee.note_update(work.metrics, work.skipped, supervisor.reporter)
            supervisor.note_progress(trainee)
        new_lesson, reset = supervisor.steer()
        for member in self._crew.members:
            member.new_lesson |= new_lesson
            member.reset |= reset

    def _orders(self, member: Member) -> Orders:
        behaviors = {
            name: Status(trainee.step, trainee.training, self._replicas[name].moments())
            for name, trainee in self._supervisor.trainees.items()
        }
        orders = Orders(
            behaviors, self._supervisor.lessons.samplers() if member.new_lesson else None, member.reset
        )
        member.new_lesson = member.reset = False
        return orders

    def _assign(self, number: int, restarts: int) -> Job:
        supervisor, launch = self._supervisor, restarts * self._size + number
        behaviors = filter(None, [self._settings.default_settings, *self._settings.behaviors.values()])
        encoders = [each.module for own in behaviors for each in own.network_settings.encoders.values()]
        assignment = assign(supervisor.run, self._factory, number, launch)
        return Job(assignment, supervisor.lessons.samplers(), unimportable(encoders))
