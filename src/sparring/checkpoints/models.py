"""Loading trained models, from checkpoints or ONNX files, and fitting them to a game.

Sensors and actions are matched by name. Training can adapt to a changed game. A model that only plays cannot,
so here each input must mean what it did.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch

from sparring.checkpoints.checkpoint import find_checkpoints, read_checkpoint
from sparring.checkpoints.folder import NEWEST_CHECKPOINT, RunFolder
from sparring.checkpoints.matching import (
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
from sparring.errors import CheckpointError
from sparring.experience.table import Decisions
from sparring.fast.actors import Actor, choose_actor
from sparring.files import newest
from sparring.nets.policy import Policy
from sparring.ops.distributions import SquashedGaussian
from sparring.spec import BehaviorSpec, Leaf, Sensor
from sparring.steps import Actions, Array, HeadOutputs

if TYPE_CHECKING:
    from sparring.export.godot import GodotOnnxPolicy
    from sparring.export.runtime import OnnxPolicy

logger = logging.getLogger(__name__)

_OTHER_GAME = "Use the game that it was trained on."
_CARRY_OVER = "Undo the change, or carry the model over by training with --resume or --initialize-from."


@dataclass(frozen=True)
class Model:
    """A policy that is ready to act."""

    behavior: str
    spec: BehaviorSpec
    actor: Actor
    memory_size: int
    # The distribution behind the actor, given the actor's arguments. A script has none.
    head_outputs: Callable[[list[Array], Array, Array], HeadOutputs] | None = None
    lessons: Mapping[str, int] = field(default_factory=dict)  # those that its training had reached
    named: bool = True  # whether the names of its sensors are the game's

    def fitted(self, game: BehaviorSpec, what: str) -> "Model":
        """The model with the sensors, masks and actions of `game`, which messages call `what`."""
        own = self.spec
        if not self.named:
            own = replace(own, sensors=tuple(replace(sensor, name="") for sensor in own.sensors))
        try:
            orders = _match_parts(own, game)
        except Misfit as misfit:
            raise CheckpointError(
                f"The model {self.behavior!r} does not fit {what}.\n  The game has: {game.describe()}\n"
                f"  The model takes: {self.spec.describe()}\n{misfit}"
            ) from misfit
        if all(order == sorted(order) for order in orders):
            return replace(self, spec=game)
        actor = _ReorderedActor(self, game, *orders)
        return replace(self, spec=game, actor=actor, head_outputs=actor.head_outputs)


def load_models(
    source: Path | Policy,
    *,
    deterministic: bool,
    seed: int | np.random.Generator,
    import_encoders: bool = False,
) -> list[Model]:
    """The model of a policy, an `.onnx` file or a checkpoint, or those of all behaviors in a folder."""
    rng = np.random.default_rng(seed)
    if isinstance(source, Policy):
        return [policy_model("policy", source, deterministic, rng)]
    if not source.exists():
        raise CheckpointError(f"{source} does not exist. Name a run's folder, a checkpoint or an .onnx file.")
    if source.suffix.lower() == ".onnx":
        from sparring.export.godot import open_model

        onnx = open_model(newest(source), rng)
        actor = _OnnxActor(onnx, deterministic)
        return [Model(source.stem, onnx.spec, actor, onnx.memory_size, onnx.head_outputs, named=onnx.named)]
    if source.is_dir() and (files := onnx_files(source)):
        return [model for file in files for model in load_models(file, deterministic=deterministic, seed=rng)]
    models = []
    for checkpoint in map(read_checkpoint, find_checkpoints(source)):
        policy = checkpoint.build_policy(import_encoders=import_encoders)
        # The other behaviors learned to play with a frozen one just as it acted then.
        as_trained = checkpoint.settings.frozen and checkpoint.settings.network_settings.deterministic
        model = policy_model(checkpoint.behavior, policy, deterministic or as_trained, rng)
        models.append(replace(model, lessons=checkpoint.lessons))
    return models


def onnx_files(source: Path) -> list[Path]:
    """The file itself, or those of a folder that is no run's. Empty if the source stands for checkpoints."""
    if not source.is_dir():
        return [source] if source.suffix.lower() == ".onnx" else []
    return [] if RunFolder(source).has(NEWEST_CHECKPOINT, "*/*.pt") else sorted(source.glob("*.onnx"))


