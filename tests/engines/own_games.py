"""A native game and its engine, as a user would write them. Worker processes import this module too."""

import os

import numpy as np

from sparring.config.fields import Section
from sparring.engines.base import Engine, Env
from sparring.spec import BehaviorSpec, Sensor
from sparring.steps import DECIDING, TERMINATED, Report, Stat, Steps

SPEC = BehaviorSpec((Sensor("seen", (4,)),), branches=(3,))


class Echo(Env):
    """One agent, whose episodes last two steps. It sees its seed, its port, its last action and the wind."""

    def __init__(self, seed=0, port=0, change=lambda report: report):
        self.behaviors, self.change = {"Echo": SPEC}, change
        self.seen, self.ticks, self.closed = np.array([[seed, port, 0, 0]], float), 0, False

    def set_parameters(self, parameters):
        self.seen[0, 3] = parameters["wind"].seed % 1000 if parameters else 0

    def reset(self):
        return self.change(Report({"Echo": self.rows(DECIDING)}))

    def step(self, actions):
        self.seen[0, 2], self.ticks = actions["Echo"].discrete.item(), self.ticks + 1
        if self.ticks % 2:
            return self.change(Report({"Echo": self.rows(DECIDING)}))
        stats = [Stat("Process", os.getpid(), behavior="Echo", agent=7)]
        return self.change(Report({"Echo": Steps.join([self.rows(TERMINATED), self.rows(DECIDING)])}, stats))

    def rows(self, ending):
        return Steps.solo(np.array([7]), [self.seen], np.ones(1), np.array([ending]))

    def close(self):
        self.closed = True


class EchoEngine(Engine):
    class Settings(Section):
        offset: int = 0

    def open(self, launch):
        return Echo(launch.seed + launch.options.offset, launch.env_settings.base_port)


class Failing(Engine):
    def open(self, launch):
        return {}["level"]


class Unsettled(Engine):
    Settings = dict


class Undecided(Engine):
    def default_config(self):
        return 1 / 0 if self.name else "ppo"


class Demanding(Engine):
    def __init__(self, name, host):
        super().__init__(name)
