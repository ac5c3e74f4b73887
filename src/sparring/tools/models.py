"""Trained models, whether checkpoints or ONNX files, behind one face."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from sparring.checkpoints.carry.names import Misfit
from sparring.checkpoints.checkpoint import find_checkpoints, read_checkpoint
from sparring.checkpoints.folder import NEWEST_CHECKPOINT, RunFolder
from sparring.engines.starcraft.baselines import RandomPlayer, ScriptedPlayer
from sparring.errors import CheckpointError
from sparring.experience.table import Decisions
from sparring.export.runtime import OnnxPolicy
from sparring.fast.choose import choose_actor
from sparring.fast.protocols import Actor
from sparring.files import newest
from sparring.spec import BehaviorSpec
from sparring.steps import Actions, Array
from sparring.tools.fitting import wired

RANDOM = "baseline:random"
BASELINES = RANDOM, "baseline:scripted"


@dataclass(frozen=True)
class Model:
    """A policy that is ready to act."""

    behavior: str
    spec: BehaviorSpec
    actor: Actor
    memory_size: int
    lessons: Mapping[str, int] = field(default_factory=dict)  # those that its training had reached
    named: bool = True  # whether the names of its sensors are the game's

    def fitted(self, game: BehaviorSpec, what: str) -> "Model":
        """The model as it plays `game`, which messages call `what`."""
        own = self.spec
        if not self.named:
            own = replace(own, sensors=tuple(replace(sensor, name="") for sensor in own.sensors))
        try:
            return replace(self, spec=game, actor=wired(self.actor, own, game))
        except Misfit as misfit:
            raise CheckpointError(
                f"The model {self.behavior!r} does not fit {what}.\n  The game has: {game.describe()}\n"
                f"  The model takes: {self.spec.describe()}\n{misfit}"
            ) from misfit


def load_models(path: Path, *, deterministic: bool, seed: int, import_encoders: bool = False) -> list[Model]:
    """The model in an `.onnx` file or a checkpoint, or those of all behaviors in a run's folder."""
    if not path.exists():
        raise CheckpointError(f"{path} does not exist. Name a run's folder, a checkpoint or an .onnx file.")
    if path.suffix.lower() == ".onnx":
        onnx = OnnxPolicy(newest(path), seed=seed)
        return [
            Model(path.stem, onnx.spec, _OnnxActor(onnx, deterministic), onnx.memory_size, named=onnx.named)
        ]
    models, rng = [], np.random.default_rng(seed)
    for checkpoint in map(read_checkpoint, find_checkpoints(path)):
        policy = checkpoint.build_policy(import_encoders=import_encoders)
        # The other behaviors learned to play with a frozen one just as it acted then.
        as_trained = checkpoint.settings.frozen and checkpoint.settings.network_settings.deterministic
        actor = choose_actor(policy, deterministic or as_trained, rng)
        models.append(Model(checkpoint.behavior, policy.spec, actor, policy.memory_size, checkpoint.lessons))
    return models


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


def baseline_models(
    which: str, env_path: str, behaviors: Mapping[str, BehaviorSpec], seed: int
) -> list[Model]:
    """One of the `BASELINES`, for each behavior of a StarCraft II game."""
    rng, map_name = np.random.default_rng(seed), env_path.partition(":")[2]
    models = []
    for name, spec in behaviors.items():
        player = (
            RandomPlayer(spec, rng) if which.lower() == RANDOM else ScriptedPlayer(name, spec, map_name, rng)
        )
        models.append(Model(name, spec, _BaselineActor(player), 0))
    return models


def match_model(name: str, behaviors: Mapping[str, BehaviorSpec], models: list[Model]) -> Model:
    """The model that plays the behavior `name`: its namesake, or the only one if the game has only one behavior."""
    named = [model for model in models if model.behavior == name]
    if not named and (len(models) > 1 or len(behaviors) > 1):
        raise CheckpointError(
            f"The game has the behaviors {list(behaviors)}, and {name!r} has no model among "
            f"{[model.behavior for model in models]}. Name the folder of a run that trained them all."
        )
    return (named or models)[0].fitted(behaviors[name], f"the behavior {name!r}")


class _BaselineActor:
    name = "a baseline"

    def __init__(self, player: Callable[[Array, Array], Array]) -> None:
        self._player = player

    def __call__(self, observations: list[Array], masks: Array, memory: Array) -> Decisions:
        nothing = np.empty((len(masks), 0), np.float32)
        return Decisions(Actions(nothing, self._player(observations[0], masks)), nothing, nothing, memory)


class _OnnxActor:
    name = "ONNX Runtime"

    def __init__(self, policy: OnnxPolicy, deterministic: bool) -> None:
        self._policy, self._deterministic = policy, deterministic

    def __call__(self, observations: list[Array], masks: Array, memory: Array) -> Decisions:
        actions, memory = self._policy.act(observations, masks, memory, deterministic=self._deterministic)
        # The file gives actions only, and nobody learns from it.
        unknown = np.empty((len(memory), 0), np.float32)
        return Decisions(actions, unknown, unknown, memory)
