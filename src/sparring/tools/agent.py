"""A trained policy in the user's own loop. `N` counts the rows of a batch."""

import math
from dataclasses import replace
from operator import length_hint
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from sparring.checkpoints.models import Model
from sparring.engines.python.actions import split_masks
from sparring.engines.python.codec import Codec
from sparring.engines.python.spaces import leaves, nest, pick
from sparring.errors import GameError
from sparring.ops.distributions import ACTION_RANGE
from sparring.spec import BehaviorSpec, Leaf
from sparring.steps import Actions, Array

_Inputs = tuple[list[Array], Array]  # an [N, *shape] array for each sensor, and the [N, choices] masks


class Normal(NamedTuple):
    """The distribution of a Box action: independent normal values, in the Box's shape and units.

    A sample is clipped to the Box. If it is `squashed`, as SAC's is, it is bent into the Box instead:
    the action is `middle + radius * tanh((sample - middle) / radius)`.
    """

    mean: Array
    std: Array
    squashed: bool


class Agent:
    """Acts with a trained policy, in Gymnasium's terms. Made by `sparring.load`.

    A policy with memory remembers one episode, or one for each row of a batch.
    """

    def __init__(self, model: Model, observation_space: Space[Any], action_space: Space[Any]) -> None:
        codec = Codec(model.behavior, observation_space, action_space)
        self._observation_space, self._action_space = observation_space, action_space
        self._observer, self._controls = codec.observer, codec.controls
        self._model = model.fitted(_shaped_like(model.spec, codec.spec), "these spaces")
        self._memory: Array | None = None  # [N, memory size], from the first action after a reset

    def reset(self, rows: Any = None) -> None:
        """Clear the memory. Call it at the start of each episode.

        Args:
            rows: Those of a batch to clear, as N booleans, such as `terminated | truncated`, or as indices.
                None clears all, and lets the next batch have any size.
        """
        if rows is None:
            self._memory = None
        elif self._memory is not None and np.size(rows):
            try:
                self._memory[np.asarray(rows)] = 0
            except IndexError as error:
                raise GameError(
                    f"Cannot reset the rows {rows!r:.200} of a batch of {len(self._memory)}. "
                    "Give a boolean for each row, or the indices of some."
                ) from error

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        """An action from the action space. A mask inside a Dict observation is found by itself."""
        return self._controls.to_rows(self._decide(self._read_one(observation, action_mask)))[0]

    def act_batch(self, observations: Any, action_masks: Any = None) -> Any:
        """The actions for N games, from their observations, both in the form of a Gymnasium vector environment.

        Args:
            observations: An [N, ...] array, or a dict or tuple of such.
            action_masks: N masks, as in `info["action_mask"]` or from `envs.call("action_masks")`.
        """
        return self._controls.to_batch(self._decide(self._read_batch(observations, action_masks)))

    def probabilities(self, observation: Any, action_mask: Any = None) -> Any:
        """The distribution that `act` would sample from. Nothing changes, not even the memory.

        It is nested as the action space is. A discrete part has the form that its `sample(probability=...)`
        takes: for Discrete an array with each choice's probability, for MultiDiscrete a tuple of such, and for
        MultiBinary each bit's probability of being 1. A Box has an object with `mean`, `std` and `squashed`.
        """
        return self._distribution(self._read_one(observation, action_mask), rows=0)

    def probabilities_batch(self, observations: Any, action_masks: Any = None) -> Any:
        """As `probabilities`, for the arguments of `act_batch`. Each array gains a first axis of N."""
        return self._distribution(self._read_batch(observations, action_masks), rows=slice(None))

    def _read_one(self, observation: Any, mask: Any) -> _Inputs:
        if mask is None and self._observer.holds_mask:
            mask = self._observer.mask_in(observation)
        return self._shaped(self._observer.from_rows([observation])), self._controls.masks([mask])

    def _read_batch(self, observations: Any, masks: Any) -> _Inputs:
        count = _batch_size(self._observation_space, observations)
        if isinstance(masks, tuple):  # of whole masks, as from `call`
            masks = list(masks)
        elif masks is None and self._observer.holds_mask:
            masks = self._observer.mask_in(observations)
        sensors = self._shaped(self._observer.from_batch(observations, count))
        return sensors, self._controls.masks(split_masks(self._model.behavior, masks, count))

    def _shaped(self, sensors: list[Array]) -> list[Array]:
        pairs = zip(sensors, self._model.spec.sensors, strict=True)
        return [values.reshape(len(values), *sensor.shape) for values, sensor in pairs]

    def _recall(self, count: int) -> Array:
        """[count, memory size] the memory before the next action."""
        if self._memory is None or not self._model.memory_size:
            return np.zeros((count, self._model.memory_size), np.float32)
        if len(self._memory) != count:
            raise GameError(
                f"The agent remembers a batch of {len(self._memory)}, but was given one of {count}. "
                "Keep each game in its row, or call reset() first."
            )
        return self._memory

    def _decide(self, inputs: _Inputs) -> Actions:
        sensors, masks = inputs
        decisions = self._model.actor(sensors, masks, self._recall(len(masks)))
        self._memory = decisions.memory
        return decisions.actions

    def _distribution(self, inputs: _Inputs, rows: int | slice) -> Any:
        sensors, masks = inputs
        assert self._model.head_outputs is not None
        heads = self._model.head_outputs(sensors, masks, self._recall(len(masks)))
        # Gymnasium asks for float64, and for a sum closer to 1 than float32 gives.
        branches = [each[rows].astype(np.float64) for each in heads.probabilities]
        branches = [each / each.sum(axis=-1, keepdims=True) for each in branches]
        mean, std, parts = heads.mean[rows], heads.std[rows], []
        for leaf, (_, space) in zip(self._model.spec.actions, leaves(self._action_space), strict=True):
            size = len(leaf.low)
            if leaf.discrete:
                parts.append(_categorical(space, branches[:size]))
                branches = branches[size:]
            else:
                parts.append(_normal(leaf, mean[..., :size], std[..., :size], heads.squashed))
                mean, std = mean[..., size:], std[..., size:]
        return nest(self._action_space, iter(parts))


