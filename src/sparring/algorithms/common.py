"""What every learner does alike: scheduling its learning rate, and saving its parts."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from sparring.algorithms.pace import Pace
from sparring.algorithms.scales import Scales
from sparring.config.behavior import BehaviorSettings
from sparring.nets.flat import FlatAdam
from sparring.ops.schedules import LEARNING_RATE_FLOOR, scheduled
from sparring.rewards.streams import RewardStreams

Parts = Mapping[str, nn.Module | FlatAdam]  # by their keys in a checkpoint


def learning_rate_at(step: int, settings: BehaviorSettings) -> float:
    hyper, progress = settings.hyperparameters, step / settings.max_steps
    return scheduled(hyper.learning_rate_schedule, hyper.learning_rate, LEARNING_RATE_FLOOR, progress)


def state_of(parts: Parts, *self_named: Pace | Scales | RewardStreams) -> dict[str, Any]:
    """A learner's `state_dict`. The `self_named` choose their own keys in it."""
    state: dict[str, Any] = {name: part.state_dict() for name, part in parts.items()}
    for each in self_named:
        state |= each.state_dict()
    return state


def load_state(state: dict[str, Any], parts: Parts, *self_named: Pace | Scales | RewardStreams) -> None:
    """The inverse of `state_of`."""
    for name, part in parts.items():
        part.load_state_dict(state[name])
    for each in self_named:
        each.load_state_dict(state)
