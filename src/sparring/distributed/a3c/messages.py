"""What workers and the coordinator say. A worker speaks first, and waits for the answer.

`Met` is answered with what `Replica.of` takes and `Orders`, and `Progress` with `Orders`. A log
record or a `SparringError` gets no answer.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from sparring.algorithms.protocol import Metrics
from sparring.config.parameters import Sampler
from sparring.distributed.assignment import Assignment
from sparring.experience.roster import Episodes
from sparring.ops.moments import Moments
from sparring.spec import BehaviorSpec
from sparring.steps import Report


class Job(NamedTuple):
    assignment: Assignment
    parameters: dict[str, Sampler]  # of the present lessons
    encoders: dict[str, type]  # the classes that the worker could not import


class Met(NamedTuple):
    """The worker's game has shown a behavior for the first time."""

    name: str
    spec: BehaviorSpec
    alone: bool


@dataclass
class Work:
    """What one behavior did in one worker since its last `Progress`."""

    decisions: int = 0
    episodes: list[Episodes] = field(default_factory=list)
    metrics: Metrics | None = None  # of its update, if it made one
    skipped: bool = False  # whether that was not finite
    moments: list[Moments] = field(default_factory=list)  # what its normalisers saw in that update


class Progress(NamedTuple):
    work: dict[str, Work]
    report: Report  # now and then a sample of the steps, and all statistics since the last `Progress`


class Status(NamedTuple):
    """A behavior, over all workers."""

    step: int
    training: bool
    moments: list[Moments]


class Orders(NamedTuple):
    behaviors: dict[str, Status]
    parameters: dict[str, Sampler] | None  # if a lesson has ended
    reset: bool
