"""What a built-in scene is made of, and the simulation that runs one. `A` counts the scene's agents."""

import logging
from abc import abstractmethod
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, Protocol

import numpy as np

from sparring.config.parameters import Sampler
from sparring.engines.base import Env
from sparring.errors import ConfigError
from sparring.spec import BehaviorSpec
from sparring.steps import DECIDING, TRUNCATED, Actions, Array, Report, Stat, Steps

logger = logging.getLogger(__name__)

TICK = 0.02  # seconds in one physics step

# All that changes as a game is played, not copied. The names are keys in checkpoints, and must stay.
Variables = Mapping[str, Array | np.random.Generator]


def save_variables(variables: Variables) -> dict[str, Any]:
    """Copies of the arrays, and the states of the generators."""
    return {
        name: each.copy() if isinstance(each, np.ndarray) else each.bit_generator.state
        for name, each in variables.items()
    }


def load_variables(variables: Variables, state: Mapping[str, Any]) -> None:
    """Write what `save_variables` gave back into them, in place."""
    for name, each in variables.items():
        if not isinstance(each, np.ndarray):
            each.bit_generator.state = state[name]
        elif (saved := state[name]).shape == each.shape:
            each[...] = saved
        else:
            raise ValueError(f"{name!r} was saved with shape {saved.shape}, and the game's has {each.shape}")


class Parameter:
    """A number that `environment_parameters` can set. `value` is the default, and then the latest draw."""

    def __init__(self, name: str, default: float, *, lowest: float, highest: float) -> None:
        self.name = name
        self.value = default
        self._lowest, self._highest = lowest, highest
        self._source: tuple[Sampler, np.random.Generator] | None = None

    def follow(self, sampler: Sampler) -> None:
        """Take values from `sampler`, starting now. It has a random stream of its own, as in Unity."""
        self._source = sampler, np.random.default_rng(sampler.seed % 2**32)
        self.draw()

    def draw(self) -> float:
        """Take the sampler's next value, if there is a sampler. Returns `value`."""
        if self._source is None:
            return self.value
        sampler, rng = self._source
        value = float(sampler.draw(rng))
        if not self._lowest <= value <= self._highest:
            raise ConfigError(
                f"The environment parameter {self.name!r} came out as {value:g}, but this scene needs a "
                f"value from {self._lowest:g} to {self._highest:g}. Change it under environment_parameters."
            )
        self.value = value
        return value

    def state_dict(self) -> dict[str, Any]:
        return {
            "value": self.value,
            "rng": None if self._source is None else self._source[1].bit_generator.state,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """It must follow its sampler already: only the place in the sampler's stream is saved."""
        self.value = state["value"]
        if self._source is not None:
            self._source[1].bit_generator.state = state["rng"]


class Ledger:
    """[A] each: the agents' ages, and the rewards and endings that a scene gives them."""

    def __init__(self, agents: int) -> None:
        self.age = np.zeros(agents, np.int64)  # ticks begun in this episode: Unity's StepCount
        self.reward = np.zeros(agents)  # since the last report: `=` is SetReward, `+=` is AddReward
        self.ending = np.zeros(agents, np.int8)  # TERMINATED here is EndEpisode
        self.stats: list[Stat] = []


class SimulatedGame(Protocol):
    """What the rules of a scene and of a team game have in common."""

    behavior: str
    spec: BehaviorSpec  # with the sensors as the trainer gets them, that is, stacked
    parameters: Mapping[str, Parameter] = MappingProxyType({})  # the environment parameters that it reads

    def variables(self) -> Variables:
        """Every array and generator of its own that playing changes."""


class Scene(SimulatedGame, Protocol):
    """The rules of a game that runs as in Unity. An `agents` argument holds indices."""

    count: int  # of agents
    decision_period: int  # ticks from one decision to the next
    max_step: int  # ticks after which an episode is interrupted; 0 for never

    def begin(self, agents: Array) -> None:
        """Set these agents up for a new episode."""

    def observe(self, agents: Array, ledger: Ledger) -> list[Array]:
        """A new [agents, *shape] array a sensor. Called once for each row of a report, so it may move a stack on."""

    def masks(self, agents: Array) -> Array:
        """[agents, sum of branch sizes] bool, true where allowed."""
        return np.ones((len(agents), sum(self.spec.branches)), bool)

    def act(self, actions: Actions, ledger: Ledger) -> None:
        """Apply every agent's action for one tick."""

    def advance(self, ledger: Ledger) -> None:
        """Run physics for one tick, if anything moves by itself."""


class FrameStack:
    """Each agent's latest frames, oldest first, with zeros from before the episode began."""

    def __init__(self, agents: int, depth: int, size: int) -> None:
        self.frames = np.zeros((agents, depth * size), np.float32)
        self._size = size

    def clear(self, agents: Array) -> None:
        self.frames[agents] = 0

    def push(self, agents: Array, frame: Array) -> Array:
        """Add a [agents, size] frame and return the [agents, depth * size] stacks."""
        stacks = np.concatenate([self.frames[agents, self._size :], frame], axis=1, dtype=np.float32)
        self.frames[agents] = stacks
        return stacks


class SimulatedEnv(Env):
    """The base of `Simulation` and `Matches`: it hands the game its parameters, and saves its state."""

    def __init__(self, state_key: str) -> None:
        """Checkpoints hold the game's variables under `state_key`."""
        self._state_key = state_key
        self._ignored: set[str] = set()

    @property
    @abstractmethod
    def game(self) -> SimulatedGame: ...

    @property
    def behaviors(self) -> Mapping[str, BehaviorSpec]:
        return {self.game.behavior: self.game.spec}

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        known = self.game.parameters
        for name, sampler in parameters.items():
            if name in known:
                known[name].follow(sampler)
            elif name not in self._ignored:
                self._ignored.add(name)
                logger.warning(
                    "builtin:%s ignores the environment parameter %r. Its parameters: %s.",
                    self.game.behavior,
                    name,
                    ", ".join(known) or "none",
                )

    def state_dict(self) -> dict[str, Any]:
        return {
            self._state_key: save_variables(self.game.variables()),
            "parameters": {name: each.state_dict() for name, each in self.game.parameters.items()},
            **save_variables(self._variables()),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        load_variables(self.game.variables(), state[self._state_key])
        for name, parameter in self.game.parameters.items():
            parameter.load_state_dict(state["parameters"][name])
        load_variables(self._variables(), state)

    @abstractmethod
    def _variables(self) -> Variables:
        """Those that are not the game's own."""


class Simulation(SimulatedEnv):
    """A scene as an `Env`. A report holds the endings since the last, then every agent's decision.

    An agent whose episode ends between decisions restarts at once and idles until the next one. As in
    Unity, that first decision carries the reward of the idle ticks, which belongs to no action.
    """

    def __init__(self, scene: Scene) -> None:
        super().__init__("scene")
        self.scene = scene
        self._everyone = np.arange(scene.count, dtype=np.int64)
        self._ledger = Ledger(scene.count)
        self._held = Actions(  # repeated on every tick until the next decision
            np.zeros((scene.count, scene.spec.continuous)),
            np.zeros((scene.count, len(scene.spec.branches)), np.int64),
        )

    @property
    def game(self) -> Scene:
        return self.scene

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

    def _variables(self) -> Variables:
        """Between two steps, the ledger holds nothing else: a report has taken its rewards and endings."""
        return {"age": self._ledger.age, **self._held._asdict()}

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
