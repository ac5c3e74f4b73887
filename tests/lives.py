"""Agents with random lives, and a slow, obvious account of what happened to each."""

from dataclasses import dataclass, field

import numpy as np
import torch

from sparring.config.behavior import BehaviorSettings
from sparring.fast.actors import choose_actor
from sparring.fast.choose import build_algorithm
from sparring.play.collector import Collector
from sparring.spec import BehaviorSpec, Sensor
from sparring.steps import DECIDING, TERMINATED, TRUNCATED, Steps

HYBRID = BehaviorSpec((Sensor("a", (3,)), Sensor("b", (2,))), continuous=2, branches=(3, 2))
EVERYTHING = BehaviorSpec(
    (Sensor("entities", (4, 3)), Sensor("camera", (3, 20, 24), "uint8"), Sensor("goal", (2,), goal=True)),
    continuous=1,
    branches=(3,),
)


def random_steps(spec, rng, agents, endings=None, rewards=None):
    count = len(agents)
    observations = [
        rng.integers(256, size=(count, *sensor.shape), dtype=np.uint8)
        if sensor.dtype == "uint8"
        else rng.normal(size=(count, *sensor.shape)).astype(np.float32)
        for sensor in spec.sensors
    ]
    return Steps.solo(
        np.array(agents, np.int64),
        observations,
        np.array(rng.normal(size=count) if rewards is None else rewards, np.float32),
        np.array([DECIDING] * count if endings is None else endings, np.int8),
        rng.random((count, sum(spec.branches))) < 0.7,  # Now and then a whole branch is forbidden.
    )


@dataclass
class Life:
    """One episode: a `Steps` of one row for each of its records."""

    records: list = field(default_factory=list)

    @property
    def ended(self):
        return self.records[-1].ending[0] != DECIDING


class RandomLives:
    """Agents that skip exchanges, end either way, restart in the same batch, and end without ever acting."""

    def __init__(self, spec, seed, agents=6, death=0.12, groups=0):
        self.groups = groups
        self.spec, self.rng, self.agents, self.death = spec, np.random.default_rng(seed), agents, death
        self.lives, self._living = [], {}

    def next_steps(self):
        rows = []
        for agent in self.rng.permutation(self.agents)[: self.rng.integers(1, self.agents + 1)].tolist():
            if self.rng.random() < self.death:
                end = (agent, self.rng.choice([TERMINATED, TRUNCATED]))
                rows += [[end], [end, (agent, DECIDING)], [(agent, DECIDING), end]][self.rng.integers(3)]
            else:
                rows.append((agent, DECIDING))
        steps = random_steps(self.spec, self.rng, *zip(*rows, strict=True))
        if self.groups:  # The agents that fall on 0 have none.
            steps.group[:] = steps.agent % (self.groups + 1)
            steps.group_reward[:] = self.rng.normal(size=len(rows)) * (steps.group != 0)
        for index, (agent, ending) in enumerate(rows):
            if agent not in self._living and ending == DECIDING:
                self.lives.append(self._living.setdefault(agent, Life()))
            if agent in self._living:
                self._living[agent].records.append(steps.take(np.array([index])))
                if ending != DECIDING:
                    del self._living[agent]
        return steps


def make_learner(spec, seed=0, *, hyperparameters=None, network=None, autograd=False, **settings):
    """A small algorithm, by default PPO, and a collector that acts with its policy."""
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    settings |= {
        "hyperparameters": hyperparameters or {},
        "network_settings": {"hidden_units": 16, **(network or {})},
    }
    behavior = BehaviorSettings.model_validate(settings)
    algorithm = build_algorithm(spec, behavior, rng, device="cpu", autograd=autograd)
    if algorithm.replay is not None:
        algorithm.replay.reserve()
    actor = choose_actor(algorithm.policy, False, rng)
    return algorithm, Collector(spec, actor, algorithm.policy.memory_size, record=True)


def collect(collector, game, exchanges):
    for _ in range(exchanges):
        collector.act(game.next_steps())
    return collector.drain()
