"""Runs a scene's rules in the order in which Unity runs an agent's."""

from collections.abc import Mapping

import numpy as np

from sparring.config.parameters import Sampler
from sparring.engines.builtin.parameters import ParameterSetter
from sparring.engines.builtin.scene import Ledger, Scene
from sparring.spec import BehaviorSpec
from sparring.steps import DECIDING, TRUNCATED, Actions, Array, Report, Steps


class Simulation:
    """A scene as an `Env`. A report holds the endings since the last, then every agent's decision.

    An agent whose episode ends between decisions restarts at once and idles until the next one. As in
    Unity, that first decision carries the reward of the idle ticks, which belongs to no action.
    """

    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self._everyone = np.arange(scene.count, dtype=np.int64)
        self._ledger = Ledger(scene.count)
        self._held = Actions(  # repeated on every tick until the next decision
            np.zeros((scene.count, scene.spec.continuous)),
            np.zeros((scene.count, len(scene.spec.branches)), np.int64),
        )
        self._setter = ParameterSetter(scene.behavior, scene.parameters)

    @property
    def behaviors(self) -> Mapping[str, BehaviorSpec]:
        return {self.scene.behavior: self.scene.spec}

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        self._setter.apply(parameters)

    def reset(self) -> Report:
        self._ledger = Ledger(self.scene.count)
        self.scene.begin(self._everyone)
        self._ledger.age += 1
        return self._report([])

    def step(self, actions: Mapping[str, Actions]) -> Report:
        scene, ledger, held = self.scene, self._ledger, self._held
        held.continuous[...], held.discrete[...] = actions[scene.behavior]
        # Most decisions are far from any time limit, and need not look for one on every tick.
        limit_is_near = 0 < scene.max_step < ledger.age.max() + scene.decision_period
        endings: list[Steps] = []
        for _ in range(scene.decision_period):
            scene.act(held, ledger)
            if limit_is_near:
                ledger.ending[(ledger.age == scene.max_step) & (ledger.ending == DECIDING)] = TRUNCATED
            endings += self._restart_ended()
            scene.advance(ledger)
            endings += self._restart_ended()
            ledger.age += 1
        return self._report(endings)

    def close(self) -> None:
        """A simulation holds nothing to release."""

    def _restart_ended(self) -> list[Steps]:
        """Restart the agents whose episodes have just ended, and return their last rows, if any."""
        ledger = self._ledger
        if not np.count_nonzero(ledger.ending):
            return []
        (agents,) = ledger.ending.nonzero()
        rows = self._rows(agents)
        ledger.age[agents] = 0
        ledger.ending[agents] = DECIDING
        self._held.continuous[agents] = 0
        self._held.discrete[agents] = 0
        self.scene.begin(agents)
        return [rows]

    def _report(self, endings: list[Steps]) -> Report:
        steps = Steps.join([*endings, self._rows(self._everyone)])
        stats, self._ledger.stats = self._ledger.stats, []
        return Report({self.scene.behavior: steps}, stats)

    def _rows(self, agents: Array) -> Steps:
        """What these agents see now. Their gathered rewards are handed over."""
        scene, ledger = self.scene, self._ledger
        reward = ledger.reward[agents].astype(np.float32)
        ledger.reward[agents] = 0
        observations = scene.observe(agents, ledger)
        return Steps.solo(agents.copy(), observations, reward, ledger.ending[agents], scene.masks(agents))
