"""What passes between the training process and a worker.

A worker starts with a `WorkerJob`, and answers each `Request` with a `WorkerRollout`. What a request says of one
behavior (its task), and what comes back for it (its output), depend on whether the worker only plays or also learns.
"""

import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, NamedTuple, Self, TypeVar

from sparring.checkpoints.run import Run
from sparring.config.behavior import BehaviorSettings
from sparring.config.parameters import Sampler
from sparring.config.settings import RunSettings
from sparring.engines.base import Engine
from sparring.engines.catalog import with_own_ports
from sparring.play.player import Played
from sparring.spec import BehaviorSpec
from sparring.steps import Report
from sparring.training.auto import FirstReport

logger = logging.getLogger(__name__)

TaskT = TypeVar("TaskT")
OutputT = TypeVar("OutputT")


class WorkerJob(NamedTuple):
    """What a worker starts with. It takes cloudpickle to send one."""

    settings: RunSettings
    engine: Engine
    classes: dict[str, type]  # those of the user's that the worker could not import
    seed: int
    log_folder: Path
    log_level: int

    @classmethod
    def of(cls, run: Run, engine: Engine, worker: int, launch: int) -> Self:
        """Each `worker` has ports of its own, and each `launch` of one has seeds of its own."""
        return cls(
            with_own_ports(run.settings, worker),
            engine,
            run.settings.user_classes(),
            seed=(run.seed + launch * run.settings.env_settings.num_envs) % 2**31,
            log_folder=run.folder.logs.absolute() / f"worker-{worker}",
            log_level=logger.getEffectiveLevel(),
        )


@dataclass(frozen=True)
class Request(Generic[TaskT]):
    """How to play the next rollout."""

    tasks: dict[str, TaskT]  # by behavior
    teams: dict[str, list[int]]  # for each behavior that is played by team, those on which it is known
    learning_team: int | None
    lessons: dict[str, int]
    parameters: dict[str, Sampler]  # of those lessons
    resets: int  # how often the run has asked for one
    chosen: dict[str, BehaviorSettings] = field(default_factory=dict)  # by the auto preset
    fixed_opponent: str | None = None  # who plays the other teams, in place of snapshots


class NewBehavior(NamedTuple):
    """A behavior, or a team of it, that the request did not cover. The game waits for one that does."""

    spec: BehaviorSpec
    teams: list[int]
    alone: bool  # whether the game has shown no other behavior
    seen: FirstReport = FirstReport()


@dataclass
class WorkerRollout(Generic[OutputT]):
    """What happened in a worker's games in answer to one request."""

    exchanges: int = 0
    # All statistics, and now and then a sample of the steps for the health checks.
    report: Report = field(default_factory=lambda: Report({}))
    played: list[Played] = field(default_factory=list)  # one for each collector
    outputs: dict[str, OutputT] = field(default_factory=dict)  # by behavior
    agents: dict[str, int] = field(default_factory=dict)  # by behavior, how many are playing at the end
    new_behaviors: dict[str, NewBehavior] = field(default_factory=dict)
