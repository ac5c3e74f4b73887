"""What passes between the hub and a worker. Each call takes `Orders` and returns a `Shipment`."""

import logging
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sparring.config.parameters import Sampler
from sparring.experience.roster import Episodes
from sparring.experience.table import Experience
from sparring.play.bouts import Bout
from sparring.spec import BehaviorSpec
from sparring.steps import Report


class Weights(NamedTuple):
    version: int
    reference: Any  # to a policy's state in the object store, which is fetched only when the version is new


class Role(NamedTuple):
    """How to play one behavior."""

    weights: Weights
    quota: int | None  # transitions that make a shipment; None if the behavior is not learning
    opponents: dict[int, Weights] | None  # under self-play: for each team but the learning one


class Orders(NamedTuple):
    roles: dict[str, Role]
    learning_team: int | None
    lessons: dict[str, int]
    parameters: dict[str, Sampler]  # of those lessons
    resets: int  # how often the run has asked for one


class Stranger(NamedTuple):
    """A behavior, or a team of it, for which the worker has no orders. Its game waits until it has."""

    spec: BehaviorSpec
    teams: list[int]
    alone: bool


class Cargo(NamedTuple):
    """What one behavior did."""

    decisions: int
    experience: Experience | None  # It starts with the rows that were open in the last one.
    episodes: Episodes | None
    bout: Bout | None  # under self-play


@dataclass
class Shipment:
    cargo: dict[str, Cargo] = field(default_factory=dict)
    # Now and then a sample of the steps, for the health checks; and all statistics.
    report: Report = field(default_factory=lambda: Report({}))
    exchanges: int = 0
    strangers: dict[str, Stranger] = field(default_factory=dict)
    logs: list[logging.LogRecord] = field(default_factory=list)
