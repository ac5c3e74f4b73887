"""A worker: it plays games of its own in answer to requests, however those reach it."""

import dataclasses
import math
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Generic, Protocol, TypeVar

import numpy as np

from sparring import ram
from sparring.config.behavior import BehaviorSettings
from sparring.config.registry import adopt
from sparring.distributed.messages import NewBehavior, OutputT, Request, TaskT, WorkerJob, WorkerRollout
from sparring.engines.base import Env
from sparring.engines.catalog import open_env
from sparring.engines.pool import own_draws
from sparring.fast.hardware import modest_threads
from sparring.health.evidence import STRIDE
from sparring.play.collector import Collector
from sparring.play.player import Played, Player
from sparring.play.quarantine import Quarantined
from sparring.spec import BehaviorSpec
from sparring.steps import DECIDING, TRUNCATED, Actions, Report, Steps
from sparring.training.auto import FirstReport
from sparring.training.behavior import seed_behavior
from sparring.training.fixed_opponents import FixedOpponents

_Task_contra = TypeVar("_Task_contra", contravariant=True)
_Output_co = TypeVar("_Output_co", covariant=True)


class WorkerBehavior(Protocol[_Task_contra, _Output_co]):
    """One behavior in a worker: who plays it, and what becomes of its experience."""

    episode_limit: int  # the most decisions in an episode; 0 for any number

    def collector(self, opponent_team: int | None = None) -> Collector:
        """The behavior's own collector, or that of a team of its opponents."""

    def start_rollout(self, task: _Task_contra) -> None:
        """Take up the weights or statistics that a request brings."""

    def advance(self, decisions: int) -> bool:
        """Go on from an exchange in which its own agents made `decisions`. Returns whether to end the rollout."""

    def end_rollout(self) -> _Output_co | None:
        """Return the rollout's output for the training process, if there is any."""


