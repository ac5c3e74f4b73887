"""Wiring a model to a game by the names of its sensors and actions.

Training can adapt to a changed game. A model that only plays cannot, so here each input must mean what it did.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sparring.checkpoints.carry.names import (
    Misfit,
    columns,
    has_names,
    is_place,
    is_regrouped,
    one_hot,
    pair_actions,
    pair_sensors,
    plain_name,
)
from sparring.experience.table import Decisions
from sparring.fast.protocols import Actor
from sparring.spec import BehaviorSpec, Leaf, Sensor
from sparring.steps import Actions, Array

logger = logging.getLogger(__name__)

_OTHER_GAME = "Use the game that it was trained on."
_CARRY_OVER = "Undo the change, or carry the model over by training with --resume or --initialize-from."


def wired(actor: Actor, model: BehaviorSpec, game: BehaviorSpec) -> Actor:
    """An actor that takes the game's observations and masks, and gives its actions. Raises `Misfit`."""
    sensors = _sensor_sources(model, game)
    continuous, branches = _action_sources(model, game)
    arranged = replace(
        model,
        sensors=tuple(model.sensors[index] for index in sensors),
        branches=tuple(model.branches[index] for index in branches),
    )
    if not arranged.fits(game):
        raise Misfit(_OTHER_GAME)
    if game.actions and model.actions:  # Both come from Python games' spaces.
        for then, now in zip(arranged.sensors, game.sensors, strict=True):
            _check_choices(now, one_hot(model, then), one_hot(game, now))
    if sensors != sorted(sensors) and not game.actions:
        raise Misfit(f"The sensors are in another order, and Unity feeds a model by position. {_CARRY_OVER}")
    if all(order == sorted(order) for order in (sensors, continuous, branches)):
        return actor
    return _Rearranged(actor, game, sensors, continuous, branches)


def _sensor_sources(model: BehaviorSpec, game: BehaviorSpec) -> list[int]:
    """For each of the game's sensors, the model's."""
    shapes = [sensor.shape for sensor in model.sensors]
    if sorted(shapes) != sorted(sensor.shape for sensor in game.sensors):
        raise Misfit(_OTHER_GAME)
    if not (has_names(model) and has_names(game)):
        if game.actions and len(set(shapes)) < len(shapes):
            logger.warning(
                "Sensors of one shape are matched by position, since they have no names in the model or the game."
            )
        return list(range(len(shapes)))
    sources = pair_sensors(model, game)
    if len(sources) < len(shapes):
        raise Misfit(_OTHER_GAME)
    for now, then in sources.items():
        _check_name(
            "sensor", model.sensors[then], game.sensors[now], model.sensors, shapes.count(shapes[then])
        )
    return [sources[index] for index in range(len(shapes))]


def _action_sources(model: BehaviorSpec, game: BehaviorSpec) -> tuple[list[int], list[int]]:
    """For each of the game's continuous actions, and for each of its branches, the model's."""
    if regrouped := is_regrouped(model, game):
        logger.warning("The game's actions are grouped in another way, and are matched by position.")
    if regrouped or not (model.actions and game.actions):
        return list(range(model.continuous)), list(range(len(model.branches)))
    sources = pair_actions(model, game)
    if not len(sources) == len(model.actions) == len(game.actions):
        had, has = ([leaf.name for leaf in spec.actions] for spec in (model, game))
        raise Misfit(f"The model gives the actions {had}, but the game takes {has}. {_OTHER_GAME}")
    found: dict[bool, list[int]] = {False: [], True: []}
    for index, now in enumerate(game.actions):
        then = model.actions[sources[index]]
        _check_values(then, now)
        _check_name("action", then, now, model.actions, sum(map(then.same_values, model.actions)))
        found[now.discrete] += columns(model, sources[index])
    return found[False], found[True]


def _check_choices(sensor: Sensor, had: list[tuple[int, int]], has: list[tuple[int, int]]) -> None:
    """Both are from `one_hot`."""
    if had and has and had != has:
        raise Misfit(f"Sensor {sensor.name!r} has other choices than it had. {_OTHER_GAME}")
    if had != has:  # as under FlattenObservation
        logger.warning("Sensor %r is taken to be one-hot in both the model and the game.", sensor.name)


def _check_values(then: Leaf, now: Leaf) -> None:
    if then.same_values(now):
        return
    change = f"The action {then.describe()} has become {now.describe()}."
    if len(then.low) != len(now.low) or not all("float" in leaf.dtype for leaf in (then, now)):
        raise Misfit(f"{change} {_CARRY_OVER}")
    # That is right under RescaleAction, and nothing here can tell.
    logger.warning("%s The model's values are stretched to the new bounds.", change)


def _check_name(
    what: str, then: Sensor | Leaf, now: Sensor | Leaf, parts: Sequence[object], alike: int
) -> None:
    """A new name passes if its bearer cannot be taken for another of the `parts`, of which `alike` have its form."""
    if plain_name(then) == plain_name(now) or len(parts) == 1:
        return
    if alike > 1 and not (is_place(then) or is_place(now)):
        raise Misfit(
            f"The game has no {what} {then.name!r}, and the model none called {now.name!r}. {_CARRY_OVER}"
        )
    logger.warning(
        "The game's %s %r is taken for the model's %r, which has its shape.", what, now.name, then.name
    )


class _Rearranged:
    """Each list holds, for the game's items in order, their places in the model."""

    def __init__(
        self, actor: Actor, game: BehaviorSpec, sensors: list[int], continuous: list[int], branches: list[int]
    ) -> None:
        self.name, self._actor, self._continuous, self._branches = actor.name, actor, continuous, branches
        self._sensors = np.argsort(sensors).tolist()
        self._choices = np.argsort(np.repeat(branches, np.array(game.branches, int)), kind="stable")

    def __call__(self, observations: list[Array], masks: Array, memory: Array) -> Decisions:
        masks = np.ascontiguousarray(masks[:, self._choices])
        decisions = self._actor([observations[index] for index in self._sensors], masks, memory)
        continuous, discrete = decisions.actions
        return decisions._replace(
            actions=Actions(continuous[:, self._continuous], discrete[:, self._branches])
        )
