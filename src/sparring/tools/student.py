"""One behavior's student: its size, and learning from a teacher's labels of its own play (Ross et al., 2011).

`N` counts rows, and `D` the agents that decide.
"""

import bisect
from functools import cache

import numpy as np

from sparring.algorithms.base import untrained_policy
from sparring.algorithms.distillation import Distiller, Labels
from sparring.algorithms.imitation import window_length
from sparring.checkpoints.lineups import random_actions
from sparring.checkpoints.models import Model
from sparring.config.behavior import BehaviorSettings
from sparring.errors import ConfigError
from sparring.experience.table import Decisions, Experience
from sparring.experience.windows import cut_windows, shuffled_minibatches
from sparring.export.model import export_policy
from sparring.fast.actors import choose_actor
from sparring.nets.cameras import is_camera
from sparring.nets.inputs import rows_at_once
from sparring.ops.distributions import ACTION_RANGE
from sparring.play.collector import Collector
from sparring.steps import Actions, Array, HeadOutputs

_NARROWEST, _WIDEST = 4, 256  # units
_BATCH_SIZE, _LEARNING_RATE = 256, 5e-3
_USES_A_STEP = 48  # Over the whole distillation, each step is trained on about so often.


class Student:
    """The widest network of two layers whose file has at most `most_bytes`."""

    def __init__(self, teacher: Model, most_bytes: int, rng: np.random.Generator) -> None:
        self._teacher, self._rng = teacher, rng
        self.settings = _widest_settings(teacher, most_bytes)
        self.policy = untrained_policy(teacher.spec, self.settings)
        self._distiller = Distiller(self.policy)
        self._actor = choose_actor(self.policy, False, rng)
        self.name = self._actor.name
        self.collector = Collector(
            teacher.spec, self, self.policy.memory_size + teacher.memory_size, record=True
        )
        self.guidance = 0.0  # the share of its actions that are the teacher's
        self.mistakes = 0.0  # the share of its actions that are random

    def __call__(self, observations: list[Array], masks: Array, memory: Array) -> Decisions:
        """Decide for D agents, as an `Actor`. The memory is its own, and then the teacher's."""
        own, taught = map(np.ascontiguousarray, np.hsplit(memory, [self.policy.memory_size]))
        decisions = self._actor(observations, masks, own)
        if self.guidance:
            guide = self._teacher.actor(observations, masks, taught)
            self._replace(decisions.actions, guide.actions, self.guidance)
            taught = guide.memory
        if self.mistakes:
            random = random_actions(self.policy.spec, self._rng, observations, masks)
            self._replace(decisions.actions, random, self.mistakes)
        return decisions._replace(memory=np.hstack([decisions.memory, taught]))

    def _replace(self, actions: Actions, others: Actions, share: float) -> None:
        rows = self._rng.random(len(actions.discrete)) < share
        for own, other in zip(actions, others, strict=True):
            own[rows] = other[rows]

    def learn(self, progress: float) -> float:
        """Label what it has played since the last call, in whole episodes, and train on all. Returns the mean loss."""
        assert self.collector.table is not None
        table, distiller = self.collector.table.view(), self._distiller
        new = np.arange(len(distiller.table), len(table))
        if not len(new):
            return 0.0
        distiller.extend(table, _labels(self._teacher, table, new))
        if progress < 0.5:  # Later, moving inputs would cost more than they gain.
            distiller.fit_normalizers(new)
        windows = cut_windows(table.successor, window_length(self.policy, self.settings))
        if not len(windows):
            return 0.0
        passes = -(-_USES_A_STEP * len(new) // len(table))
        minibatches = shuffled_minibatches(windows, _BATCH_SIZE, passes, self._rng)
        loss = distiller.fit(minibatches, _LEARNING_RATE * (1 - progress))
        if self.policy.spec.continuous:
            self.policy.heads.set_spread(float(np.median(distiller.labels.spreads[new])))
        return loss


def _labels(teacher: Model, table: Experience, rows: Array) -> Labels:
    """Of the table's last N `rows`. A teacher with memory watches each episode from its start."""
    assert teacher.head_outputs is not None
    spec, start = teacher.spec, len(table) - len(rows)
    sizes = spec.continuous, spec.continuous, sum(spec.branches)
    labels = Labels(*(np.zeros((len(rows), size), np.float32) for size in sizes))
    first = rows[table.age[rows] == 0] if teacher.memory_size else rows
    at_once = rows_at_once(table.observations)
    for now in np.split(first, range(at_once, len(first), at_once)):
        memory = np.zeros((len(now), teacher.memory_size), np.float32)
        while len(now):
            seen = [sensor[now] for sensor in table.observations], table.masks[now], memory
            for column, values in zip(labels, _as_labels(teacher.head_outputs(*seen)), strict=True):
                column[now - start] = values
            if not teacher.memory_size:
                break
            going_on = table.successor[now] >= 0
            now, memory = table.successor[now][going_on], teacher.actor(*seen).memory[going_on]
    return labels


def _as_labels(heads: HeadOutputs) -> Labels:
    probabilities = np.concatenate([heads.mean[:, :0], *heads.probabilities], axis=1)
    if heads.squashed:
        values = np.tanh(heads.mean)
        return Labels(values, heads.std * (1 - values**2), probabilities)
    return Labels((heads.mean / ACTION_RANGE).clip(-1, 1), heads.std / ACTION_RANGE, probabilities)


def _widest_settings(teacher: Model, most_bytes: int) -> BehaviorSettings:
    spec = teacher.spec
    # DSAC's network has the cheap encoder of cameras, and a memory of vectors that needs no learning.
    kind = "dsac" if teacher.memory_size or any(map(is_camera, spec.sensors)) else "ppo"

    def settings(width: int) -> BehaviorSettings:
        network = {"hidden_units": width, "normalize": True, "convolve_boards": True}
        memory = {"memory": {"sequence_length": 32, "memory_size": 4 * width}} if teacher.memory_size else {}
        return BehaviorSettings.model_validate({"trainer_type": kind, "network_settings": network | memory})

    @cache
    def size(width: int) -> int:
        return len(export_policy(untrained_policy(spec, settings(width))))

    fitting = bisect.bisect_right(range(_NARROWEST, _WIDEST + 1), most_bytes, key=size)
    if not fitting:
        raise ConfigError(
            f"The smallest student of {teacher.behavior!r} takes {size(_NARROWEST) / 1000:.1f} kB, and --max-kb is "
            f"{most_bytes / 1000:g}. Raise it."
        )
    return settings(_NARROWEST + fitting - 1)