class Worker(Generic[TaskT, OutputT]):
    """Answers each request with a rollout. Between two, its games wait for their next actions.

    A rollout also ends after `max_exchanges` or `max_seconds`, so that the worker soon hears of new lessons, and
    of the end of the run, even if nothing is being learned.
    """

    def __init__(
        self,
        job: WorkerJob,
        build_behavior: Callable[
            [BehaviorSpec, BehaviorSettings, np.random.Generator, TaskT], WorkerBehavior[TaskT, OutputT]
        ],
        *,
        max_exchanges: float = math.inf,
        max_seconds: float = math.inf,
    ) -> None:
        adopt(job.classes)
        self.job, self._build_behavior = job, build_behavior
        self._max_exchanges, self._max_seconds = max_exchanges, max_seconds
        self.behaviors: dict[str, WorkerBehavior[TaskT, OutputT]] = {}
        self._opened = ExitStack()
        self._env: Env | None = None
        self._fixed: FixedOpponents | None = None
        self._request: Request[TaskT] = Request({}, {}, None, {}, {}, 0)
        self._player = Player(self._collector_for, by_team=lambda name: name in self._request.teams)
        self._report: Report | None = None  # that has yet to be answered
        self._actions: dict[str, Actions] | None = None  # that have yet to be sent; None for a reset
        self._exchanges = 0

    def play(self, request: Request[TaskT]) -> WorkerRollout[OutputT]:
        """Play one rollout. The first opens the games, and one that fails closes them."""
        try:
            with ram.explaining_shortage():
                return self._roll_out(self._apply_request(request))
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Close the games."""
        self._opened.close()

    def _apply_request(self, request: Request[TaskT]) -> Env:
        """Bring the games and the behaviors into line with a request."""
        last, self._request = self._request, request
        new_lesson = self._env is None or request.lessons != last.lessons
        if self._env is None:
            self._env = self._open()
        if new_lesson:
            self._env.set_parameters(own_draws(request.parameters, self.job.seed))
        waiting = self._report.steps if self._report else ()
        for name, task in request.tasks.items():
            if name in self.behaviors:
                self.behaviors[name].start_rollout(task)
            elif name in waiting:  # Before a reset drops the report, since only a first task brings a model.
                self._add_behavior(name, self._env.behaviors[name])
        if request.resets != last.resets:
            self._report = self._actions = None
        return self._env

    def _open(self) -> Env:
        job, logs = self.job, self.job.log_folder
        if not logs.parents[1].is_dir():  # The run's folder is on another machine.
            logs = Path(tempfile.mkdtemp(prefix=f"sparring-{logs.name}-"))
        env = self._opened.enter_context(closing(open_env(job.settings, job.seed, logs, job.engine)))
        self._opened.enter_context(modest_threads())
        self._fixed = FixedOpponents({}, job.engine, env, job.seed)
        return Quarantined(env)

    def _roll_out(self, env: Env) -> WorkerRollout[OutputT]:
        rollout: WorkerRollout[OutputT] = WorkerRollout()
        by_collector: dict[tuple[str, int | None], list[Played]] = {}
        deadline, over = time.monotonic() + self._max_seconds, False
        while not over:
            report = self._report = self._report or self._next_report(env)
            rollout.new_behaviors = self._find_new_behaviors(env, report)
            if rollout.new_behaviors:
                break
            for each in self._answer(env, report):
                by_collector.setdefault((each.behavior, each.team), []).append(each)
                if not self._is_opponent(each.team):
                    over |= self.behaviors[each.behavior].advance(each.decisions)
            self._summarize(report, rollout)
            over |= rollout.exchanges >= self._max_exchanges or time.monotonic() > deadline
        rollout.played = [Played.join(parts) for parts in by_collector.values()]
        for name, behavior in self.behaviors.items():
            rollout.agents[name] = behavior.collector().roster.living
            if (output := behavior.end_rollout()) is not None:
                rollout.outputs[name] = output
        return rollout

    def _next_report(self, env: Env) -> Report:
        if self._actions is not None:
            return env.step(self._actions)
        self._player.reset()
        return env.reset()

    def _find_new_behaviors(self, env: Env, report: Report) -> dict[str, NewBehavior]:
        """The report's behaviors for which the request has no task, or of which it lacks a team."""
        found, request = {}, self._request
        for name, steps in report.steps.items():
            if name not in request.tasks or name in request.teams:
                teams = list(dict.fromkeys(steps.team.tolist()))
                if name not in request.tasks or set(teams) - set(request.teams[name]):
                    found[name] = NewBehavior(
                        env.behaviors[name],
                        teams,
                        len(env.behaviors) == 1,
                        FirstReport.of(steps, remote=False),
                    )
        return found

    def _answer(self, env: Env, report: Report) -> list[Played]:
        """Answer a report. A game cannot end just one episode, so if one is at its limit, all are truncated."""
        at_limit = False
        for name, steps in report.steps.items():
            behavior = self.behaviors.get(name) or self._add_behavior(name, env.behaviors[name])
            at_limit |= behavior.collector().roster.goes_past(behavior.episode_limit, steps)
        if at_limit:
            cut = {name: _truncated(steps) for name, steps in report.steps.items()}
            report = dataclasses.replace(report, steps=cut)
        actions, played = self._player.answer(report)
        self._report, self._actions = None, None if at_limit else actions
        return played

    def _add_behavior(self, name: str, spec: BehaviorSpec) -> WorkerBehavior[TaskT, OutputT]:
        settings = self.job.settings.in_force(name, spec, self._request.chosen.get(name))
        task = self._request.tasks[name]
        self.behaviors[name] = self._build_behavior(spec, settings, seed_behavior(name, self.job.seed), task)
        self.behaviors[name].start_rollout(task)
        return self.behaviors[name]

    def _collector_for(self, name: str, team: int | None) -> Collector:
        if self._fixed and self._request.fixed_opponent and self._is_opponent(team):
            return self._fixed.collector(self._request.fixed_opponent, name, team)
        return self.behaviors[name].collector(team if self._is_opponent(team) else None)

    def _is_opponent(self, team: int | None) -> bool:
        return team is not None and team != self._request.learning_team

    def _summarize(self, report: Report, rollout: WorkerRollout[OutputT]) -> None:
        if self._exchanges % STRIDE == 0 and not rollout.report.steps:
            rollout.report.steps = report.steps
        self._exchanges += 1
        rollout.exchanges += 1
        rollout.report.stats += report.stats
        rollout.report.dropped |= report.dropped


def _truncated(steps: Steps) -> Steps:
    ending = np.where(steps.ending == DECIDING, np.int8(TRUNCATED), steps.ending)
    return dataclasses.replace(steps, ending=ending)