def load_exported(path: Path, *, deterministic: bool, seed: int) -> list[Model]:
    """As `load_models`, but acting with the `.onnx` files that training wrote for those checkpoints."""
    if path.suffix.lower() == ".onnx" or not path.exists():
        return load_models(path, deterministic=deterministic, seed=seed)
    models = []
    for file in find_checkpoints(path):
        checkpoint = read_checkpoint(file)
        latest = RunFolder(file.absolute().parent.parent).model(checkpoint.behavior)
        exported = latest if file.name == NEWEST_CHECKPOINT else file.with_suffix(".onnx")
        if not exported.exists():
            raise CheckpointError(
                f"{file} has no exported model at {exported}. Write it with `sparring export`."
            )
        (model,) = load_models(exported, deterministic=deterministic, seed=seed)
        models.append(replace(model, behavior=checkpoint.behavior, lessons=checkpoint.lessons))
    return models


def policy_model(behavior: str, policy: Policy, deterministic: bool, rng: np.random.Generator) -> Model:
    actor = choose_actor(policy, deterministic, rng)
    return Model(behavior, policy.spec, actor, policy.memory_size, partial(_head_outputs, policy))


@torch.no_grad()
def _head_outputs(policy: Policy, observations: list[Array], masks: Array, memory: Array) -> HeadOutputs:
    sensors = [torch.tensor(values) for values in observations]
    distribution, _ = policy(sensors, torch.tensor(masks), torch.tensor(memory))
    probabilities = [branch.logits.softmax(dim=1).numpy() for branch in distribution.branches]
    if (gaussian := distribution.gaussian) is None:
        nothing = np.empty((len(masks), 0), np.float32)
        return HeadOutputs(nothing, nothing, False, probabilities)
    squashed = isinstance(gaussian, SquashedGaussian)
    return HeadOutputs(gaussian.mean.numpy(), gaussian.log_std.exp().numpy(), squashed, probabilities)


class _OnnxActor:
    """Acts with an exported model."""

    name = "ONNX Runtime"

    def __init__(self, policy: "OnnxPolicy | GodotOnnxPolicy", deterministic: bool) -> None:
        self._policy, self._deterministic = policy, deterministic

    def __call__(self, observations: list[Array], masks: Array, memory: Array) -> Decisions:
        actions, memory = self._policy.act(observations, masks, memory, deterministic=self._deterministic)
        # The file gives actions only, and nobody learns from it.
        unknown = np.empty((len(memory), 0), np.float32)
        return Decisions(actions, unknown, unknown, memory)


class _ReorderedActor:
    """Acts with a model in a game that has the same sensors and actions in another order.

    The three lists hold, for the game's items in order, their places in the model.
    """

    def __init__(
        self, model: Model, game: BehaviorSpec, sensors: list[int], continuous: list[int], branches: list[int]
    ) -> None:
        self.name, self._model = model.actor.name, model
        self._continuous, self._branches = continuous, branches
        self._sensors = np.argsort(sensors).tolist()
        self._choices = np.argsort(np.repeat(branches, np.array(game.branches, int)), kind="stable")

    def __call__(self, observations: list[Array], masks: Array, memory: Array) -> Decisions:
        decisions = self._model.actor(*self._in_model_order(observations, masks), memory)
        continuous, discrete = decisions.actions
        actions = Actions(continuous[:, self._continuous], discrete[:, self._branches])
        return decisions._replace(actions=actions)

    def head_outputs(self, observations: list[Array], masks: Array, memory: Array) -> HeadOutputs:
        assert self._model.head_outputs is not None
        heads = self._model.head_outputs(*self._in_model_order(observations, masks), memory)
        return heads._replace(
            mean=heads.mean[:, self._continuous],
            std=heads.std[:, self._continuous],
            probabilities=[heads.probabilities[branch] for branch in self._branches],
        )

    def _in_model_order(self, observations: list[Array], masks: Array) -> tuple[list[Array], Array]:
        return [observations[index] for index in self._sensors], np.ascontiguousarray(masks[:, self._choices])


def _match_parts(model: BehaviorSpec, game: BehaviorSpec) -> tuple[list[int], list[int], list[int]]:
    """The model's places of the game's sensors, continuous actions and branches. Raises `Misfit`."""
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
    return sensors, continuous, branches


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