def _categorical(space: Any, branches: list[Array]) -> Any:
    """One discrete space's probabilities, from a [..., choices] array for each of its elements."""
    if isinstance(space, spaces.MultiBinary):
        ones = np.stack([branch[..., 1] for branch in branches], axis=-1)
        return ones.reshape(*ones.shape[:-1], *space.shape)
    nested: list[Any] = branches
    for size in reversed(space.shape):
        nested = [tuple(nested[start : start + size]) for start in range(0, len(nested), size)]
    return nested[0]


def _normal(box: Leaf, mean: Array, std: Array, squashed: bool) -> Normal:
    """From the Gaussian head's [..., elements] values, as the Box's actions are made from its samples."""
    low, high = np.array(box.low), np.array(box.high)
    radius = (high - low) / 2 + (0 if "float" in box.dtype else 0.5)
    scale, shape = radius / (1 if squashed else ACTION_RANGE), (*mean.shape[:-1], *box.shape)
    return Normal(((low + high) / 2 + scale * mean).reshape(shape), (scale * std).reshape(shape), squashed)


def _batch_size(space: Space[Any], observations: Any) -> int:
    keys, _ = next(leaves(space))
    try:
        if count := length_hint(pick(observations, keys)):
            return count
    except (LookupError, TypeError):
        pass
    raise GameError(
        f"{observations!r:.200} is not a batch of observations of {space}. Give an array with a row for "
        "each game, or a dict or tuple of such arrays, as a vector environment does."
    )


def _shaped_like(model: BehaviorSpec, game: BehaviorSpec) -> BehaviorSpec:
    """Spaces cannot say "entities" or "small image", so a flat sensor stands for any of its size."""
    by_name = {sensor.name: sensor for sensor in model.sensors}
    sensors = list(game.sensors)
    for index, (offered, in_its_place) in enumerate(zip(game.sensors, model.sensors, strict=False)):
        wanted = by_name.get(offered.name, in_its_place)
        if offered.shape in (wanted.shape, (math.prod(wanted.shape),)):
            sensors[index] = replace(offered, shape=wanted.shape, layers=wanted.layers)
    return replace(game, sensors=tuple(sensors), spatial=model.spatial, arguments=model.arguments)
